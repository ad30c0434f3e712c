//! Keeps what a file held before it is replaced.

use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// Writes a new file in `folder`, named as `original` with the time: `secrets-2026-01-31T120000Z.yaml`.
pub(crate) fn write_copy(original: &Path, contents: &[u8], folder: &Path) -> io::Result<PathBuf> {
    let stem = original.file_stem().unwrap_or_default().display();
    let extension = original.extension().unwrap_or_default().display();
    let now = humantime::format_rfc3339_seconds(SystemTime::now())
        .to_string()
        .replace(':', "");
    let mut path = folder.join(format!("{stem}-{now}.{extension}"));
    let mut copies = 1;
    while path.exists() {
        copies += 1;
        path = folder.join(format!("{stem}-{now}-{copies}.{extension}"));
    }
    milner_files::private::create(&path, contents)?;
    Ok(path)
}
