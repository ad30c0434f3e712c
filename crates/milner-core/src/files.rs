//! The user's folders, and text files as editors save them.

use std::io;
use std::path::{Path, PathBuf};

use crate::{Error, Result};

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

/// Reads UTF-8 text, without its byte-order mark.
pub fn read_text(path: &Path) -> io::Result<String> {
    let text = String::from_utf8(std::fs::read(path)?)
        .ok()
        .filter(|text| !text.contains('\0'))
        .ok_or_else(|| io::Error::other("it is not UTF-8 text; save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
