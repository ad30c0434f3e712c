//! What this machine's file system shows of the pools' folders, with or without a pool.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use milner_files::mounts::{Mounts, real_path};
use milner_model::host::{FileSystem, Folder};
use milner_model::record::{self, Class, Record};
use milner_model::{HostStatus, Node, Result, Scope, Size, Spec};
use rustix::fs::{StatVfs, statvfs};

/// Fills in the folders, and what is missing of the data root and of the VMs' files.
pub(crate) fn observe(
    scope: Scope,
    host: &mut HostStatus,
    folders: &BTreeSet<PathBuf>,
) -> Result<()> {
    let record = host.stored_record.clone().unwrap_or_default();
    let mut recorded_mounts = Vec::new();
    for record in host.neighbours.values().chain([&record]) {
        for pool in record.pools.values() {
            recorded_mounts.extend(pool.mount.clone());
        }
    }
    let mounts = Mounts::read(folders, recorded_mounts)?;
    let names = names_that_matter(scope.spec, host, &record);
    for path in folders {
        host.folders
            .insert(path.clone(), folder(&mounts, path, &names));
    }

    // Where this user cannot look, only a pool that is there shows that libvirt will make no folder.
    let root = &scope.host.data_root;
    let has_a_pool = record.pools.keys().any(|folder| folder.starts_with(root));
    host.lacks_data_root = !root.try_exists().unwrap_or(has_a_pool);
    host.dangling = dangling_files(host);
    Ok(())
}

/// The files that are recorded or wanted.
fn names_that_matter(spec: &Spec, host: &HostStatus, record: &Record) -> BTreeSet<String> {
    let mut names = BTreeSet::from([host.iso.clone()]);
    names.extend(record.files().map(|(file, _)| file.name));
    names.extend(record.adopted_files().map(|(file, _)| file.name));
    names.extend(spec.nodes.iter().flat_map(Node::disk_files));
    names.extend(Class::ALL.map(|class| record::marker(&host.cluster, class)));
    names
}

fn dangling_files(host: &HostStatus) -> BTreeSet<PathBuf> {
    let mut dangling = BTreeSet::new();
    for domain in host.own_domains() {
        for hardware in domain.live.iter().chain(&domain.defined) {
            for path in hardware.files() {
                if let Ok(false) = path.try_exists() {
                    dangling.insert(path.clone());
                }
            }
        }
    }
    dangling
}

fn folder(mounts: &Mounts, path: &Path, names: &BTreeSet<String>) -> Folder {
    let real = real_path(path);
    Folder {
        mount: mounts.drive_of(path),
        unmounted: mounts.missing_under(path),
        file_system: file_system(mounts, &real),
        free: free_space(&real),
        seen: existing(path, names),
    }
}

/// A pool's folder is closed to listing, but names can be looked for one by one.
fn existing(folder: &Path, names: &BTreeSet<String>) -> Option<BTreeSet<String>> {
    let mut existing = BTreeSet::new();
    for name in names {
        match folder.join(name).symlink_metadata() {
            Ok(_) => existing.insert(name.clone()),
            Err(cause) if cause.kind() == ErrorKind::NotFound => continue,
            Err(_) => return None,
        };
    }
    Some(existing)
}

fn file_system(mounts: &Mounts, folder: &Path) -> Option<FileSystem> {
    let (point, kind) = mounts.holding(folder)?;
    let space = statistics(folder)?;
    Some(FileSystem {
        mount: point.to_owned(),
        kind: kind.to_owned(),
        size: Size(space.f_blocks.saturating_mul(space.f_frsize)),
    })
}

/// The free space on the file system that a folder is on, or would be made on.
pub fn free_space(folder: &Path) -> Option<Size> {
    let space = statistics(folder)?;
    Some(Size(space.f_bavail.saturating_mul(space.f_frsize)))
}

/// How much of that a backup may take: it leaves 1 GiB, or a twentieth of a small file system.
pub fn spare_space(folder: &Path) -> Option<Size> {
    let space = statistics(folder)?;
    let reserve = Size::gib(1)
        .0
        .min(space.f_blocks.saturating_mul(space.f_frsize) / 20);
    Some(Size(free_space(folder)?.0.saturating_sub(reserve)))
}

fn statistics(folder: &Path) -> Option<StatVfs> {
    folder.ancestors().find_map(|folder| statvfs(folder).ok())
}
