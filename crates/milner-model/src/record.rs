//! The record: which pools and files belong to a cluster.
//!
//! It is written before each creation and after each deletion, so it says what is ours and never
//! what exists. Its JSON is a stored format: see `FORMAT`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::roster::Roster;
use crate::{Arch, Code, Error, Mac, Resource, Timestamp, names};

/// The version of all that milner stores in libvirt: the record, ownership metadata and markers.
pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// Where the secrets were when the record was last written.
    pub secrets_dir: Option<PathBuf>,
    /// By folder.
    pub pools: BTreeMap<PathBuf, RecordedPool>,
    /// Files that came with an adopted cluster, by path. They may be in any pool or none.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub adopted: BTreeMap<PathBuf, Adopted>,
    /// For each system disk that is an overlay, the base image that it needs in its own folder. Both are file names.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub bases: BTreeMap<String, String>,
    /// The UUID of each node that has a persistent volume. It outlives the VM.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub uuids: BTreeMap<String, String>,
    /// The file names of the volumes that a restore has yet to fill.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub awaited: BTreeSet<String>,
    /// When each volume was made, empty, by its file name. A backup tells from it that one has replaced another.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub made: BTreeMap<String, Timestamp>,
    /// The file names of the volumes that were last attached raw.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub raw: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Roster::is_empty")]
    pub roster: Roster,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Adopted {
    Iso,
    /// `sole` is false where the VM had other disks. It might then be a data disk, so it is never deleted.
    Disk {
        node: String,
        sole: bool,
    },
    /// It has been given up, and holds nothing of value.
    Pending,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecordedPool {
    pub class: Class,
    pub name: String,
    /// The mount point that the folder is on, unless that is `/`.
    pub mount: Option<PathBuf>,
    pub state: PoolState,
    pub files: BTreeMap<String, RecordedFile>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Class {
    /// The ISO, the base images and the system disks.
    Disposable,
    Persistent,
}

impl Class {
    pub const ALL: [Self; 2] = [Self::Disposable, Self::Persistent];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PoolState {
    /// Nobody has looked inside yet. A marker there means that its files are from an earlier install.
    Opening,
    /// Its marker is being made or deleted.
    Unmarked,
    /// It has a marker; if that is not seen, the drive is missing.
    Marked,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecordedFile {
    pub state: FileState,
    /// For a system disk.
    pub installed: Option<Installed>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FileState {
    /// Being made, copied or deleted. It holds nothing of value and is thrown away.
    Pending,
    /// The one good copy.
    Ready,
    /// The source of a move whose copy is good.
    Moved,
}

/// What a system disk was made for, and what its system cannot change on it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Installed {
    pub arch: Arch,
    pub ip: Ipv4Addr,
    /// Only for a disk that cloud-init sets up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seeded: Option<Seeded>,
}

/// The rest of what its first boot has fixed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seeded {
    pub mac: Mac,
    pub subnet: Ipv4Net,
    /// A disk of another time has another host key.
    pub at: Timestamp,
}

/// A file in one of the cluster's pools.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    pub class: Class,
    pub folder: PathBuf,
    pub name: String,
}

/// Its path.
impl fmt::Display for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path().display().fmt(f)
    }
}

impl File {
    pub fn new(class: Class, folder: &Path, name: &str) -> Self {
        Self {
            class,
            folder: folder.to_owned(),
            name: name.to_owned(),
        }
    }

    pub fn disposable(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?;
        Some(Self::new(Class::Disposable, path.parent()?, name))
    }

    pub fn path(&self) -> PathBuf {
        self.folder.join(&self.name)
    }

    pub fn resource(&self) -> Resource {
        match self.class {
            Class::Persistent => Resource::Volume,
            Class::Disposable if self.name.ends_with(".iso") || self.is_base() => Resource::Iso,
            Class::Disposable => Resource::Disk,
        }
    }

    /// Whether it is a disk image for system disks to be overlays on.
    pub fn is_base(&self) -> bool {
        self.is_cloud_image()
            || (self.name.starts_with(ISO_PREFIX) && self.name.ends_with(BASE_SUFFIX))
    }

    pub fn is_cloud_image(&self) -> bool {
        self.name.starts_with(CLOUD_IMAGE_PREFIX)
    }

    pub fn is_seed(&self) -> bool {
        self.name.ends_with(names::SEED_SUFFIX)
    }

    /// What people call it: a volume goes by `<node>-<volume>`.
    pub fn label(&self) -> &str {
        match self.class {
            Class::Persistent => self.name.trim_end_matches(".qcow2"),
            Class::Disposable => &self.name,
        }
    }

    /// The node whose system disk or seed this is.
    pub fn node(&self) -> Option<&str> {
        self.name
            .strip_suffix("-disk.qcow2")
            .or(self.name.strip_suffix(names::SEED_SUFFIX))
            .filter(|_| self.class == Class::Disposable)
    }

    pub fn in_folder(&self, folder: &Path) -> Self {
        Self::new(self.class, folder, &self.name)
    }

    /// A passing file beside a volume. It lacks a volume's ending, so it is never taken for one.
    pub fn beside(&self, ending: &str) -> Self {
        Self::new(
            self.class,
            &self.folder,
            &format!("{}{ending}", self.label()),
        )
    }

    /// Whether it has the name of a copy of an adopted disk that milner never deletes.
    pub fn is_spared_copy(&self) -> bool {
        self.name.ends_with(SPARED_SUFFIX)
    }

    /// Whether milner would have given a file of this cluster such a name.
    pub fn is_named_for(&self, cluster: &str) -> bool {
        let ours = |name: &str| names::short(cluster, name).is_some();
        match self.resource() {
            Resource::Volume => self.name.ends_with(".qcow2") && ours(&self.name),
            Resource::Disk => self
                .node()
                .is_some_and(|node| ours(node) && names::is_label(node)),
            _ => self.name.starts_with(ISO_PREFIX) || self.is_cloud_image(),
        }
    }
}

pub const ISO_PREFIX: &str = "milner-talos-";
/// No node has a dot in its name.
pub const CLOUD_IMAGE_PREFIX: &str = "milner.image.";
pub const BASE_SUFFIX: &str = ".raw";
pub const SPARED_SUFFIX: &str = ".adopted.img";

/// The marker's name holds all that it has to say, so it is made in one step and read by a listing.
pub fn marker(cluster: &str, class: Class) -> String {
    format!("milner.v{FORMAT}.{cluster}.{class}.marker")
}

/// The format version and the cluster that a marker of any version names.
pub fn parse_marker(name: &str) -> Option<(u32, &str)> {
    let mut parts = name
        .strip_prefix("milner.v")?
        .strip_suffix(".marker")?
        .split('.');
    Some((parts.next()?.parse().ok()?, parts.next()?))
}

impl Record {
    pub fn files(&self) -> impl Iterator<Item = (File, RecordedFile)> + '_ {
        self.pools.iter().flat_map(|(folder, pool)| {
            let entries = pool.files.iter();
            entries.map(|(name, entry)| (File::new(pool.class, folder, name), *entry))
        })
    }

    pub fn ready_files(&self) -> impl Iterator<Item = File> + '_ {
        self.files()
            .filter(|(_, entry)| entry.state == FileState::Ready)
            .map(|(file, _)| file)
    }

    /// The folders of the pools and of the adopted files.
    pub fn folders(&self) -> impl Iterator<Item = &Path> {
        self.pools
            .keys()
            .map(PathBuf::as_path)
            .chain(self.adopted.keys().filter_map(|path| path.parent()))
    }

    pub fn adopted_files(&self) -> impl Iterator<Item = (File, &Adopted)> {
        self.adopted
            .iter()
            .filter_map(|(path, kind)| Some((File::disposable(path)?, kind)))
    }

    pub fn is_adopted(&self, file: &File) -> bool {
        self.adopted.contains_key(&file.path())
    }

    /// A system disk with the name and the place that milner would have given it is no different from
    /// milner's own.
    pub fn adopt(&mut self, file: &File, kind: &Adopted) {
        let has_our_name = matches!(kind, Adopted::Disk { node, .. } if file.node() == Some(node));
        let pool = self.pools.get(&file.folder);
        if has_our_name && pool.is_some_and(|pool| pool.class == Class::Disposable) {
            self.set_state(file, FileState::Ready);
        } else {
            self.adopted.insert(file.path(), kind.clone());
        }
    }

    /// Each adopted system disk, with its node.
    pub fn adopted_disks(&self) -> impl Iterator<Item = (File, &str)> {
        self.adopted_files().filter_map(|(file, kind)| match kind {
            Adopted::Disk { node, .. } => Some((file, node.as_str())),
            _ => None,
        })
    }

    /// Every copy of a node's system disk, in any state.
    pub fn system_disks(&self, node: &str) -> Vec<File> {
        let mut disks = Vec::new();
        for (file, _) in self.files() {
            if file.node() == Some(node) {
                disks.push(file);
            }
        }
        for (file, owner) in self.adopted_disks() {
            if owner == node {
                disks.push(file);
            }
        }
        disks
    }

    /// Whether a node's removal leaves this disk behind.
    pub fn spares(&self, file: &File) -> bool {
        matches!(
            self.adopted.get(&file.path()),
            Some(Adopted::Disk { sole: false, .. })
        )
    }

    /// Marks a system disk as holding nothing of value.
    pub fn give_up(&mut self, file: &File) {
        if self.spares(file) {
            self.remove(file);
        } else if let Some(kind) = self.adopted.get_mut(&file.path()) {
            *kind = Adopted::Pending;
        } else {
            self.set_state(file, FileState::Pending);
        }
    }

    /// Where the good copy of a file is. An adopted system disk answers to the name that milner would give it.
    pub fn ready(&self, class: Class, name: &str) -> Option<File> {
        for file in self.ready_files() {
            if file.class == class && file.name == name {
                return Some(file);
            }
        }
        for (file, node) in self.adopted_disks() {
            if class == Class::Disposable && names::system_disk(node) == name {
                return Some(file);
            }
        }
        None
    }

    pub fn entry(&self, file: &File) -> Option<RecordedFile> {
        self.pools.get(&file.folder)?.files.get(&file.name).copied()
    }

    pub fn insert(&mut self, file: &File, entry: RecordedFile) {
        if let Some(pool) = self.pools.get_mut(&file.folder) {
            pool.files.insert(file.name.clone(), entry);
        }
    }

    pub fn set_state(&mut self, file: &File, state: FileState) {
        let installed = self.entry(file).and_then(|entry| entry.installed);
        self.insert(file, RecordedFile { state, installed });
    }

    /// Marks a new disk as good, and as an overlay on `base` if there is one.
    pub fn set_made(&mut self, disk: &File, base: Option<&File>) {
        self.set_state(disk, FileState::Ready);
        match base {
            Some(base) => self.bases.insert(disk.name.clone(), base.name.clone()),
            None => self.bases.remove(&disk.name),
        };
    }

    pub fn remove(&mut self, file: &File) {
        self.adopted.remove(&file.path());
        if let Some(pool) = self.pools.get_mut(&file.folder) {
            pool.files.remove(&file.name);
        }
        self.forget_unused_bases();
    }

    pub fn remove_pool(&mut self, folder: &Path) {
        self.pools.remove(folder);
        self.adopted.retain(|path, _| path.parent() != Some(folder));
        self.forget_unused_bases();
    }

    fn forget_unused_bases(&mut self) {
        self.bases.retain(|disk, _| {
            self.pools
                .values()
                .any(|pool| pool.files.contains_key(disk))
        });
    }

    /// The base image that this copy of a system disk is an overlay on.
    pub fn base_of(&self, disk: &File) -> Option<File> {
        self.entry(disk)?;
        let name = self.bases.get(&disk.name)?;
        Some(File::new(disk.class, &disk.folder, name))
    }
}

pub fn newer_format(what: impl fmt::Display, version: u32) -> Error {
    let message = format!(
        "{what} was written by a newer milner, in format {version}; this one reads {FORMAT}"
    );
    Error::failed(Code::NewerFormat, message, "upgrade milner")
}
