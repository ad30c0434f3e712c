//! Reads the host's pools, and the files in those that may hold the cluster's.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use milner_model::host::{Domain, Hardware, Pool, Volume};
use milner_model::record::{self, Class};
use milner_model::{HostStatus, Result, Size};
use milner_shell::in_parallel;
use virt::connect::Connect;
use virt::storage_pool::StoragePool;
use virt::storage_vol::StorageVol;

use crate::errors::{Explain, Virt, optional};
use crate::xml::storage;

/// Looks into the pools at `folders` and those with a disk of an adopted VM, or into `all`. Any other
/// that has both this cluster's marker and a disk of one of its VMs is added to `folders`. A marker
/// alone may be in someone's backup.
pub(super) fn observe(
    listed: Vec<(StoragePool, Pool)>,
    host: &mut HostStatus,
    folders: &mut BTreeSet<PathBuf>,
    all: bool,
) -> Result<()> {
    let (handles, pools): (Vec<_>, Vec<_>) = listed.into_iter().unzip();
    for domain in &mut host.domains {
        resolve_volumes(domain, &pools);
    }
    let seen = &*host;
    let looks = in_parallel(
        handles.iter().zip(pools),
        |(handle, mut pool)| -> Result<_> {
            let is_ours = folders.contains(&pool.folder)
                || (users(seen, &pool.folder).next().is_some() && is_marked(handle, &seen.cluster));
            let mut backing = Vec::new();
            if all || is_ours || users(seen, &pool.folder).any(|user| user.adopted) {
                let listing =
                    optional(volumes(handle)).to(format!("list the pool {}", pool.name))?;
                pool.volumes = listing.flatten();
                backing = read_backing(handle, &pool, seen)?;
            }
            Ok((pool, is_ours, backing))
        },
    );
    for look in looks {
        let (pool, is_ours, backing) = look?;
        folders.extend(is_ours.then(|| pool.folder.clone()));
        host.backing.extend(backing);
        host.pools.push(pool);
    }
    Ok(())
}

/// Each pool, without its volumes.
pub(super) fn list(connection: &Connect) -> Result<Vec<(StoragePool, Pool)>> {
    let handles = connection.list_all_storage_pools(0).to("list the pools")?;
    let dumps = in_parallel(&handles, dump);
    let mut pools = Vec::new();
    for (handle, dump) in handles.into_iter().zip(dumps) {
        if let Some((mut pool, xml)) = optional(dump).to("read a pool")? {
            pool.folder = storage::pool_folder(&xml)?;
            pools.push((handle, pool));
        }
    }
    Ok(pools)
}

/// A pool without its folder and its volumes, and its XML.
fn dump(handle: &StoragePool) -> Virt<(Pool, String)> {
    let pool = Pool {
        name: handle.name()?,
        persistent: handle.is_persistent()?,
        autostart: handle.autostart()?,
        folder: PathBuf::new(),
        volumes: None,
    };
    Ok((pool, handle.xml_desc(0)?))
}

/// The cluster's VMs that have a disk in this folder.
fn users<'a>(host: &'a HostStatus, folder: &'a Path) -> impl Iterator<Item = &'a Hardware> {
    let has_disk_there = move |hardware: &&Hardware| {
        let mut disks = hardware.disks.iter();
        disks.any(|disk| disk.path.parent() == Some(folder))
    };
    host.own_domains()
        .filter_map(Domain::hardware)
        .filter(has_disk_there)
}

fn is_marked(handle: &StoragePool, cluster: &str) -> bool {
    Class::ALL.into_iter().any(|class| {
        let marker = record::marker(cluster, class);
        handle.lookup_storage_vol_by_name(&marker).is_ok()
    })
}

/// `None` if the pool is stopped.
fn volumes(handle: &StoragePool) -> Virt<Option<BTreeMap<String, Volume>>> {
    // The list is a cache. A refresh is refused while a volume is being made, and the cache is then
    // current; one that fails because the folder is gone stops the pool.
    if handle.refresh(0).is_err() && !handle.is_active()? {
        return Ok(None);
    }
    let mut listing = BTreeMap::new();
    let volumes = handle.list_all_volumes(0)?;
    for (volume, info) in volumes.iter().zip(in_parallel(&volumes, StorageVol::info)) {
        if let Some(info) = optional(info)? {
            let sizes = Volume {
                capacity: Size(info.capacity),
                allocation: Size(info.allocation),
            };
            listing.insert(volume.name()?, sizes);
        }
    }
    Ok(Some(listing))
}

/// Each overlay in a pool, with the file that it is on.
fn read_backing(
    handle: &StoragePool,
    pool: &Pool,
    host: &HostStatus,
) -> Result<Vec<(PathBuf, PathBuf)>> {
    // An adopted disk may have any name.
    let may_be_an_overlay = |file: &&String| {
        let mut vms = host.own_domains();
        file.ends_with(".qcow2")
            || vms.any(|vm| vm.is_adopted() && vm.uses(&pool.folder.join(file)))
    };
    let files = Vec::from_iter(
        pool.volumes
            .iter()
            .flat_map(BTreeMap::keys)
            .filter(may_be_an_overlay),
    );
    let read = |file: &&String| handle.lookup_storage_vol_by_name(file)?.xml_desc(0);
    let mut overlays = Vec::new();
    for (file, xml) in files.iter().zip(in_parallel(&files, read)) {
        if let Some(xml) = optional(xml).to(format!("read {file} in the pool {}", pool.name))?
            && let Some(base) = storage::backing(&xml)?
        {
            overlays.push((pool.folder.join(file), pool.folder.join(base)));
        }
    }
    Ok(overlays)
}

/// Turns each drive that is given as `pool/volume` into its path.
fn resolve_volumes(domain: &mut Domain, pools: &[Pool]) {
    // A running VM goes on naming a pool that has been renamed since. Its definition has the path.
    let defined = Vec::from_iter(domain.defined.iter().flat_map(Hardware::files).cloned());
    if let Some(live) = &mut domain.live {
        for path in drives(live).filter(|path| path.is_relative()) {
            let mut same_name = defined
                .iter()
                .filter(|it| it.file_name() == path.file_name());
            if let (Some(only), None) = (same_name.next(), same_name.next()) {
                path.clone_from(only);
            }
        }
    }
    for hardware in domain.live.iter_mut().chain(&mut domain.defined) {
        for path in drives(hardware) {
            for pool in pools {
                if let Ok(volume) = path.strip_prefix(&pool.name) {
                    *path = pool.folder.join(volume);
                    break;
                }
            }
        }
    }
}

fn drives(hardware: &mut Hardware) -> impl Iterator<Item = &mut PathBuf> {
    let disks = hardware.disks.iter_mut().map(|disk| &mut disk.path);
    disks
        .chain(&mut hardware.iso)
        .chain(&mut hardware.other_files)
}
