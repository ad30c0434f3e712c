//! What is done last: volumes that no node has are moved, and unused images and pools go.

use milner_model::host::Domain;
use milner_model::record::{Adopted, Class, File};
use milner_model::{Action, Change, HostStatus, Resource, Result, Scope, names};

use super::disks::{relocate, wanted_by};
use super::{adopted, images};
use crate::op::{Op, Planned};
use crate::{pools, teardown};

/// `is_free` says whether the VMs will have let go of a file by then.
pub fn tidy(
    scope: Scope,
    host: &HostStatus,
    is_free: impl Fn(&File) -> bool,
) -> Result<Vec<Planned>> {
    if scope.host.is_retired {
        let is_empty = host.node_names().is_empty();
        return Ok(if is_empty {
            teardown::storage(host)
        } else {
            Vec::new()
        });
    }
    let mut planned = Vec::new();
    let mut folders_in_use = Vec::new();
    for file in host.record.ready_files() {
        let home = file.in_folder(&scope.folder(file.class));
        let is_unwanted = wanted_by(scope, &file).is_none();
        match file.resource() {
            Resource::Iso if is_free(&file) && !images::is_needed(scope, host, &file, &is_free) => {
                planned.push(discard(file, Some("no VM uses it")));
            }
            Resource::Volume if is_unwanted && host.find(file.class, &file.name).is_none() => {
                planned.push(discard(file, Some("the file is already gone")));
            }
            Resource::Volume if is_unwanted && file != home && is_free(&file) => {
                let (op, change) = relocate(host, file, home)?;
                planned.push(op.makes(change));
            }
            _ if is_unwanted || !is_free(&file) => folders_in_use.push(file.folder),
            _ => {}
        }
    }

    let mut leaving = Vec::new();
    for node in scope.nodes_here() {
        let moves = adopted::moves(scope, host, node);
        leaving.extend(moves.into_iter().map(|(from, _)| from));
    }
    // Only a former pool tells the next plan that these are to move.
    if !leaving.iter().all(&is_free) {
        folders_in_use.extend(host.record.pools.keys().cloned());
    }
    let has_adopted_vms = host.own_domains().any(Domain::is_adopted);
    for (file, kind) in host.record.adopted_files() {
        match kind {
            Adopted::Iso if !has_adopted_vms && host.user_of(&file).is_none() => {
                planned.push(discard(file, Some("no adopted VM is left")));
            }
            Adopted::Iso if is_ejected(scope, host, &file, &is_free) => {
                planned.push(discard(file, Some("no VM needs it after the move")));
            }
            _ if leaving.contains(&file) => {}
            _ => folders_in_use.push(file.folder),
        }
    }

    for (folder, pool) in &host.record.pools {
        if !folders_in_use.contains(folder) {
            planned.extend(pools::remove_if_unwanted(scope, host, folder, pool));
        }
    }
    Ok(planned)
}

/// In a move, an adopted VM lets go of its ISO when it lets go of its system disk.
fn is_ejected(
    scope: Scope,
    host: &HostStatus,
    iso: &File,
    is_free: impl Fn(&File) -> bool,
) -> bool {
    for domain in host
        .domains
        .iter()
        .filter(|domain| domain.uses(&iso.path()))
    {
        let disk = host.find(Class::Disposable, &names::system_disk(&domain.name));
        if !domain.is_adopted() || !disk.as_ref().is_some_and(&is_free) {
            return false;
        }
    }
    let is_unused =
        host.user_of(iso).is_none() && adopted::is_left_behind(scope, host, &iso.path());
    is_unused || adopted::is_dropped(scope, host, &iso.path())
}

pub fn discard(file: File, why: Option<&str>) -> Planned {
    let mut change = Change::new(Action::Delete, file.resource(), &file);
    change.note = why.map(str::to_owned);
    Op::Discard(file).makes(change)
}
