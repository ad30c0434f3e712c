//! Finds the files that the config names, and checks that each can be read.

use std::io;
use std::path::{Path, PathBuf};

use milner_model::fault::ensure;
use milner_model::{Code, Error, Result};

/// The absolute form of a path in the config. A relative one starts at `folder`.
pub fn path(what: &str, text: &str, folder: &Path) -> Result<PathBuf> {
    ensure(
        !text.trim().is_empty(),
        format!("{what} is empty"),
        "give a path, or leave it out",
    )?;
    milner_files::typed_path(text, folder)
}

/// Fails with `code` unless the file, which `key` names, is text.
pub fn check_text(file: &Path, code: Code, key: &str) -> Result<()> {
    text(file, code, key).map(drop)
}

pub fn text(file: &Path, code: Code, key: &str) -> Result<String> {
    milner_files::read_text(file).map_err(|cause| unreadable(code, key, file, cause))
}

/// The text files that `expand` finds at `path`.
pub fn texts_at(
    path: &Path,
    expand: fn(&Path) -> io::Result<Vec<PathBuf>>,
    code: Code,
    key: &str,
) -> Result<Vec<PathBuf>> {
    let found = expand(path).map_err(|cause| unreadable(code, key, path, cause))?;
    for file in &found {
        check_text(file, code, key)?;
    }
    Ok(found)
}

fn unreadable(code: Code, key: &str, path: &Path, cause: io::Error) -> Error {
    Error::input(
        code,
        format!("cannot read {}: {cause}", path.display()),
        format!(
            "correct the file, or `{key}` in the config; a relative path starts at the config's folder"
        ),
    )
}
