//! Each node's system disk and persistent volumes: which are made, grown or moved.

use milner_model::record::{Class, File};
use milner_model::{
    Action, Change, Code, Error, HostStatus, Impact, Node, Result, Scope, Size, names,
};

use super::guards::{check_no_stranger_uses, check_unused, is_unrecorded};
use super::{adopted, images};
use crate::op::{Op, Planned};

pub const SEED_SIZE: Size = Size::mib(2);

/// One disk of a node.
pub struct Wanted {
    /// In its wanted folder.
    pub file: File,
    pub size: Size,
    pub serial: String,
}

/// A node's system disk, then its volumes, and last any seed.
pub fn of_node(scope: Scope, node: &Node) -> Vec<Wanted> {
    let mut disks = vec![Wanted {
        file: File::new(
            Class::Disposable,
            &scope.images_dir(),
            &names::system_disk(&node.name),
        ),
        size: node.disk,
        serial: names::SYSTEM_SERIAL.to_owned(),
    }];
    for (volume, size) in &node.volumes {
        disks.push(Wanted {
            file: File::new(
                Class::Persistent,
                &scope.volumes_dir(),
                &names::volume_file(&node.name, volume),
            ),
            size: *size,
            serial: node.serial_of(volume),
        });
    }
    if node.cloud_init().is_some() {
        disks.push(Wanted {
            file: File::new(
                Class::Disposable,
                &scope.images_dir(),
                &names::seed(&node.name),
            ),
            size: SEED_SIZE,
            serial: names::SEED_SERIAL.to_owned(),
        });
    }
    disks
}

/// The node that the config gives this file to.
pub fn wanted_by<'a>(scope: Scope<'a>, file: &File) -> Option<&'a Node> {
    for node in scope.nodes_here() {
        for wanted in of_node(scope, node) {
            if wanted.file.class == file.class && wanted.file.name == file.name {
                return Some(node);
            }
        }
    }
    None
}

pub fn diff(scope: Scope, host: &HostStatus, node: &Node) -> Result<Vec<Planned>> {
    let mut planned = Vec::new();
    for Wanted { file, size, .. } in of_node(scope, node) {
        if let Some(found) = host.find(file.class, &file.name) {
            planned.extend(grow(host, node, &found, &file, size)?);
            if found != file && !host.record.is_adopted(&found) {
                adopted::check_can_copy(scope, host, node, &found)?;
                let (op, change) = relocate(host, found, file)?;
                planned.push(op.on(&node.name, change));
            }
        } else {
            planned.extend(create(scope, host, node, file, size)?);
        }
    }
    planned.extend(adopted::diff(scope, host, node)?);
    Ok(planned)
}

fn create(
    scope: Scope,
    host: &HostStatus,
    node: &Node,
    file: File,
    size: Size,
) -> Result<Option<Planned>> {
    check_unused(host, &file)?;
    let create = Change::new(Action::Create, file.resource(), file.label());
    let change = match host.record.ready(file.class, &file.name) {
        _ if file.is_seed() => create.note("the seed for cloud-init"),
        _ if host.record.awaited.contains(&file.name) => create.impact(Impact::Destroy).note(format!(
            "an empty one, although its restore was cut short; `just restore-volume {}` finishes that",
            file.label()
        )),
        Some(gone) => create
            .impact(Impact::Destroy)
            .note(format!("{gone} is gone; an empty one takes its place")),
        // It is taken in when its pool opens.
        None if is_unrecorded(host, &file) => return Ok(None),
        None => create.note(size),
    };
    if file.class == Class::Disposable {
        images::check_fits(scope, host, node)?;
    }
    Ok(Some(Op::CreateFile(file, size).on(&node.name, change)))
}

/// The change goes by the `wanted` name, which an adopted disk does not have.
fn grow(
    host: &HostStatus,
    node: &Node,
    found: &File,
    wanted: &File,
    size: Size,
) -> Result<Option<Planned>> {
    let capacity = match host.volume(found) {
        Some(volume) if volume.size() != size => volume.size(),
        _ => return Ok(None),
    };
    if capacity > size {
        return Err(cannot_shrink(node, found, capacity, size));
    }
    let mut change =
        Change::new(Action::Grow, wanted.resource(), wanted.label()).field("size", capacity, size);
    // Talos grows a partition only when it boots.
    if host.running(&node.name).is_some() {
        change.impact = Impact::Restart;
    }
    Ok(Some(
        Op::GrowFile(found.clone(), size).on(&node.name, change),
    ))
}

pub fn relocate(host: &HostStatus, from: File, to: File) -> Result<(Op, Change)> {
    check_unused(host, &to)?;
    check_no_stranger_uses(host, &from)?;
    let change = Change::new(Action::Move, from.resource(), from.label())
        .field("folder", from.folder.display(), to.folder.display())
        .impact(Impact::Restart);
    Ok((Op::MoveFile { from, to }, change))
}

fn cannot_shrink(node: &Node, file: &File, capacity: Size, size: Size) -> Error {
    let start_over = match file.class {
        Class::Disposable => format!("`just rebuild {}` makes a new, empty one", node.name),
        Class::Persistent => "copy its data to a new, smaller volume".to_owned(),
    };
    Error::input(
        Code::CannotShrink,
        format!(
            "the {} {} is {capacity} and cannot shrink to {size}",
            file.resource(),
            file.label()
        ),
        format!("set it to {capacity} or more; or {start_over}"),
    )
}
