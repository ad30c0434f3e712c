//! `milner-state --watch`: prints the live state at first, and again at each change.

use std::io;
use std::io::{ErrorKind, Write};
use std::time::Duration;

use milner_cli::Output;
use milner_model::{Document, Error, Layer, Result};

use crate::live;
use crate::live::State;

const BETWEEN_LOOKS: Duration = Duration::from_secs(1);

pub fn run(doc: Document) -> Result<Output> {
    let mut last = None;
    loop {
        let state = live::observe(doc.clone())?;
        let now = serde_json::to_string(&essence(state.clone())).ok();
        if now != last {
            last = now;
            match print_line(&state) {
                Err(cause) if cause.kind() == ErrorKind::BrokenPipe => break,
                printed => {
                    printed.map_err(|cause| Error::io("write to", "stdout".as_ref(), cause))?
                }
            }
        }
        // A write would show that too, but a quiet cluster may not cause one for weeks.
        if milner_cli::reader_leaves_within(BETWEEN_LOOKS) {
            break;
        }
    }
    Ok(Output::default())
}

/// The state without what changes by itself: amounts of space, and the wording of a reason.
fn essence(mut state: State) -> State {
    for pool in state.live.pools.iter_mut().flatten() {
        (pool.free, pool.free_bytes) = (None, None);
    }
    for volume in state.live.volumes.iter_mut().flatten() {
        (volume.used, volume.used_bytes) = (None, None);
    }
    for node in state.live.nodes.iter_mut().chain(&mut state.live.retired) {
        node.talos.reason = node.talos.layer.as_ref().map(Layer::to_string);
        node.kubernetes.reason = None;
    }
    state
}

fn print_line(state: &State) -> io::Result<()> {
    let mut stdout = io::stdout();
    stdout.write_all((serde_json::to_string(state)? + "\n").as_bytes())?;
    stdout.flush()
}
