//! User volumes: each is mounted once a disk matches its selector, and keeps its size until the next boot.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::{Node, State};
use crate::config::sections;
use crate::domain::{Domain, Drive, Running};
use crate::faults::Fault;
use crate::report::Volume;
use crate::{data_disk, disk};

sections! {
    struct UserVolume {
        name: String,
        volume_type: String,
        provisioning: Provisioning,
    }
    struct Provisioning {
        disk_selector: Selector,
        min_size: Value,
        max_size: Value,
        grow: bool,
    }
    struct Selector {
        r#match: String,
    }
}

/// A size in bytes, given as a number or with a unit. Percentages are not modelled.
fn bytes(size: &Value) -> Option<u64> {
    size.as_u64().or_else(|| {
        size.as_str()?
            .parse::<bytesize::ByteSize>()
            .ok()
            .map(|size| size.as_u64())
    })
}

/// Evaluates the little of CEL that is modelled: terms joined by `&&`.
fn selects(expression: &str, domain: &Domain, disk: &Drive, paths: &[String]) -> Result<bool> {
    let system = domain.system_disk() == Some(disk);
    let mut all = true;
    for term in expression.split("&&").map(str::trim) {
        let parts: Vec<&str> = term.split(['\'', '"']).map(str::trim).collect();
        all &= match parts[..] {
            ["system_disk"] => system,
            ["!system_disk"] => !system,
            ["", link, "in disk.symlinks"] => paths[1..].iter().any(|path| path == link),
            ["disk.dev_path ==", path, ""] => paths[0] == path,
            ["disk.transport ==", transport, ""] => disk.bus == transport,
            _ => bail!("the stand-in cannot evaluate {term:?}"),
        };
    }
    Ok(all)
}

fn set_up(node: &Node, volume: &UserVolume) -> Result<Volume> {
    ensure!(
        !node.has_fault(Fault::FailVolumes),
        "error formatting XFS: exit status 1"
    );
    // Read again, because a disk may have been plugged in since boot.
    let domain = Running::read(&node.domain.name)?.domain;
    let wanted = &volume.provisioning;
    let mut matched = None;
    for (disk, paths) in domain.disk_paths() {
        // EPHEMERAL leaves no room on the system disk.
        if selects(&wanted.disk_selector.r#match, &domain, disk, &paths)?
            && domain.system_disk() != Some(disk)
        {
            matched = matched.or(Some(disk));
        }
    }
    let disk = matched.context("no disks matched selector")?;
    let capacity = disk::size(disk)?;
    let room = capacity.min(bytes(&wanted.max_size).unwrap_or(u64::MAX));
    // A partition table takes some of the disk, so a minimum of the whole disk cannot be met.
    ensure!(
        bytes(&wanted.min_size).unwrap_or(0) < capacity,
        "no disks have enough space"
    );
    let fixed = !wanted.grow && volume.volume_type != "disk";
    let before = node
        .state()
        .disk
        .partitions
        .get(&volume.name)
        .copied()
        .filter(|_| fixed);
    Ok(Volume {
        serial: disk.serial.clone(),
        size: before.unwrap_or(room).min(capacity),
        folder: data_disk::folder(&domain, disk)?,
    })
}

/// Each configured volume, with why it could not be set up.
pub fn statuses(state: &State) -> Vec<(String, String)> {
    let configured = state
        .config
        .iter()
        .flat_map(|config| config.all::<UserVolume>("UserVolumeConfig"));
    configured
        .map(|it| (state.volume_errors.get(&it.name).cloned(), it.name))
        .map(|(error, name)| (name, error.unwrap_or_default()))
        .collect()
}

pub async fn run(node: &Node) {
    let spec = |state: &State| Some(state.config.as_ref()?.all::<UserVolume>("UserVolumeConfig"));
    let mount = async |wanted: Vec<UserVolume>| {
        let (mut mounted, mut errors) = (BTreeMap::new(), BTreeMap::new());
        let mut outcome = Ok(());
        for volume in wanted {
            let already = node.state().volumes.get(&volume.name).cloned();
            match already.map_or_else(|| set_up(node, &volume), Ok) {
                Ok(found) => drop(mounted.insert(volume.name, found)),
                Err(error) => {
                    errors.insert(volume.name.clone(), error.to_string());
                    outcome = Err(error.context(volume.name));
                }
            }
        }
        node.update(|state| {
            state.disk.partitions.extend(
                mounted
                    .iter()
                    .map(|(name, volume)| (name.clone(), volume.size)),
            );
            (state.volumes, state.volume_errors) = (mounted, errors);
        });
        outcome
    };
    node.keep("user volume", spec, mount).await;
}
