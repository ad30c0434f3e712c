//! The note that a restore keeps in the secrets folder while it runs.
//!
//! Nothing else can tell wiped control planes that await a snapshot from those of a new cluster. Whether the
//! snapshot is back, only etcd can tell.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use milner_files::private;
use milner_model::{Code, Error, Restore, Result, Spec, names};
use serde::{Deserialize, Serialize};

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

impl Journal {
    pub fn save(self, spec: &Spec, phase: Phase) -> Result<()> {
        let path = path(spec);
        let write = || private::replace(&path, serde_json::to_string(&Self { phase, ..self })?);
        write().map_err(|cause| Error::io("write", &path, cause))
    }
}

fn path(spec: &Spec) -> PathBuf {
    spec.cluster.secrets_dir.join(names::RESTORE_JOURNAL)
}

/// Notes that the control planes are about to be wiped for this restore.
pub fn begin(spec: &Spec, restore: Restore) -> Result<()> {
    let journal = Journal {
        format: FORMAT,
        archive: restore.archive,
        snapshot: restore.snapshot,
        phase: Phase::Wiping,
    };
    journal.save(spec, Phase::Wiping)
}

pub fn exists(spec: &Spec) -> bool {
    path(spec).exists()
}

fn load(spec: &Spec) -> Result<Option<Journal>> {
    let path = path(spec);
    let text = match fs::read(&path) {
        Ok(text) => text,
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        Err(cause) => return Err(Error::io("read", &path, cause)),
    };
    if let Ok(journal) = serde_json::from_slice::<Journal>(&text)
        && journal.format <= FORMAT
    {
        return Ok(Some(journal));
    }
    let message = format!(
        "a restore was cut short, and {} is damaged or from a newer milner",
        path.display()
    );
    Err(Error::failed(Code::RestoreUnfinished, message, ABANDON))
}

/// The journal, if it is that of the same snapshot.
pub fn of(spec: &Spec, restore: &Restore) -> Result<Option<Journal>> {
    Ok(load(spec)?.filter(|journal| journal.snapshot == restore.snapshot))
}

pub fn remove(spec: &Spec) -> Result<()> {
    milner_files::remove_if_present(&path(spec))
}

/// For a run that is no restore, and would start an empty cluster.
pub fn check_absent(spec: &Spec) -> Result<()> {
    let Some(journal) = load(spec)? else {
        return Ok(());
    };
    let archive = journal.archive.display();
    let message = format!(
        "the restore of {archive} was cut short, and going on without it would start an empty cluster"
    );
    let hint = format!(
        "`just restore {}` finishes it; {ABANDON}",
        names::shell_word(archive)
    );
    Err(Error::failed(Code::RestoreUnfinished, message, hint))
}
