//! `milner-state --watch`.

use std::io::{self, ErrorKind, Write};

use milner_core::pipe::Output;
use milner_core::{Document, Error, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::live::{self, State};

const BETWEEN_LOOKS: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

pub fn run(doc: Document) -> Result<Output> {
    let mut last = None;
    loop {
        let state = live::observe(doc.clone())?;
        let now = Some(essence(state.clone()).into_document()?);
        if now != last {
            last = now;
            match print_line(&state.into_document()?) {
                Err(cause) if cause.kind() == ErrorKind::BrokenPipe => break,
                printed => printed.map_err(|cause| Error::io("write to", "stdout".as_ref(), cause))?,
            }
        }
        if reader_leaves_during_the_pause() {
            break;
        }
    }
    Ok(Output::text(""))
}

/// The state without what changes by itself: amounts of space, and the wording of a reason.
fn essence(mut state: State) -> State {
    for pool in state.rest.pools.iter_mut().flatten() {
        pool.free = None;
    }
    for volume in state.rest.volumes.iter_mut().flatten() {
        volume.used = None;
    }
    for node in state.nodes.values_mut() {
        let layer = |reason: String| reason.split([':', '(']).next().unwrap_or_default().trim().to_owned();
        node.talos.reason = node.talos.reason.take().filter(|_| node.talos.stage.is_some()).map(layer);
        node.kubernetes.reason = None;
    }
    state
}

fn print_line(doc: &Document) -> io::Result<()> {
    let mut stdout = io::stdout();
    stdout.write_all((serde_json::to_string(doc)? + "\n").as_bytes())?;
    stdout.flush()
}

/// A write would show that too, but a quiet cluster may not cause one for weeks.
fn reader_leaves_during_the_pause() -> bool {
    let stdout = io::stdout();
    poll(&mut [PollFd::new(&stdout, PollFlags::empty())], Some(&BETWEEN_LOOKS)).is_ok_and(|ready| ready > 0)
}
