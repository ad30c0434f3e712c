//! Private, atomic and durable files in the secrets folder.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// Writes `dir/name` unless it exists, even if another process is doing the same.
pub(crate) fn write_new(dir: &Path, name: &str, text: &str) -> io::Result<()> {
    match stage(dir, text.as_bytes())?.persist_noclobber(dir.join(name)) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
        _ => sync(dir),
    }
}

pub(crate) fn replace(dir: &Path, name: &str, text: &str) -> io::Result<()> {
    stage(dir, text.as_bytes())?.persist(dir.join(name))?;
    sync(dir)
}

/// Writes a new file with the time in its name, such as `secrets-2026-01-31T120000Z.yaml`.
pub(crate) fn write_dated(dir: &Path, stem: &str, extension: &str, bytes: &[u8]) -> io::Result<PathBuf> {
    let now = humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string().replace(':', "");
    let mut file = stage(dir, bytes)?;
    let mut path = dir.join(format!("{stem}-{now}.{extension}"));
    let mut copies = 1;
    loop {
        match file.persist_noclobber(&path) {
            Ok(_) => return sync(dir).map(|()| path),
            Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => file = failure.file,
            Err(failure) => return Err(failure.error),
        }
        copies += 1;
        path = dir.join(format!("{stem}-{now}-{copies}.{extension}"));
    }
}

/// A temporary file, which has mode 0600 from the start. A folder that exists may be anyone's, and keeps its own mode.
fn stage(dir: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    let mut file = NamedTempFile::new_in(dir)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    Ok(file)
}

fn sync(dir: &Path) -> io::Result<()> {
    File::open(dir)?.sync_all()?;
    // The folders above may be new too. One that cannot be synced is not one that we made.
    for parent in dir.ancestors().skip(1) {
        if File::open(parent).and_then(|parent| parent.sync_all()).is_err() {
            break;
        }
    }
    Ok(())
}
