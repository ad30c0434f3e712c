//! Where the watch gets a console from: its log, which leaves the console itself to the user, or else the console.

use std::sync::mpsc::{self, Receiver};
use std::thread;

use milner_core::{Document, Node, progress};
use milner_host::Libvirt;
use milner_host::console::Log;
use milner_ladder::{Console, Vm};

use crate::console;

/// A log that has failed this often in a row is given up.
const MOST_FAILURES: u32 = 3;

pub enum Feed {
    Log { log: Log, is_unread: bool, appends: bool, failures: u32 },
    Live(Receiver<Vec<u8>>),
}

#[derive(Default)]
pub struct Consoles {
    pub current: Console,
    /// What a log that is not emptied at power-on held at first. It may be from an earlier boot.
    pub doubtful: Console,
}

impl Feed {
    pub fn of(doc: &Document, node: &Node, vm: &Vm) -> Self {
        match &vm.log {
            Some(file) => {
                Self::Log { log: Log::new(file.clone()), is_unread: true, appends: file.appends, failures: 0 }
            }
            None => Self::live(doc, node),
        }
    }

    /// It stays quiet if the console cannot be had: someone else may be reading it.
    fn live(doc: &Document, node: &Node) -> Self {
        let ((sender, chunks), doc, name) = (mpsc::channel(), doc.clone(), node.name.clone());
        thread::spawn(move || {
            let libvirt = Libvirt::connect(&doc).ok()?;
            console::follow(console::open(&libvirt, &name, false).ok()?, |chunk| sender.send(chunk.to_vec()).is_ok());
            Some(())
        });
        Self::Live(chunks)
    }

    /// Gives the console what is new.
    pub fn pour(&mut self, doc: &Document, node: &Node, libvirt: &Libvirt, consoles: &mut Consoles) {
        match self {
            Self::Live(chunks) => chunks.try_iter().for_each(|chunk| consoles.current.feed(&chunk)),
            Self::Log { log, is_unread, appends, failures } => match log.read(libvirt) {
                Ok(bytes) => {
                    let console = if *is_unread && *appends { &mut consoles.doubtful } else { &mut consoles.current };
                    console.feed(&bytes);
                    if *is_unread {
                        console.forget_the_past();
                    }
                    (*is_unread, *failures) = (false, 0);
                }
                Err(_) if !libvirt.connection.is_alive().unwrap_or(false) => {}
                Err(_) if *failures + 1 < MOST_FAILURES => *failures += 1,
                Err(error) => {
                    progress::warn(format!("{error}; following the console of {} from now on", node.name));
                    *self = Self::live(doc, node);
                }
            },
        }
    }
}
