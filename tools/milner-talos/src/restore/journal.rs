//! The note that a restore keeps in the secrets folder while it runs.
//!
//! Nothing else can tell wiped control planes that await a snapshot from those of a new cluster. Whether the
//! snapshot is back, only etcd can tell.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use milner_core::{Document, Error, Result, names};
use serde::{Deserialize, Serialize};

use super::Restore;
use crate::private;

const FILE: &str = "restoring.json";
const FORMAT: u32 = 1;
const ABANDON: &str = "`just restore --abandon` gives it up";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// A control plane may still hold the old etcd data.
    Wiping,
    /// Whatever etcd data there is comes from the snapshot.
    #[serde(alias = "recovered")]
    Wiped,
}

#[derive(Serialize, Deserialize)]
pub struct Journal {
    format: u32,
    archive: PathBuf,
    snapshot: String,
    pub phase: Phase,
}

fn path(doc: &Document) -> PathBuf {
    doc.cluster.secrets_dir.join(FILE)
}

impl Journal {
    pub fn new(restore: &Restore) -> Self {
        let (archive, snapshot) = (restore.archive.path.clone(), restore.snapshot.clone());
        Self { format: FORMAT, archive, snapshot, phase: Phase::Wiping }
    }

    pub fn exists(doc: &Document) -> bool {
        path(doc).exists()
    }

    fn load(doc: &Document) -> Result<Option<Self>> {
        let path = path(doc);
        let text = match fs::read(&path) {
            Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(None),
            text => text.map_err(|cause| Error::io("read", &path, cause))?,
        };
        let journal = serde_json::from_slice(&text).ok().filter(|journal: &Self| journal.format <= FORMAT);
        journal.map(Some).ok_or_else(|| {
            let message = format!("a restore was cut short, and {} is damaged or from a newer milner", path.display());
            Error::failed("restore-unfinished", message, ABANDON)
        })
    }

    /// The journal, if it is that of the same snapshot.
    pub fn of(doc: &Document, restore: &Restore) -> Result<Option<Self>> {
        Ok(Self::load(doc)?.filter(|journal| journal.snapshot == restore.snapshot))
    }

    pub fn save(self, doc: &Document, phase: Phase) -> Result<()> {
        let text = serde_json::to_string(&Self { phase, ..self });
        private::replace(&path(doc), &text.map_err(|cause| Error::io("write", &path(doc), cause))?)
    }

    pub fn remove(doc: &Document) -> Result<()> {
        match fs::remove_file(path(doc)) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => Err(Error::io("delete", &path(doc), cause)),
            _ => Ok(()),
        }
    }

    pub fn check_absent(doc: &Document) -> Result<()> {
        let Some(Self { archive, .. }) = Self::load(doc)? else {
            return Ok(());
        };
        let archive = archive.display();
        Err(Error::failed(
            "restore-unfinished",
            format!("the restore of {archive} was cut short, and going on without it would start an empty cluster"),
            format!("`just restore {}` finishes it; {ABANDON}", names::shell_word(&archive)),
        ))
    }
}
