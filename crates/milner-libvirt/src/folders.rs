//! What a host's file system shows of the pools' folders, with or without a pool.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use milner_files::mounts::{Mounts, mount_table};
use milner_model::host::{FileSystem, Folder};
use milner_model::record::{self, Class, Record};
use milner_model::{HostStatus, Node, Result, Scope};

use crate::system::{System, presences, quoted, read_presences, read_spaces, spaces};

/// Fills in the folders, and what is missing of the data root and of the VMs' files.
pub(crate) fn observe(
    system: &System,
    scope: Scope,
    host: &mut HostStatus,
    folders: &BTreeSet<PathBuf>,
) -> Result<()> {
    let record = host.stored_record.clone().unwrap_or_default();
    let names = names_that_matter(scope, host, &record);
    let root = &scope.host.data_root;
    let hardware = host
        .own_domains()
        .flat_map(|domain| domain.live_and_defined());
    let of_vms = BTreeSet::from_iter(hardware.flat_map(|it| it.files().cloned()));
    let mut paths = Vec::from_iter(of_vms.iter().chain([root]).cloned());
    for folder in folders {
        paths.extend(names.iter().map(|name| folder.join(name)));
    }

    // The paths are visited first, which mounts the drives that are mounted on first use.
    let [present, space, fstab, mounted] = system.shell.ask_all([
        &presences(&paths),
        &spaces(folders),
        "[[ ! -e /etc/fstab ]] || cat /etc/fstab",
        "cat /proc/self/mounts",
    ])?;
    let present = BTreeMap::from_iter(paths.into_iter().zip(read_presences(&present.text)));
    let exists = |path: &Path| present.get(path).copied().flatten();
    let fstab = system.required(fstab, "/etc/fstab")?;
    let mounted = system.required(mounted, "the mounts")?;
    let points = mount_table(&fstab).map(|(point, ..)| point);
    let real_paths = real_paths(system, points.chain(folders.iter().cloned()).collect())?;
    let pools = host
        .neighbours
        .values()
        .chain([&record])
        .flat_map(|it| it.pools.values());
    let mounts = Mounts::of_a_host(
        &fstab,
        &mounted,
        real_paths,
        pools.filter_map(|it| it.mount.clone()),
    );

    for (path, space) in folders.iter().zip(read_spaces(&space.text)) {
        let file_system = mounts
            .holding(path)
            .zip(space)
            .map(|((point, kind), space)| FileSystem {
                mount: point.to_owned(),
                kind: kind.to_owned(),
                size: space.size,
            });
        let folder = Folder {
            mount: mounts.drive_of(path),
            unmounted: mounts.missing_under(path),
            file_system,
            free: space.map(|space| space.free),
            seen: existing(&names, |name| exists(&path.join(name))),
        };
        host.folders.insert(path.clone(), folder);
    }
    // Where this user cannot look, only a pool that is there shows that libvirt will make no folder.
    let has_a_pool = record.pools.keys().any(|folder| folder.starts_with(root));
    host.lacks_data_root = !exists(root).unwrap_or(has_a_pool);
    host.dangling = of_vms
        .into_iter()
        .filter(|path| exists(path) == Some(false))
        .collect();
    Ok(())
}

/// The files that are recorded or wanted.
fn names_that_matter(scope: Scope, host: &HostStatus, record: &Record) -> BTreeSet<String> {
    let mut names = BTreeSet::from([host.iso.clone()]);
    names.extend(record.files().map(|(file, _)| file.name));
    names.extend(record.adopted_files().map(|(file, _)| file.name));
    names.extend(scope.nodes_here().flat_map(Node::disk_files));
    names.extend(Class::ALL.map(|class| record::marker(&host.cluster, class)));
    names
}

/// A link into an unmounted drive dangles, and is followed too.
fn real_paths(system: &System, paths: Vec<PathBuf>) -> Result<BTreeMap<PathBuf, PathBuf>> {
    let answer = system
        .shell
        .ask(&format!("realpath -m -- / {}", quoted(&paths)))?;
    let real = system.required(answer, "the links")?;
    Ok(paths
        .into_iter()
        .zip(real.lines().skip(1).map(PathBuf::from))
        .collect())
}

/// `None` if there is no telling of any one.
fn existing(
    names: &BTreeSet<String>,
    exists: impl Fn(&str) -> Option<bool>,
) -> Option<BTreeSet<String>> {
    let mut existing = BTreeSet::new();
    for name in names {
        if exists(name)? {
            existing.insert(name.clone());
        }
    }
    Some(existing)
}
