//! The refusals that keep a plan from overwriting a file, taking one from under a VM, or filling a drive.

use milner_model::host::not_ours;
use milner_model::record::{Class, File};
use milner_model::{Code, Error, HostStatus, Result, Scope, Size};

use crate::op::{Op, Planned};

/// Whether a file exists, and the record does not list it.
pub fn is_unrecorded(host: &HostStatus, file: &File) -> bool {
    host.record.entry(file).is_none() && host.has_file(file) == Some(true)
}

/// Nothing that the record does not list is ever overwritten.
pub fn check_unused(host: &HostStatus, file: &File) -> Result<()> {
    if !is_unrecorded(host, file) {
        return Ok(());
    }
    if host.has_marker(&file.folder, file.class) {
        if let Some(own) = host.record.ready(file.class, &file.name) {
            return Err(Error::failed(
                Code::NotOurs,
                format!("{file} is left alone: it is {own} by another path, or a copy of it"),
                "set host.data_root back, or to a folder that holds none of this cluster's files",
            ));
        }
        // It is taken in when its pool opens.
        if host.listing(&file.folder).is_none() {
            return Ok(());
        }
    }
    Err(not_ours(
        format!("the file {file}"),
        None,
        "move it away, or set another host.data_root",
    ))
}

pub fn check_no_stranger_uses(host: &HostStatus, file: &File) -> Result<()> {
    let Some(domain) = host.stranger_using(file) else {
        return Ok(());
    };
    Err(not_ours(
        format!("the VM {}, which uses {file},", domain.name),
        domain.owner.as_deref(),
        "detach the file from that VM",
    ))
}

/// Refuses moves that would fill the target.
pub fn check_space(scope: Scope, host: &HostStatus, planned: &[Planned]) -> Result<()> {
    let free_in = |class| host.folders.get(&scope.folder(class))?.free;
    let Some(free) = Class::ALL.into_iter().filter_map(free_in).min() else {
        return Ok(());
    };
    let mut needed = 0;
    for planned in planned {
        if let Op::MoveFile { from, .. } | Op::CopyImage { from, .. } = &planned.op {
            needed += host.volume(from).unwrap_or_default().allocation.0;
        }
    }
    // Unfinished copies are thrown away first.
    let mut freed = 0;
    for file in host.leftovers() {
        if file.folder == scope.folder(file.class) {
            freed += host.volume(&file).unwrap_or_default().allocation.0;
        }
    }
    if free.0.saturating_add(freed) >= needed {
        return Ok(());
    }
    Err(Error::failed(
        Code::NoSpace,
        format!(
            "the move needs {} under {}, which has {} free",
            Size(needed).rounded(),
            scope.host.data_root.display(),
            free.rounded()
        ),
        "free some space there, or set another host.data_root",
    ))
}
