//! The backups in a folder, which other clusters may share.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use milner_files::private::UNFINISHED;
use milner_model::backup::{Place, Refill, VolumeCopy};
use milner_model::{Code, Error, Result, Spec};
use serde::{Deserialize, Serialize};

use crate::Name;
use crate::archive::FORMAT;

pub(crate) const INDEX: &str = "index";

#[derive(
    Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display, strum::EnumString,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Reason {
    Manual,
    Scheduled,
    BeforeChange,
    BeforeDown,
    BeforeRestore,
}

/// What an archive's name does not say of a backup. The archive holds a copy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub format: u32,
    pub reason: Reason,
    pub has_etcd: bool,
    /// Kubernetes held nothing that a new cluster lacks.
    pub is_empty: bool,
    /// `None` if nothing of it is in a repository.
    pub place: Option<Place>,
    /// Every volume that the cluster had; `None` if they were left out.
    pub volumes: Option<Vec<VolumeCopy>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Backup {
    pub name: Name,
    pub archive: PathBuf,
    /// An archive of format 1 has none, nor has one that was copied alone.
    pub entry: Option<Entry>,
}

impl Backup {
    pub fn id(&self) -> &str {
        &self.name.stamp
    }

    pub fn has_etcd(&self) -> bool {
        self.entry.as_ref().is_none_or(|entry| entry.has_etcd)
    }

    pub fn is_empty(&self) -> bool {
        self.entry.as_ref().is_some_and(|entry| entry.is_empty)
    }

    pub fn is_before_a_restore(&self) -> bool {
        self.entry
            .as_ref()
            .is_some_and(|entry| entry.reason == Reason::BeforeRestore)
    }

    pub fn place(&self) -> Option<&Place> {
        self.entry.as_ref()?.place.as_ref()
    }

    pub fn covers_volumes(&self) -> bool {
        self.entry
            .as_ref()
            .is_some_and(|entry| entry.volumes.is_some())
    }

    pub fn volumes(&self) -> &[VolumeCopy] {
        let volumes = self
            .entry
            .as_ref()
            .and_then(|entry| entry.volumes.as_deref());
        volumes.unwrap_or_default()
    }

    pub fn copy_of(&self, volume: &str) -> Option<&VolumeCopy> {
        self.volumes().iter().find(|copy| copy.name == volume)
    }

    /// What brings this volume back where it is missing.
    pub fn refill(&self, volume: &str, identity: Option<&Path>) -> Option<Refill> {
        Some(Refill {
            copy: self.copy_of(volume)?.clone(),
            backup: self.id().to_owned(),
            place: self.place()?.clone(),
            archive: self.archive.clone(),
            identity: identity.map(Path::to_owned),
            replaces: false,
            is_beside: false,
        })
    }
}

pub struct Catalog {
    pub folder: PathBuf,
    /// Of one cluster, the oldest first.
    pub backups: Vec<Backup>,
}

impl Catalog {
    /// A folder that does not exist has none.
    pub fn read(folder: &Path, cluster: &str) -> Result<Self> {
        let mut backups = Vec::new();
        for file in file_names(folder)? {
            if let Some(name) = Name::parse(&file).filter(|name| name.cluster == cluster) {
                backups.push(Backup {
                    entry: read_entry(&entry_path(folder, &name))?,
                    archive: folder.join(file),
                    name,
                });
            }
        }
        backups.sort_by(|a, b| a.name.cmp(&b.name));
        let folder = folder.to_owned();
        Ok(Self { folder, backups })
    }

    /// The same, or those of the only cluster there. A new host may have no config to name it.
    pub fn read_any(folder: &Path, cluster: &str) -> Result<Self> {
        let names = file_names(folder)?;
        let mut clusters = Vec::from_iter(
            names
                .iter()
                .filter_map(|file| Some(Name::parse(file)?.cluster)),
        );
        clusters.sort();
        clusters.dedup();
        match &clusters[..] {
            [only] => Self::read(folder, only),
            _ => Self::read(folder, cluster),
        }
    }

    /// The backup with this ID, or with the only ID that starts so.
    pub fn find(&self, id: &str) -> Result<&Backup> {
        let found = Vec::from_iter(self.backups.iter().filter(|it| it.id().starts_with(id)));
        match found[..] {
            [backup] => Ok(backup),
            [] => Err(self.lacks(format!("no backup {id:?}"))),
            _ => Err(self.lacks(format!("several backups whose ID starts with {id:?}"))),
        }
    }

    pub fn lacks(&self, what: impl std::fmt::Display) -> Error {
        Error::input(
            Code::NoBackup,
            format!("{} has {what}", self.folder.display()),
            "`just backups` lists them; on a new host, set `dir` or `repository` under [backup] first",
        )
    }

    /// The newest that has all that this config needs to come back.
    pub fn last_whole(&self, spec: &Spec) -> Option<&Backup> {
        let has_volumes = !spec.volume_names().is_empty();
        let is_sent_away = spec.backup.repository.is_some();
        self.backups.iter().rfind(|backup| {
            let has_arrived = backup.place().is_some() && !is_marked(&self.folder, &backup.name);
            (backup.has_etcd() || !spec.has_talos())
                && (backup.covers_volumes() || !has_volumes)
                && (has_arrived || !is_sent_away)
        })
    }
}

/// What ties a backup's parts together: its files in the index, and its tag in restic.
pub fn key(cluster: &str, id: &str) -> String {
    format!("{cluster}-{id}")
}

pub(crate) fn entry_path(folder: &Path, name: &Name) -> PathBuf {
    folder
        .join(INDEX)
        .join(key(&name.cluster, &name.stamp) + ".json")
}

pub(crate) fn mark_path(folder: &Path, key: &str) -> PathBuf {
    folder.join(INDEX).join(format!("{key}{UNFINISHED}"))
}

pub(crate) fn is_marked(folder: &Path, name: &Name) -> bool {
    mark_path(folder, &key(&name.cluster, &name.stamp)).exists()
}

fn read_entry(path: &Path) -> Result<Option<Entry>> {
    let text = match milner_files::read_text(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        text => text.map_err(|cause| Error::io("read", path, cause))?,
    };
    match serde_json::from_str::<Entry>(&text) {
        Ok(entry) if entry.format <= FORMAT => Ok(Some(entry)),
        _ => Err(Error::input(
            Code::BadArchive,
            format!("{} is damaged, or from a newer milner", path.display()),
            "upgrade milner, or move that file away; its archive has a copy, and can be restored by its path",
        )),
    }
}

pub(crate) fn file_names(folder: &Path) -> Result<Vec<String>> {
    let entries = match fs::read_dir(folder) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(|cause| Error::io("list", folder, cause))?,
    };
    let names = entries
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok());
    Ok(names.collect())
}

#[cfg(test)]
pub mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use milner_model::Timestamp;

    use super::*;
    use crate::name::tests::name;

    /// Each volume has a name, the day on which it was made, and a size.
    pub fn backup(day: u64, series: &str, volumes: &[(&str, u64, u64)]) -> Backup {
        let copies = volumes.iter().map(|(name, made, bytes)| VolumeCopy {
            name: name.to_string(),
            bytes: *bytes,
            snapshot: day.to_string(),
            owner: None,
            made: Some(Timestamp(
                UNIX_EPOCH + Duration::from_secs(made * 24 * 3600),
            )),
        });
        let has_volumes = !volumes.is_empty();
        Backup {
            name: name("lab", day * 24 * 3600, Some(series), true),
            archive: PathBuf::new(),
            entry: Some(Entry {
                format: FORMAT,
                reason: Reason::Manual,
                has_etcd: true,
                is_empty: false,
                place: has_volumes.then(|| Place::Own("own".into())),
                volumes: has_volumes.then(|| copies.collect()),
            }),
        }
    }
}
