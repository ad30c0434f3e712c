//! What the pools' markers say: whether a drive is there, and which files the record has missed.

use std::collections::BTreeMap;
use std::path::Path;

use super::{HostStatus, Pool};
use crate::record::{
    self, Adopted, Class, File, FileState, PoolState, Record, RecordedFile, RecordedPool,
};
use crate::{Code, Error, Resource, Result, names};

impl HostStatus {
    /// `None` if there is no telling until the pool runs.
    pub fn is_marked(&self, folder: &Path, class: Class) -> Option<bool> {
        self.holds(folder, &record::marker(&self.cluster, class))
    }

    /// Whether its marker has been seen.
    pub fn has_marker(&self, folder: &Path, class: Class) -> bool {
        self.is_marked(folder, class) == Some(true)
    }

    /// The class of the marker that has been seen in a folder.
    pub fn marked_class(&self, folder: &Path) -> Option<Class> {
        Class::ALL
            .into_iter()
            .find(|class| self.has_marker(folder, *class))
    }

    /// Refuses a folder whose drive is not there. That is never the same as its disks being lost.
    pub fn check_drive(&self, folder: &Path) -> Result<()> {
        let path = folder.display();
        let recorded = self.record.pools.get(folder);
        let for_good = match recorded {
            Some(_) => "; if it is gone for good, run `just forget-drive`",
            None => "",
        };
        if let Some(seen) = self.folders.get(folder)
            && let Some(mount) = &seen.unmounted
        {
            let mount = mount.display();
            return Err(Error::failed(
                Code::DriveMissing,
                format!("{mount} is not mounted, and {path} belongs on it"),
                format!(
                    "mount it with `sudo mount {}`{for_good}",
                    names::shell_word(&mount)
                ),
            ));
        }
        if let Some(pool) = recorded
            && pool.state == PoolState::Marked
            && self.is_marked(folder, pool.class) == Some(false)
        {
            let marker = record::marker(&self.cluster, pool.class);
            let drive = pool.mount.as_deref().unwrap_or(folder).display();
            return Err(Error::failed(
                Code::DriveMissing,
                format!("{path} lacks its marker {marker}, so the drive is missing"),
                format!("mount the drive that held {drive}{for_good}"),
            ));
        }
        Ok(())
    }

    /// The stored record, corrected by what the host shows.
    pub fn reconciled(&self) -> Record {
        let mut record = self.stored_record.clone().unwrap_or_default();
        for pool in &self.pools {
            self.take_in(&mut record, pool);
        }
        for (file, entry) in Vec::from_iter(record.files()) {
            if entry.state == FileState::Moved {
                self.undo_move_if_needed(&mut record, &file);
            }
        }
        self.settle_adopted_moves(&mut record);
        self.settle_spared_copies(&mut record);
        for disk in Vec::from_iter(record.ready_files()) {
            if let Some(backing) = self.backing.get(&disk.path())
                && let Some(base) = File::disposable(backing)
                && disk.node().is_some()
                && base.is_base()
            {
                record.bases.insert(disk.name, base.name);
            }
        }
        record
    }

    /// A move's source wins over its copy if a VM still names it, and so may have written to it, or if the copy is gone.
    fn source_wins(&self, source: &File, copy: Option<&File>) -> bool {
        let is_gone = |copy: &File| {
            self.has_marker(&copy.folder, copy.class) && self.has_file(copy) == Some(false)
        };
        (self.user_of(source).is_some() || copy.is_none_or(is_gone))
            && self.has_file(source) != Some(false)
    }

    fn undo_move_if_needed(&self, record: &mut Record, source: &File) {
        let copy = record.ready(source.class, &source.name);
        if self.source_wins(source, copy.as_ref()) {
            if let Some(copy) = copy {
                record.set_state(&copy, FileState::Pending);
            }
            record.set_state(source, FileState::Ready);
        }
    }

    /// An adopted system disk is the source of a move once its node has a good one of milner's elsewhere.
    fn settle_adopted_moves(&self, record: &mut Record) {
        for (source, node) in record.clone().adopted_disks() {
            let copy = record.ready(Class::Disposable, &names::system_disk(node));
            let Some(copy) = copy.filter(|copy| copy.folder != source.folder) else {
                continue;
            };
            if record.is_adopted(&copy) {
                continue;
            }
            if self.source_wins(&source, Some(&copy)) {
                record.set_state(&copy, FileState::Pending);
            } else if self.has_file(&copy) == Some(true) {
                record.give_up(&source);
            }
        }
    }

    /// The copy of a disk that milner never deletes takes that disk's place once its VM names it.
    fn settle_spared_copies(&self, record: &mut Record) {
        for domain in self.own_domains() {
            let disks = domain.defined.iter().flat_map(|hardware| &hardware.disks);
            for disk in disks {
                let Some(copy) = File::disposable(&disk.path) else {
                    continue;
                };
                if !copy.is_spared_copy() || record.entry(&copy).is_none() {
                    continue;
                }
                record.remove(&copy);
                if disk.serial == names::SYSTEM_SERIAL {
                    let node = domain.name.clone();
                    let kind = Adopted::Disk { node, sole: false };
                    record.adopted.retain(|_, original| *original != kind);
                    record.adopt(&copy, &kind);
                }
            }
        }
    }

    /// Takes in a pool that has this cluster's marker and that the record does not know yet.
    fn take_in(&self, record: &mut Record, pool: &Pool) {
        let (Some(class), Some(volumes)) = (self.marked_class(&pool.folder), &pool.volumes) else {
            return;
        };
        if let Some(known) = record.pools.get_mut(&pool.folder)
            && known.state != PoolState::Opening
        {
            known.name.clone_from(&pool.name);
            return;
        }
        let mut files = BTreeMap::new();
        for name in volumes.keys() {
            let file = File::new(class, &pool.folder, name);
            if file.is_named_for(&self.cluster)
                && (file.is_base() || record.ready(class, name).is_none())
            {
                let state = self.state_of_found(&file);
                files.insert(
                    file.name,
                    RecordedFile {
                        state,
                        installed: None,
                    },
                );
            }
        }
        let folder = self.folders.get(&pool.folder);
        let found = RecordedPool {
            class,
            name: pool.name.clone(),
            mount: folder.and_then(|folder| folder.mount.clone()),
            state: PoolState::Marked,
            files,
        };
        record.pools.insert(pool.folder.clone(), found);
    }

    /// Nothing tells whether an unused image's upload had ended, and it is cheap to upload again.
    fn state_of_found(&self, file: &File) -> FileState {
        let is_in_use =
            self.user_of(file).is_some() || self.backing.values().any(|base| *base == file.path());
        if file.resource() == Resource::Iso && !is_in_use {
            FileState::Pending
        } else {
            FileState::Ready
        }
    }
}
