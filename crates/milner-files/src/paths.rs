//! The user's folders, and paths as people type them.

use std::path::{Component, Path, PathBuf};

use etcetera::base_strategy::{BaseStrategy, Xdg};
use milner_model::{Code, Error, Result};

fn xdg() -> Result<Xdg> {
    match Xdg::new() {
        Ok(xdg) if xdg.home_dir().is_absolute() => Ok(xdg),
        _ => Err(Error::input(
            Code::NoHome,
            "there is no home folder",
            "set HOME",
        )),
    }
}

pub fn home() -> Result<PathBuf> {
    Ok(xdg()?.home_dir().to_owned())
}

/// `$XDG_CONFIG_HOME`.
pub fn config_home() -> Result<PathBuf> {
    Ok(xdg()?.config_dir())
}

/// `$XDG_CACHE_HOME/milner`.
pub fn cache_dir() -> Result<PathBuf> {
    Ok(xdg()?.cache_dir().join("milner"))
}

/// A path as people type it, made absolute and plain. A relative one starts at `folder`.
///
/// Only its first part is expanded, so a `$` further on is part of a name.
pub fn typed_path(text: &str, folder: &Path) -> Result<PathBuf> {
    let (first, rest) = text.split_once('/').unwrap_or((text, ""));
    let rest = rest.trim_start_matches('/');
    let path = match first {
        "~" | "$HOME" | "${HOME}" => home()?.join(rest),
        "$XDG_DATA_HOME" | "${XDG_DATA_HOME}" => xdg()?.data_dir().join(rest),
        _ if first.starts_with(['$', '~']) => {
            return Err(Error::input(
                Code::BadConfig,
                format!("the path {text:?} starts with {first}"),
                "only ~, $HOME and $XDG_DATA_HOME are expanded; write the path out",
            ));
        }
        _ => folder.join(text),
    };

    let mut plain = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(part);
        }
    }
    Ok(plain)
}
