//! Where the watch reads a console from: its log, which leaves the console itself to the user, or
//! else the console.

use std::sync::mpsc::{self, Receiver};
use std::thread;

use milner_cli::progress;
use milner_diagnose::Console;
use milner_libvirt::Libvirt;
use milner_libvirt::console::Log;
use milner_model::Node;
use milner_model::guest::GuestVm;
use milner_model::spec::Host;

use crate::console;

/// A log that has failed this often in a row is given up.
const MOST_FAILURES: u32 = 3;

pub enum Source {
    Log {
        log: Log,
        is_unread: bool,
        failures: u32,
    },
    Live(Receiver<Vec<u8>>),
}

impl Source {
    pub fn open(host: &Host, node: &Node, vm: &GuestVm) -> Self {
        match &vm.log {
            Some(file) => Self::Log {
                log: Log::new(file.clone()),
                is_unread: true,
                failures: 0,
            },
            None => Self::live(host.clone(), node.name.clone()),
        }
    }

    /// It stays quiet if the console cannot be had: someone else may be reading it.
    fn live(host: Host, node: String) -> Self {
        let (sender, chunks) = mpsc::channel();
        thread::spawn(move || {
            if let Ok(libvirt) = Libvirt::connect(&host)
                && let Ok(stream) = console::open(&libvirt, &node, false)
            {
                console::follow(stream, |chunk| sender.send(chunk.to_vec()).is_ok());
            }
        });
        Self::Live(chunks)
    }

    /// Gives `console` what is new.
    pub fn read_into(
        &mut self,
        console: &mut Console,
        libvirt: &Libvirt,
        host: &Host,
        node: &Node,
    ) {
        match self {
            Self::Live(chunks) => {
                for chunk in chunks.try_iter() {
                    console.feed(&chunk);
                }
            }
            Self::Log {
                log,
                is_unread,
                failures,
            } => match log.read(libvirt) {
                Ok(bytes) => {
                    console.feed(&bytes);
                    if *is_unread {
                        console.forget_the_past();
                    }
                    *is_unread = false;
                    *failures = 0;
                }
                Err(_) if !libvirt.connection.is_alive().unwrap_or(false) => {}
                Err(_) if *failures + 1 < MOST_FAILURES => *failures += 1,
                Err(error) => {
                    let name = &node.name;
                    progress::warn(format!(
                        "{error}; following the console of {name} from now on"
                    ));
                    *self = Self::live(host.clone(), name.clone());
                }
            },
        }
    }
}
