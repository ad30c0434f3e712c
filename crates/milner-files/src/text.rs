//! Text files as editors save them. Whatever reads a user's file reads it through here.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use milner_model::Size;

const LARGEST_TEXT: Size = Size::mib(64);

/// Reads a file of UTF-8, or of UTF-16 with a byte-order mark. The text has no such mark, and its
/// lines end in LF.
pub fn read_text(path: &Path) -> io::Result<String> {
    text_of(File::open(path)?)
}

/// As [`read_text`], from any source.
pub fn text_of(source: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    source.take(LARGEST_TEXT.0 + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST_TEXT.0 {
        return Err(io::Error::other(format!(
            "it is larger than the limit of {LARGEST_TEXT}"
        )));
    }
    // A byte-order mark overrides the encoding that is named here.
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    let is_not_text =
        |letter| letter == '\0' || (malformed && letter == char::REPLACEMENT_CHARACTER);
    if let Some(offset) = text.find(is_not_text) {
        return Err(io::Error::other(format!(
            "line {} is not UTF-8 text; save it as UTF-8",
            line_at(&text, offset)
        )));
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

/// The number of the line that holds this byte.
pub fn line_at(text: &str, offset: usize) -> usize {
    let before = text.bytes().take(offset);
    before.filter(|byte| *byte == b'\n').count() + 1
}

/// A hint for a line that does not parse, if it has something that an editor would hide, or that
/// came along when it was pasted.
pub fn oddity(text: &str, line: usize) -> Option<String> {
    let line = text.lines().nth(line.checked_sub(1)?)?;
    if line.starts_with("```") {
        return Some("remove that line: it is Markdown".into());
    }
    if line.contains('\r') {
        return Some("save the file with LF or CRLF line ends".into());
    }
    let odd = line
        .chars()
        .find(|c| !c.is_ascii() && !c.is_alphanumeric())?;
    Some(format!(
        "retype that line: it has the character U+{:04X}",
        u32::from(odd)
    ))
}
