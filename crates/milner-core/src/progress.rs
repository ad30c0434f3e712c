//! What people see on stderr: bars on a terminal, plain lines elsewhere.
//!
//! A stage starts work only once the one before it has ended, so their drawing never overlaps. What runs beside
//! a stage, as `milner-vm watch` does, prints only whole lines.

use std::fmt::Display;
use std::io::{IsTerminal, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::{Finding, Size};

/// Less than this is over before anyone could read about it.
const WORTH_TELLING: Size = Size(64 << 10);

/// Prints a line in one write. A closed stderr is no reason to stop working.
pub fn say(line: impl Display) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

pub fn warn(line: impl Display) {
    say(format_args!("warning: {line}"));
}

/// Tells of something that does not end the run, with its evidence and its fix.
pub fn finding(finding: &Finding) {
    let evidence: String = finding.evidence.iter().map(|line| format!("\n    {line}")).collect();
    warn(format_args!("{} [{}]{evidence}\n    fix: {}", finding.message, finding.code, finding.fix));
}

/// Progress through a number of bytes. It clears itself when dropped.
pub struct Bytes {
    bar: ProgressBar,
    quarters_told: u64,
}

impl Bytes {
    pub fn new(label: impl Display, total: Option<u64>) -> Self {
        let bar = if std::io::stderr().is_terminal() { ProgressBar::no_length() } else { ProgressBar::hidden() };
        if let Ok(style) = ProgressStyle::with_template("{msg} [{wide_bar}] {bytes}/{total_bytes} {eta}") {
            bar.set_style(style.progress_chars("=> "));
        }
        if let Some(total) = total {
            bar.set_length(total);
        }
        let bar = bar.with_message(label.to_string()).with_finish(ProgressFinish::AndClear);
        Self { bar, quarters_told: 0 }
    }

    pub fn advance(&mut self, bytes: u64) {
        self.bar.inc(bytes);
        let Some(total) = self.bar.length().filter(|total| *total >= WORTH_TELLING.0 && self.bar.is_hidden()) else {
            return;
        };
        let quarters = self.bar.position().min(total) * 4 / total;
        if quarters > self.quarters_told {
            self.quarters_told = quarters;
            say(format_args!("{}: {}% of {}", self.bar.message(), quarters * 25, Size(total).rounded()));
        }
    }
}

/// Lines up tab-separated rows as columns.
pub fn table(rows: impl IntoIterator<Item = String>) -> String {
    let text: String = rows.into_iter().map(|row| row + "\n").collect();
    let mut columns = tabwriter::TabWriter::new(Vec::new());
    let aligned = columns.write_all(text.as_bytes()).ok().and_then(|()| columns.into_inner().ok());
    let aligned = aligned.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or(text);
    aligned.lines().map(|line| format!("{}\n", line.trim_end())).collect()
}
