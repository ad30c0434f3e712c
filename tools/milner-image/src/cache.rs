//! The downloaded ISOs and disk images of one Factory.
//!
//! Readers take no lock: an image counts only beside a record of its hash. Writers hold the folder's
//! lock and download into a draft with a fixed name, so a killed run leaves nothing that looks good,
//! and the next writer clears what it left.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use milner_cli::progress;
use milner_model::{Boot, Code, Error, Result};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use crate::check::Check;
use crate::wanted::Wanted;

/// What was learned when the image was downloaded.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub sha256: String,
    /// The checks that only a download can make.
    pub checks: Vec<Check>,
}

/// The place of one schematic's ISO or disk image for one version and architecture.
pub struct Entry {
    pub path: PathBuf,
    record_file: PathBuf,
}

impl Entry {
    pub fn of(wanted: &Wanted) -> Self {
        let name = format!("{}/{}/metal-{}", wanted.id(), wanted.version, wanted.arch);
        let stem = wanted.memory.folder().join(name);
        let (image, record) = match wanted.boot {
            Boot::Iso => ("iso", "json"),
            Boot::Disk => ("raw", "raw.json"),
        };
        Self {
            path: stem.with_extension(image),
            record_file: stem.with_extension(record),
        }
    }

    pub fn record(&self) -> Option<Record> {
        serde_json::from_slice(&fs::read(&self.record_file).ok()?).ok()
    }
}

/// The right to write in a Factory's folder.
pub struct Writer {
    /// Where to download to.
    pub draft: PathBuf,
    _lock: File,
}

impl Writer {
    pub async fn lock(folder: &Path, timeout: Duration) -> Result<Self> {
        let lock = fs::create_dir_all(folder).and_then(|()| File::open(folder));
        let lock = lock.map_err(|cause| unwritable(folder, &cause))?;
        let locked = match lock.try_lock() {
            Ok(()) => Ok(lock),
            Err(TryLockError::Error(cause)) => Err(cause),
            Err(TryLockError::WouldBlock) => {
                progress::say("waiting for another milner-image to finish its download");
                let turn = spawn_blocking(move || lock.lock().map(|()| lock));
                let Ok(Ok(locked)) = tokio::time::timeout(timeout, turn).await else {
                    let folder = folder.display();
                    let message =
                        format!("another milner-image is still downloading into {folder}");
                    let hint = "let it finish, or raise MILNER_TIMEOUT";
                    return Err(Error::failed(Code::CacheBusy, message, hint));
                };
                locked
            }
        };
        Ok(Self {
            draft: folder.join("download.part"),
            _lock: locked.map_err(|cause| Error::io("lock", folder, cause))?,
        })
    }

    /// Makes the draft the entry's image. The record goes last, as it is what vouches for the file.
    pub fn keep(&self, entry: &Entry, record: &Record) -> Result<()> {
        self.move_draft(&entry.path)
            .map_err(|cause| unwritable(&entry.path, &cause))?;
        self.note(&entry.record_file, &serde_json::json!(record).to_string())
    }

    pub fn move_draft(&self, path: &Path) -> io::Result<()> {
        File::open(&self.draft)?.sync_all()?;
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::rename(&self.draft, path)
    }

    /// Writes a small file. It is private, since a schematic can embed a machine config.
    pub fn note(&self, path: &Path, text: &str) -> Result<()> {
        milner_files::private::replace(path, text).map_err(|cause| unwritable(path, &cause))
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.draft);
    }
}

pub fn unwritable(path: &Path, cause: &io::Error) -> Error {
    Error::failed(
        Code::CacheUnwritable,
        format!("cannot write {}: {cause}", path.display()),
        "check its permissions and the free space, or point XDG_CACHE_HOME elsewhere",
    )
}
