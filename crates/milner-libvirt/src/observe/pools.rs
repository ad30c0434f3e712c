//! Reads the host's pools, and the files in those that may hold the cluster's.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use milner_model::host::{Domain, Hardware, Pool, Volume};
use milner_model::record::{self, Class};
use milner_model::{HostStatus, Result, Size};
use virt::connect::Connect;
use virt::storage_pool::StoragePool;

use crate::errors::{Explain, Virt, optional};
use crate::xml::storage;

/// Looks into the pools at `folders` and those with a disk of an adopted VM, or into `all`. Any other
/// that has both this cluster's marker and a disk of one of its VMs is added to `folders`. A marker
/// alone may be in someone's backup.
pub(super) fn observe(
    connection: &Connect,
    host: &mut HostStatus,
    folders: &mut BTreeSet<PathBuf>,
    all: bool,
) -> Result<()> {
    let mut handles = Vec::new();
    let mut pools = Vec::new();
    for handle in connection.list_all_storage_pools(0).to("list the pools")? {
        if let Some((mut pool, xml)) = optional(dump(&handle)).to("read a pool")? {
            pool.folder = storage::pool_folder(&xml)?;
            handles.push(handle);
            pools.push(pool);
        }
    }
    for domain in &mut host.domains {
        resolve_volumes(domain, &pools);
    }
    for (handle, mut pool) in handles.iter().zip(pools) {
        let holds_own_disk = users(host, &pool.folder).next().is_some();
        let holds_adopted_disk = users(host, &pool.folder).any(|user| user.adopted);
        if holds_own_disk && is_marked(handle, &host.cluster) {
            folders.insert(pool.folder.clone());
        }
        if all || holds_adopted_disk || folders.contains(&pool.folder) {
            let listing = optional(volumes(handle)).to(format!("list the pool {}", pool.name))?;
            pool.volumes = listing.flatten();
            read_backing(handle, &pool, host)?;
        }
        host.pools.push(pool);
    }
    Ok(())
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
    if handle.is_active()? {
        let _ = handle.refresh(0);
    }
    if !handle.is_active()? {
        return Ok(None);
    }
    let mut listing = BTreeMap::new();
    for volume in handle.list_all_volumes(0)? {
        if let Some(info) = optional(volume.info())? {
            let sizes = Volume {
                capacity: Size(info.capacity),
                allocation: Size(info.allocation),
            };
            listing.insert(volume.name()?, sizes);
        }
    }
    Ok(Some(listing))
}

/// Notes the file that each overlay in a pool is on.
fn read_backing(handle: &StoragePool, pool: &Pool, host: &mut HostStatus) -> Result<()> {
    for (file, _) in pool.volumes.iter().flatten() {
        // An adopted disk may have any name.
        let path = pool.folder.join(file);
        let is_in_use = host
            .own_domains()
            .any(|vm| vm.is_adopted() && vm.uses(&path));
        if !file.ends_with(".qcow2") && !is_in_use {
            continue;
        }
        let xml = handle
            .lookup_storage_vol_by_name(file)
            .and_then(|volume| volume.xml_desc(0));
        if let Some(xml) = optional(xml).to(format!("read {file} in the pool {}", pool.name))?
            && let Some(base) = storage::backing(&xml)?
        {
            host.backing.insert(path, pool.folder.join(base));
        }
    }
    Ok(())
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
