//! Where the watch gets a console from: its log, which leaves the console itself to the user, or else the console.

use std::sync::mpsc::{self, Receiver};
use std::thread;

use milner_core::{Document, Node, progress};
use milner_host::Libvirt;
use milner_host::console::Log;
use milner_ladder::{Console, Vm};

use crate::console;

pub enum Feed {
    Unread(Log, Past),
    Log(Log),
    Live(Receiver<Vec<u8>>),
}

/// Whether what a log holds at first is known to be from this power-on.
#[derive(Clone, Copy, PartialEq)]
pub enum Past {
    ThisBoot,
    AnyBoot,
}

impl Feed {
    pub fn of(doc: &Document, node: &Node, vm: &Vm) -> Self {
        match &vm.log {
            Some(file) => {
                Self::Unread(Log::new(file.clone()), if file.appends { Past::AnyBoot } else { Past::ThisBoot })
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
    pub fn pour(self, doc: &Document, node: &Node, libvirt: &Libvirt, console: &mut Console) -> Self {
        let (mut log, past) = match self {
            Self::Live(ref chunks) => {
                chunks.try_iter().for_each(|chunk| console.feed(&chunk));
                return self;
            }
            Self::Unread(log, past) => (log, Some(past)),
            Self::Log(log) => (log, None),
        };
        match (log.read(libvirt), past) {
            (Ok(_), Some(Past::AnyBoot)) => {}
            (Ok(bytes), Some(Past::ThisBoot)) => {
                console.feed(&bytes);
                console.forget_the_past();
            }
            (Ok(bytes), None) => console.feed(&bytes),
            // It has been read before, so this will pass.
            (Err(_), None) => {}
            (Err(_), Some(past)) if !libvirt.connection.is_alive().unwrap_or(false) => return Self::Unread(log, past),
            (Err(error), Some(_)) => {
                progress::warn(format!("{error}; following the console of {} from now on", node.name));
                return Self::live(doc, node);
            }
        }
        Self::Log(log)
    }
}
