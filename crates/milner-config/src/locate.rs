//! Finds the config file, and the local file beside it.

use std::path::{Path, PathBuf};

use milner_model::{Error, Result};

pub const DEFAULT_FILE: &str = "milner.toml";
pub const LOCAL_FILE: &str = "milner.local.toml";

/// The config file: the given one, else `$MILNER_CONFIG`, else the current folder's, else the one of `just env`.
pub fn locate(file: Option<&Path>) -> Result<PathBuf> {
    let mut file = file.map_or_else(default_file, Path::to_owned);
    // A shell leaves the ~ of `--config=~/x` alone.
    if let Ok(rest) = file.strip_prefix("~") {
        file = milner_files::home()?.join(rest);
    }
    let file = std::path::absolute(&file).map_err(|cause| Error::io("find", &file, cause))?;
    // The folder is resolved, the file is not: a linked config still has its local file beside the link.
    match (folder_of(&file).canonicalize(), file.file_name()) {
        (Ok(folder), Some(name)) => Ok(folder.join(name)),
        _ => Ok(file),
    }
}

fn default_file() -> PathBuf {
    if let Some(file) = path_in("MILNER_CONFIG") {
        return file;
    }
    match path_in("MILNER_DEFAULT_CONFIG") {
        Some(file) if !Path::new(DEFAULT_FILE).exists() => file,
        _ => DEFAULT_FILE.into(),
    }
}

fn path_in(variable: &str) -> Option<PathBuf> {
    let path = std::env::var_os(variable)?;
    (!path.is_empty()).then_some(path.into())
}

pub(crate) fn folder_of(config: &Path) -> &Path {
    config.parent().unwrap_or(Path::new("/"))
}

/// The local file of a config, if it has one. A link to nothing counts, so that reading it fails.
pub(crate) fn local_file(config: &Path) -> Option<PathBuf> {
    let local = config.with_file_name(LOCAL_FILE);
    (local != config && local.symlink_metadata().is_ok()).then_some(local)
}
