//! A pipe that stays open after its document, for what `milner-vm watch --relay` goes on seeing.
//!
//! Only `milner-vm` can ask libvirt, and only `milner-talos` knows when a wait is over. So the watch
//! sends its events down the pipe, the stage that is at work acts on them, and one that has finished
//! passes them on. Each ends when its reader does.
//!
//! Such a pipe holds a JSON text sequence (RFC 7464): every value is one line, after a record separator.

use std::io::{self, BufRead};
use std::thread;
use std::time::Duration;

use milner_model::{Document, Error, Finding, Readiness, Result};
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::output::{not_json, print};
use crate::{Output, board, progress, reader_leaves_within};

const RECORD_SEPARATOR: char = '\x1e';

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Event {
    Reached {
        node: String,
        readiness: Readiness,
    },
    /// It does not end the wait.
    Warning(Finding),
    /// No wait would mend it.
    Fault(Error),
}

impl Event {
    /// Shows it to the user. A fault comes back as the error.
    pub fn show(self) -> Result<()> {
        match self {
            Self::Reached { node, readiness } => board::host_reports(&node, readiness),
            Self::Warning(finding) => progress::finding(&finding),
            Self::Fault(error) => return Err(error),
        }
        Ok(())
    }
}

/// Sends the document, which opens the relay, or an event.
pub fn send(value: &impl Serialize) -> Result<()> {
    print(&format!(
        "{RECORD_SEPARATOR}{}\n",
        serde_json::to_string(value).map_err(not_json)?
    ))
}

pub(crate) fn is_on_stdin() -> bool {
    io::stdin()
        .lock()
        .fill_buf()
        .is_ok_and(|start| start.first() == Some(&(RECORD_SEPARATOR as u8)))
}

pub(crate) fn read_line() -> io::Result<String> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    Ok(line.trim_start_matches(RECORD_SEPARATOR).to_owned())
}

/// The events on stdin.
pub struct Relay(UnboundedReceiver<Event>);

impl Relay {
    pub(crate) fn follow_stdin() -> Self {
        let (sender, receiver) = unbounded_channel();
        thread::spawn(move || {
            while let Some(event) = read_line()
                .ok()
                .and_then(|line| serde_json::from_str(&line).ok())
            {
                let _ = sender.send(event);
            }
        });
        Self(receiver)
    }

    /// Shows the events until one is a fault. Should the watch end without one, this never returns.
    pub async fn first_fault(&mut self) -> Error {
        while let Some(event) = self.0.recv().await {
            if let Err(fault) = event.show() {
                return fault;
            }
        }
        std::future::pending().await
    }

    /// Hands the document and all later events to the next stage, if there is one.
    pub fn pass_on(mut self, doc: &Document) -> Result<Output> {
        let stdout = rustix::fs::fstat(io::stdout());
        if !stdout.is_ok_and(|file| FileType::from_raw_mode(file.st_mode) == FileType::Fifo) {
            return Output::json(doc);
        }
        board::clear();
        send(doc)?;
        thread::spawn(move || {
            while let Some(event) = self.0.blocking_recv() {
                let _ = send(&event);
            }
        });
        while !reader_leaves_within(Duration::MAX) {}
        Ok(Output::default())
    }
}
