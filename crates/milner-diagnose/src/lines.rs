//! Searches, keeps and quotes the lines of a console or a log.

use std::collections::VecDeque;

use crate::scrub::quote;

/// Whether the line holds any of these texts.
pub fn says(line: &str, texts: &[&str]) -> bool {
    texts.iter().any(|text| line.contains(text))
}

/// Adds a line, and drops the oldest beyond `count`.
pub fn keep_last(count: usize, lines: &mut VecDeque<String>, line: &str) {
    if lines.len() == count {
        lines.pop_front();
    }
    lines.push_back(line.to_owned());
}

pub fn quote_last(count: usize, lines: &[impl AsRef<str>]) -> Vec<String> {
    let first = lines.len().saturating_sub(count);
    lines[first..].iter().map(quote).collect()
}
