//! The user's folders, and text files as editors save them.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use crate::{Error, Result, Size};

const LARGEST_TEXT: Size = Size::mib(64);
const DEEPEST_FOLDER: usize = 16;

pub fn home() -> Result<PathBuf> {
    std::env::home_dir()
        .filter(|home| home.is_absolute())
        .ok_or_else(|| Error::input("no-home", "there is no home folder", "set HOME"))
}

fn xdg(variable: &str, fallback: &str) -> Result<PathBuf> {
    match std::env::var_os(variable).map(PathBuf::from) {
        Some(path) if path.is_absolute() => Ok(path),
        _ => Ok(home()?.join(fallback)),
    }
}

/// `$XDG_DATA_HOME`.
pub fn data_home() -> Result<PathBuf> {
    xdg("XDG_DATA_HOME", ".local/share")
}

/// `$XDG_CACHE_HOME/milner`.
pub fn cache_dir() -> Result<PathBuf> {
    Ok(xdg("XDG_CACHE_HOME", ".cache")?.join("milner"))
}

/// A path as people type it, made absolute and plain. A relative one starts at `folder`.
pub fn typed_path(text: &str, folder: &Path) -> Result<PathBuf> {
    let (first, rest) = text.split_once('/').unwrap_or((text, ""));
    let rest = rest.trim_start_matches('/');
    let path = match first {
        "~" | "$HOME" | "${HOME}" => home()?.join(rest),
        "$XDG_DATA_HOME" | "${XDG_DATA_HOME}" => data_home()?.join(rest),
        _ if first.starts_with(['$', '~']) => {
            let hint = "only ~, $HOME and $XDG_DATA_HOME are expanded; write the path out";
            return Err(Error::input("bad-config", format!("the path {text:?} starts with {first}"), hint));
        }
        _ => folder.join(text),
    };
    Ok(path.components().fold(PathBuf::new(), |mut plain, part| {
        if part == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(part);
        }
        plain
    }))
}

/// Reads a file of UTF-8, or of UTF-16 with a byte-order mark. The text has no such mark, and its lines end in LF.
pub fn read_text(path: &Path) -> io::Result<String> {
    text_of(File::open(path)?)
}

/// As [`read_text`], from any source.
pub fn text_of(source: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    if source.take(LARGEST_TEXT.0 + 1).read_to_end(&mut bytes)? as u64 > LARGEST_TEXT.0 {
        return Err(io::Error::other(format!("it is larger than the limit of {LARGEST_TEXT}")));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if let Some(at) = text.find(|letter| letter == '\0' || (malformed && letter == char::REPLACEMENT_CHARACTER)) {
        return Err(io::Error::other(format!("line {} is not UTF-8 text; save it as UTF-8", line_at(&text, at))));
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

/// The number of the line that holds this byte.
pub(crate) fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}

/// What a line that does not parse has that an editor would hide, or that came along when it was pasted.
pub fn oddity(text: &str, line: usize) -> Option<String> {
    let line = text.lines().nth(line.checked_sub(1)?)?;
    Some(match line.chars().find(|c| !c.is_ascii() && !c.is_alphanumeric()) {
        _ if line.starts_with("```") => "remove that line: it is Markdown".into(),
        _ if line.contains('\r') => "save the file with LF or CRLF line ends".into(),
        odd => format!("retype that line: it has the character U+{:04X}", u32::from(odd?)),
    })
}

/// A file itself, or the YAML and JSON files in a folder, in name order and without the hidden ones.
pub fn yaml_in(path: &Path) -> io::Result<Vec<PathBuf>> {
    yaml_files(path, None)
}

/// As [`yaml_in`], with the files of subfolders too.
pub fn yaml_tree(path: &Path) -> io::Result<Vec<PathBuf>> {
    yaml_files(path, Some(DEEPEST_FOLDER))
}

fn yaml_files(path: &Path, levels: Option<usize>) -> io::Result<Vec<PathBuf>> {
    if !path.metadata()?.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let all = entries(path, levels)?;
    let is_yaml = |file: &&PathBuf| {
        let ending = file.extension().unwrap_or_default();
        ["yaml", "yml", "json"].iter().any(|known| ending.eq_ignore_ascii_case(known)) && !file.is_dir()
    };
    let found: Vec<_> = all.iter().filter(is_yaml).cloned().collect();
    if found.is_empty() && !all.is_empty() {
        return Err(io::Error::other("nothing in that folder is a .yaml, .yml or .json file"));
    }
    Ok(found)
}

/// With `levels`, each subfolder is replaced by what it holds.
fn entries(folder: &Path, levels: Option<usize>) -> io::Result<Vec<PathBuf>> {
    let mut names = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    names.retain(|name| !name.as_encoded_bytes().starts_with(b"."));
    names.sort();
    let mut found = Vec::new();
    for path in names.into_iter().map(|name| folder.join(name)) {
        match levels.filter(|_| path.is_dir()) {
            Some(0) => {
                return Err(io::Error::other(format!("its folders go deeper than the limit of {DEEPEST_FOLDER}")));
            }
            Some(levels) => found.extend(entries(&path, Some(levels - 1))?),
            None => found.push(path),
        }
    }
    Ok(found)
}
