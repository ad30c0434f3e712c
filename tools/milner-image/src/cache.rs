//! The downloaded ISOs and disk images of one Factory.
//!
//! Readers take no lock: an ISO counts only beside a record of its hash. Writers hold the folder's lock
//! and rename each file into place from a draft with a fixed name, so a killed run leaves nothing that
//! looks good, and the next writer clears what it left.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use milner_core::{Boot, Document, Error, Result, progress};
use milner_schematic::Memory;
use serde::{Deserialize, Serialize};

use crate::check::{self, Check, Failure, Verified};

const ISO_DRAFT: &str = "download.part";
const NOTE_DRAFT: &str = "note.part";

/// What was learned when the ISO was downloaded.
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
    pub fn new(memory: &Memory, id: &str, doc: &Document) -> Self {
        let folder = memory.folder().join(id).join(doc.cluster.talos_version.to_string());
        let file = |extension| folder.join(format!("metal-{}.{extension}", doc.host.arch));
        match doc.image.boot {
            Boot::Iso => Self { path: file("iso"), record_file: file("json") },
            Boot::Disk => Self { path: file("raw"), record_file: file("raw.json") },
        }
    }

    pub fn record(&self) -> Option<Record> {
        serde_json::from_slice(&fs::read(&self.record_file).ok()?).ok()
    }

    /// `None` when nothing is cached.
    pub fn check(&self, doc: &Document) -> Option<Result<Verified, Failure>> {
        let record = self.record().filter(|_| self.path.exists())?;
        Some(check::file(&self.path, doc, Some(&record.sha256)).map(|mut verified| {
            verified.checks.extend(record.checks);
            verified
        }))
    }
}

/// The right to write in a Factory's folder.
pub struct Writer {
    folder: PathBuf,
    _lock: File,
}

impl Writer {
    pub async fn lock(folder: &Path, timeout: Duration) -> Result<Self> {
        let folder = folder.to_owned();
        let lock = fs::create_dir_all(&folder).and_then(|()| File::open(&folder));
        let lock = lock.map_err(|cause| unwritable(&folder, &cause))?;
        let mut waiting_since = None;
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(Self { folder, _lock: lock }),
                Err(TryLockError::Error(cause)) => return Err(Error::io("lock", &folder, cause)),
                Err(TryLockError::WouldBlock) => {}
            }
            let since = waiting_since.get_or_insert_with(|| {
                progress::say("waiting for another milner-image to finish its download");
                Instant::now()
            });
            if since.elapsed() > timeout {
                return Err(Error::failed(
                    "cache-busy",
                    format!("another milner-image is still downloading into {}", folder.display()),
                    "let it finish, or raise MILNER_TIMEOUT",
                ));
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    /// Where to download to.
    pub fn draft(&self) -> PathBuf {
        self.folder.join(ISO_DRAFT)
    }

    /// Makes the draft the entry's ISO. The record goes last, as it is what vouches for the file.
    pub fn keep(&self, entry: &Entry, record: &Record) -> Result<()> {
        let json = serde_json::to_string(record).map_err(|cause| unwritable(&entry.path, &cause.into()))?;
        place(&self.draft(), &entry.path).map_err(|cause| unwritable(&entry.path, &cause))?;
        self.note(&entry.record_file, &json)
    }

    /// Writes a small file. It is private, since a schematic can embed a machine config.
    pub fn note(&self, path: &Path, text: &str) -> Result<()> {
        let draft = self.folder.join(NOTE_DRAFT);
        File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&draft)
            .and_then(|mut file| file.write_all(text.as_bytes()))
            .and_then(|()| place(&draft, path))
            .map_err(|cause| unwritable(path, &cause))
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        for draft in [ISO_DRAFT, NOTE_DRAFT] {
            let _ = fs::remove_file(self.folder.join(draft));
        }
    }
}

fn place(draft: &Path, path: &Path) -> io::Result<()> {
    File::open(draft)?.sync_all()?;
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::rename(draft, path)
}

pub fn unwritable(path: &Path, cause: &io::Error) -> Error {
    Error::failed(
        "cache-unwritable",
        format!("cannot write {}: {cause}", path.display()),
        "check its permissions and the free space, or point XDG_CACHE_HOME elsewhere",
    )
}
