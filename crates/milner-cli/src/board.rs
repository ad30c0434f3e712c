//! One line for each node that is waited for: its stage, how long it has been there, and what it waits for.
//!
//! ```text
//! milner-cp-1      [#######....] installing   1:42
//! milner-worker-1  [########...] configured   0:07  Kubernetes does not answer
//! ```
//!
//! On a terminal the lines are redrawn. Anywhere else each new stage is printed once.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use indicatif::{ProgressBar, ProgressState, ProgressStyle};
use milner_model::{Document, Reached, Readiness, Timestamp};

use crate::progress::{LIVE_LINES, say};

/// There is one stderr, and so one board.
static BOARD: Mutex<Board> = Mutex::new(Board {
    name_width: 0,
    lines: BTreeMap::new(),
});

struct Board {
    name_width: usize,
    lines: BTreeMap<String, Line>,
}

#[derive(Default)]
struct Line {
    reached: Option<Reached>,
    /// How far the host has seen the guest come. It counts only while Talos is silent.
    seen_by_host: Option<Readiness>,
    is_silent: bool,
    drawn: Option<ProgressBar>,
}

fn board() -> MutexGuard<'static, Board> {
    BOARD.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Goes on from what the stage before this one showed.
pub fn resume(doc: &Document) {
    let mut board = board();
    board.name_width = doc
        .spec
        .nodes_and_vms()
        .map(|node| node.name.len())
        .max()
        .unwrap_or_default();
    for (node, reached) in &doc.run.reached {
        board.line(node).reached = Some(*reached);
    }
}

/// What the next stage goes on from.
pub fn reached() -> BTreeMap<String, Reached> {
    board()
        .lines
        .iter()
        .filter_map(|(node, line)| Some((node.clone(), line.reached?)))
        .collect()
}

/// Shows the stage that a node's Talos reports, or with `None` that it is silent.
pub fn talos_reports(node: &str, readiness: Option<Readiness>) {
    let mut board = board();
    board.line(node).is_silent = readiness.is_none();
    match readiness {
        Some(readiness) => board.move_to(node, Some(readiness)),
        None => board.fall_back_on_the_host(node),
    }
}

/// Shows the stage that the host sees a guest at.
pub fn host_reports(node: &str, readiness: Readiness) {
    let mut board = board();
    board.line(node).seen_by_host = Some(readiness);
    if board.line(node).is_silent {
        board.fall_back_on_the_host(node);
    }
}

/// Whether the lines are redrawn, so that what a node waits for need not be printed.
pub fn is_live() -> bool {
    !LIVE_LINES.is_hidden()
}

/// Shows on the live line of a node, or of anything else, what it waits for.
pub fn waits_for(subject: &str, what: impl Display) {
    board().draw(subject).set_message(what.to_string());
}

/// Takes that off the line, and the line itself unless it shows a stage.
pub fn has_waited(subject: &str) {
    let mut board = board();
    let line = board.line(subject);
    if let Some(bar) = &line.drawn {
        bar.set_message("");
    }
    if line.reached.is_none() {
        line.erase();
    }
}

/// Leaves the terminal to whatever comes next.
pub fn clear() {
    board().lines.values_mut().for_each(Line::erase);
}

impl Line {
    fn readiness(&self) -> Option<Readiness> {
        self.reached.map(|reached| reached.readiness)
    }

    fn erase(&mut self) {
        if let Some(bar) = self.drawn.take() {
            bar.finish_and_clear();
            LIVE_LINES.remove(&bar);
        }
    }
}

impl Board {
    fn line(&mut self, subject: &str) -> &mut Line {
        self.lines.entry(subject.to_owned()).or_default()
    }

    /// Talos closes its port and reboots in the course of an install, which is no step back.
    fn fall_back_on_the_host(&mut self, node: &str) {
        let line = self.line(node);
        if !matches!(
            line.readiness(),
            Some(Readiness::Maintenance | Readiness::Installing)
        ) {
            let seen_by_host = line.seen_by_host;
            self.move_to(node, seen_by_host);
        }
    }

    fn move_to(&mut self, node: &str, readiness: Option<Readiness>) {
        let line = self.line(node);
        let has_moved = line.readiness() != readiness;
        if has_moved {
            let since = Timestamp(SystemTime::now());
            line.reached = readiness.map(|readiness| Reached { readiness, since });
        }
        if is_live() {
            self.draw(node);
        } else if has_moved && readiness.is_some() {
            say(self.heading(node, readiness).trim_end());
        }
    }

    fn heading(&self, subject: &str, readiness: Option<Readiness>) -> String {
        let (width, stages) = (self.name_width, Readiness::NodeReady as usize);
        let passed = "#".repeat(
            readiness
                .map_or(0, |readiness| readiness as usize)
                .min(stages),
        );
        let stage = readiness
            .map(|readiness| readiness.to_string())
            .unwrap_or_default();
        format!("{subject:width$}  [{passed:.<stages$}] {stage:11}")
    }

    fn draw(&mut self, subject: &str) -> ProgressBar {
        let reached = self.line(subject).reached;
        let bar = self.line(subject).drawn.get_or_insert_with(new_bar).clone();
        bar.set_prefix(self.heading(subject, reached.map(|reached| reached.readiness)));
        match reached {
            Some(reached) => bar.with_elapsed(reached.since.0.elapsed().unwrap_or_default()),
            None => bar,
        }
    }
}

fn new_bar() -> ProgressBar {
    let bar = LIVE_LINES.add(ProgressBar::no_length());
    if let Ok(style) = ProgressStyle::with_template("{prefix} {clock:>5}  {wide_msg}") {
        bar.set_style(style.with_key("clock", write_clock));
    }
    bar.enable_steady_tick(Duration::from_millis(500));
    bar
}

fn write_clock(state: &ProgressState, line: &mut dyn Write) {
    let seconds = state.elapsed().as_secs();
    let _ = write!(line, "{}:{:02}", seconds / 60, seconds % 60);
}
