//! Files that only their owner can read, and that appear whole or not at all.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use milner_core::{Error, Result};
use tempfile::NamedTempFile;

/// Makes a folder with mode 0700. One that exists keeps its own.
pub fn make_folder(folder: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(|cause| Error::io("create", folder, cause))
}

pub fn replace(path: &Path, text: &str) -> Result<()> {
    write(path, text, |file| file.persist(path))
}

/// Fails if the file exists.
pub fn create(path: &Path, text: &str) -> Result<()> {
    write(path, text, |file| file.persist_noclobber(path))
}

fn write(
    path: &Path,
    text: &str,
    persist: impl FnOnce(NamedTempFile) -> Result<File, tempfile::PersistError>,
) -> Result<()> {
    let folder = path.parent().unwrap_or(Path::new("/"));
    make_folder(folder)?;
    let write = || -> io::Result<()> {
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        persist(file)?;
        File::open(folder)?.sync_all()
    };
    write().map_err(|cause| Error::io("write", path, cause))
}
