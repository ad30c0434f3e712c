//! What people see on stderr: bars on a terminal, plain lines elsewhere.
//!
//! A stage starts work only once the one before it has ended, so only one of them draws at a time.

use std::fmt::Display;
use std::io::Write;
use std::sync::LazyLock;

use console::Term;
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use milner_model::{Finding, Size};

use crate::{command, text};

/// Less than this is over before anyone could read about it.
const WORTH_TELLING: Size = Size(64 << 10);

/// The lines at the foot of the terminal that are redrawn. They are hidden where stderr is anything else.
pub(crate) static LIVE_LINES: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Prints a line in one write, above the live ones. A closed stderr is no reason to stop working.
pub fn say(line: impl Display) {
    let line = text::fit(&command::reword(&format!("{line}\n")), &Term::stderr());
    let _ = LIVE_LINES.suspend(|| std::io::stderr().write_all(line.as_bytes()));
}

pub fn warn(line: impl Display) {
    say(format_args!("warning: {line}"));
}

/// Tells of something that does not end the run, with its evidence and its fix.
pub fn finding(finding: &Finding) {
    let evidence: String = finding
        .evidence
        .iter()
        .map(|line| format!("\n    {line}"))
        .collect();
    warn(format_args!(
        "{} [{}]{evidence}\n    fix: {}",
        finding.message, finding.code, finding.fix
    ));
}

/// Progress through a number of bytes. It clears itself when dropped.
pub struct Bytes {
    bar: ProgressBar,
    quarters_told: u64,
}

impl Bytes {
    pub fn new(label: impl Display, total: Option<u64>) -> Self {
        let bar = LIVE_LINES.add(ProgressBar::no_length());
        if let Ok(style) =
            ProgressStyle::with_template("{msg} [{wide_bar}] {bytes}/{total_bytes} {eta}")
        {
            bar.set_style(style.progress_chars("=> "));
        }
        if let Some(total) = total {
            bar.set_length(total);
        }
        let bar = bar
            .with_message(label.to_string())
            .with_finish(ProgressFinish::AndClear);
        Self {
            bar,
            quarters_told: 0,
        }
    }

    pub fn advance(&mut self, bytes: u64) {
        self.bar.inc(bytes);
        let Some(total) = self
            .bar
            .length()
            .filter(|total| *total >= WORTH_TELLING.0 && self.bar.is_hidden())
        else {
            return;
        };
        let quarters = self.bar.position().min(total) * 4 / total;
        if quarters > self.quarters_told {
            self.quarters_told = quarters;
            say(format_args!(
                "{}: {}% of {}",
                self.bar.message(),
                quarters * 25,
                Size(total).rounded()
            ));
        }
    }
}
