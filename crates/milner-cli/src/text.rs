//! Lays text out for people: columns, and lines that fit the terminal.

use std::io::Write;

use console::{Term, measure_text_width};
use textwrap::{Options, WordSplitter};

/// A last column that would be narrower than this goes below its row.
const NARROWEST_COLUMN: usize = 36;
const NO_BREAK_SPACE: &str = "\u{a0}";

/// Lines up tab-separated rows as columns.
pub fn table(rows: impl IntoIterator<Item = String>) -> String {
    let text: String = rows.into_iter().map(|row| row + "\n").collect();
    let mut columns = tabwriter::TabWriter::new(Vec::new());
    let aligned = columns
        .write_all(text.as_bytes())
        .ok()
        .and_then(|()| columns.into_inner().ok());
    let aligned = aligned
        .and_then(|bytes| String::from_utf8(bytes).ok())
        .unwrap_or(text);
    aligned
        .lines()
        .map(|line| format!("{}\n", line.trim_end()))
        .collect()
}

/// Wraps the lines that are wider than the terminal. Anywhere else a line stays whole, for grep.
pub(crate) fn fit(text: &str, terminal: &Term) -> String {
    match terminal.size_checked() {
        Some((_, width)) => text
            .split('\n')
            .map(|line| fit_line(line, width.into()))
            .collect::<Vec<_>>()
            .join("\n"),
        None => text.to_owned(),
    }
}

/// The last column goes on under itself. It starts after the last gap of two spaces.
fn fit_line(line: &str, width: usize) -> String {
    if measure_text_width(line) <= width {
        return line.to_owned();
    }
    let Some((first_columns, last_column)) = line.rsplit_once("  ") else {
        return wrap(line, width, "", "  ");
    };
    let start = measure_text_width(first_columns) + 2;
    if start + NARROWEST_COLUMN <= width {
        return wrap(
            last_column,
            width,
            &format!("{first_columns}  "),
            &" ".repeat(start),
        );
    }
    format!(
        "{}\n{}",
        first_columns.trim_end(),
        wrap(last_column, width, "    ", "    ")
    )
}

/// Paths, and commands in backticks, are never broken: people copy them.
fn wrap(text: &str, width: usize, first_indent: &str, later_indent: &str) -> String {
    let mut parts = Vec::new();
    for (index, part) in text.split('`').enumerate() {
        let is_a_command = index % 2 == 1;
        parts.push(if is_a_command {
            part.replace(' ', NO_BREAK_SPACE)
        } else {
            part.to_owned()
        });
    }
    let options = Options::new(width)
        .initial_indent(first_indent)
        .subsequent_indent(later_indent)
        .word_splitter(WordSplitter::NoHyphenation)
        .break_words(false);
    textwrap::fill(&parts.join("`"), options).replace(NO_BREAK_SPACE, " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_last_column_goes_on_under_itself_and_a_command_stays_whole() {
        let line =
            "hint:   mount the drive that held it, or else run `just forget-drive` to give it up";
        let fitted = "hint:   mount the drive that held it, or else run\n        `just forget-drive` to give it up";
        assert_eq!(fit_line(line, 58), fitted);
        assert_eq!(fit_line(line, 100), line);
    }

    #[test]
    fn a_last_column_with_no_room_goes_below_its_row() {
        let line = "safe  create disk  milner-worker-1-disk.qcow2      20GiB, and a note";
        assert_eq!(
            fit_line(line, 60),
            "safe  create disk  milner-worker-1-disk.qcow2\n    20GiB, and a note"
        );
    }
}
