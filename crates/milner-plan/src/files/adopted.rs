//! What a move of `data_root` does with the drives of an adopted VM.
//!
//! Its system disk moves to the name that milner gives one, and is like any other from then on. Of a VM
//! with several disks any may hold data, so those are copied and the originals stay. milner's ISO replaces its own.

use std::path::{Path, PathBuf};

use milner_model::host::{Domain, Hardware};
use milner_model::record::{Class, File, RecordedPool, SPARED_SUFFIX};
use milner_model::{Code, Error, HostStatus, Node, Result, Scope, names};

use super::disks::relocate;
use super::images;
use crate::op::Planned;

/// Under the default `data_root`, and no part of a move.
const LIBVIRTS_OWN: &str = "/var/lib/libvirt/qemu";

/// The pools of earlier `data_root`s. One stays recorded until all that is to move has moved.
fn former_pools<'a>(
    scope: Scope<'a>,
    host: &'a HostStatus,
) -> impl Iterator<Item = (&'a PathBuf, &'a RecordedPool)> {
    host.record.pools.iter().filter(move |(folder, pool)| {
        pool.class == Class::Disposable && **folder != scope.images_dir()
    })
}

/// Whether `data_root` is moving, and this file is not in the new folder.
pub fn is_left_behind(scope: Scope, host: &HostStatus, path: &Path) -> bool {
    former_pools(scope, host).next().is_some() && path.parent() != Some(&scope.images_dir())
}

/// Whether a file is under an earlier `data_root`, or elsewhere on a drive that the cluster leaves.
fn is_on_former_drive(scope: Scope, host: &HostStatus, path: &Path) -> bool {
    for (folder, pool) in former_pools(scope, host) {
        let place = match &pool.mount {
            Some(mount) if !scope.host.data_root.starts_with(mount) => mount,
            _ => folder.ancestors().nth(2).unwrap_or(folder),
        };
        if path.starts_with(place) {
            return true;
        }
    }
    false
}

pub fn is_talos_iso(path: &Path) -> bool {
    let name = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    ["talos", "metal-", "nocloud-"]
        .iter()
        .any(|word| name.contains(word))
}

/// Whether this is a Talos ISO that does not come along in a move.
pub fn is_dropped(scope: Scope, host: &HostStatus, iso: &Path) -> bool {
    is_talos_iso(iso) && is_left_behind(scope, host, iso)
}

/// Takes out the ISOs that are dropped or gone, since libvirt starts no VM without them. milner's
/// goes in the place of the first, for a node that is reset.
pub fn change_isos(scope: Scope, host: &HostStatus, node: &Node, hardware: &mut Hardware) {
    let mut ours = images::iso_of(scope, host, node).map(|iso| iso.path());
    ours.take_if(|iso| hardware.uses(iso) && !host.dangling.contains(iso));
    let mut isos = Vec::new();
    for iso in hardware
        .iso
        .take()
        .into_iter()
        .chain(hardware.other_files.drain(..))
    {
        if is_dropped(scope, host, &iso) || host.dangling.contains(&iso) {
            isos.extend(ours.take());
        } else {
            isos.push(iso);
        }
    }
    let mut isos = isos.into_iter();
    hardware.iso = isos.next();
    hardware.other_files.extend(isos);
}

/// Refuses a move after which the VM would still need a file on the old drive.
fn check_nothing_stays(scope: Scope, host: &HostStatus, node: &Node) -> Result<()> {
    let domain = host.own_domain(&node.name).filter(|vm| vm.is_adopted());
    let Some(hardware) = domain.and_then(|domain| domain.defined.as_ref()) else {
        return Ok(());
    };
    let mut files = Vec::from_iter(hardware.iso.iter().chain(&hardware.other_files));
    files.retain(|iso| !is_talos_iso(iso) && !host.dangling.contains(*iso));
    files.extend(
        hardware
            .firmware
            .iter()
            .filter(|file| !file.starts_with(LIBVIRTS_OWN)),
    );
    for file in files {
        if is_on_former_drive(scope, host, file) && is_left_behind(scope, host, file) {
            let edit = scope.host.virsh(format!("edit {}", node.name));
            return Err(Error::failed(
                Code::NotOurs,
                format!(
                    "{} needs {}, which milner does not move to the new data_root",
                    node.name,
                    file.display()
                ),
                format!(
                    "shut the VM down, copy that file off the old drive, and name the copy with {edit}"
                ),
            ));
        }
    }
    Ok(())
}

/// Each disk that came with this node and has yet to move, with where it goes.
pub fn moves(scope: Scope, host: &HostStatus, node: &Node) -> Vec<(File, File)> {
    let at_home = |name: &str| File::new(Class::Disposable, &scope.images_dir(), name);
    let spared_copy = |number: usize| at_home(&format!("{}.{number}{SPARED_SUFFIX}", node.name));
    let domain = host.own_domain(&node.name).filter(|vm| vm.is_adopted());
    let defined = domain.and_then(|domain| domain.defined.as_ref());

    let mut moves = Vec::new();
    let name = names::system_disk(&node.name);
    if let Some(system) = host.find(Class::Disposable, &name)
        && host.record.is_adopted(&system)
    {
        if host.record.spares(&system) {
            moves.push((system, spared_copy(1)));
        } else {
            moves.push((system, at_home(&name)));
        }
    }
    let disks = defined.iter().flat_map(|hardware| &hardware.disks);
    for (disk, number) in disks.zip(1..).skip(1) {
        if !disk.is_volume()
            && is_on_former_drive(scope, host, &disk.path)
            && let Some(file) = File::disposable(&disk.path)
        {
            moves.push((file, spared_copy(number)));
        }
    }
    moves.retain(|(from, _)| is_left_behind(scope, host, &from.path()));
    moves
}

pub fn diff(scope: Scope, host: &HostStatus, node: &Node) -> Result<Vec<Planned>> {
    check_nothing_stays(scope, host, node)?;
    let mut planned = Vec::new();
    for (from, to) in moves(scope, host, node) {
        check_can_copy(scope, host, node, &from)?;
        let note = if to.is_spared_copy() {
            format!("as {}; the original stays, and is yours to delete", to.name)
        } else {
            format!("as {}", to.name)
        };
        let (op, change) = relocate(host, from, to)?;
        planned.push(op.on(&node.name, change.note(note)));
    }
    Ok(planned)
}

/// A disk is copied byte for byte, through a pool.
pub fn check_can_copy(scope: Scope, host: &HostStatus, node: &Node, disk: &File) -> Result<()> {
    let refuse = |why: String, hint: String| {
        let message = format!("{disk} cannot move to the new data_root: {why}");
        Err(Error::failed(Code::NotOurs, message, hint))
    };
    if host.listing(&disk.folder).is_none() && !host.record.pools.contains_key(&disk.folder) {
        let command = match host.pool_at(&disk.folder) {
            Some(pool) => format!("pool-start {}", names::shell_word(&pool.name)),
            None => format!(
                "pool-create-as old-disks-{} dir --target {}",
                names::digest(&disk.folder.to_string_lossy()),
                names::shell_word(disk.folder.display())
            ),
        };
        let hint = format!("start one with {}", scope.host.virsh(command));
        return refuse("it is in no running pool".into(), hint);
    }
    if host.own_domain(&node.name).is_some_and(Domain::is_adopted)
        && let Some(base) = host.backing.get(&disk.path())
    {
        let path = names::shell_word(disk);
        let pull = scope
            .host
            .virsh(format!("blockpull {} {path} --wait", node.name));
        return refuse(
            format!("it is an overlay on {}", base.display()),
            format!("make it whole with {pull} while the VM runs"),
        );
    }
    Ok(())
}
