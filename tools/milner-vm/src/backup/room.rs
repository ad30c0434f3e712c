//! Keeps a backup from filling a drive, or from writing where a drive has gone.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use milner_backup::{Backup, Repository};
use milner_libvirt::{Hosts, Libvirt, Space};
use milner_model::host::Domain;
use milner_model::record::File;
use milner_model::{Code, Error, HostStatus, Result, Scope, Size};
use milner_plan::roster;

/// The running VM that has this file.
pub fn open_in<'a>(host: &'a HostStatus, file: &File) -> Option<&'a Domain> {
    host.domains.iter().find(|vm| vm.has_open(&file.path()))
}

/// Refuses a backup that is certain to need more room than there is. What has been rewritten is not known yet.
pub fn check(
    scope: Scope,
    hosts: &Hosts,
    repository: &Repository,
    earlier: &[Backup],
) -> Result<()> {
    let mut growth = 0;
    for (here, host) in scope.each_host() {
        for file in roster::current_volumes(here, host) {
            let there = earlier
                .iter()
                .filter(|it| it.place() == Some(&repository.place));
            let last = there.rev().find_map(|it| it.copy_of(file.label()));
            growth += used(host, &file).saturating_sub(last.map_or(0, |copy| copy.bytes));
        }
    }
    let local = repository.folder();
    if let Some(folder) = local {
        check_has(folder, Space::here(folder), growth)?;
    }
    for (here, host) in scope.each_host() {
        let Some(Libvirt { system, .. }) = hosts.get(&here.host.name) else {
            continue;
        };
        for (folder, bytes) in scratch(here, host) {
            let is_shared = system.is_this_machine()
                && local.is_some_and(|local| device(local) == device(&folder));
            let needed = bytes + if is_shared { growth } else { 0 };
            check_has(&folder, system.space(&folder), needed)
                .map_err(|error| error.on_host(here.spec, &here.host.name))?;
        }
    }
    Ok(())
}

fn used(host: &HostStatus, file: &File) -> u64 {
    host.volume(file).unwrap_or_default().allocation.0
}

/// What each running node's copies take in each folder. A host copies one node at a time.
fn scratch(scope: Scope, host: &HostStatus) -> impl Iterator<Item = (PathBuf, u64)> {
    let mut scratch = BTreeMap::<_, u64>::new();
    for file in roster::current_volumes(scope, host) {
        if let Some(vm) = open_in(host, &file) {
            *scratch.entry((&vm.name, file.folder.clone())).or_default() += used(host, &file);
        }
    }
    scratch
        .into_iter()
        .map(|((_, folder), bytes)| (folder, bytes))
}

fn device(path: &Path) -> Option<u64> {
    path.ancestors()
        .find_map(|it| it.metadata().ok())
        .map(|it| it.dev())
}

fn check_has(folder: &Path, space: Option<Space>, needed: u64) -> Result<()> {
    match space.map(Space::spare) {
        Some(spare) if spare.0 < needed => Err(no_room(format!(
            "it needs {} under {}, which can spare {}",
            Size(needed).rounded(),
            folder.display(),
            spare.rounded()
        ))),
        _ => Ok(()),
    }
}

pub fn check_some_is_left(folder: &Path, space: Option<Space>) -> Result<()> {
    match space.map(Space::spare) {
        Some(Size(0)) => Err(no_room(format!(
            "the drive of {} is almost full",
            folder.display()
        ))),
        _ => Ok(()),
    }
}

fn no_room(why: String) -> Error {
    let hint = "free some space there, or put backup.dir on another drive; a running node's volumes need room for one \
                more copy beside them, and a stopped one's do not";
    Error::failed(Code::NoSpace, format!("no backup is made: {why}"), hint)
}

/// A repository on this host, while it is written to.
pub struct Room<'a>(Option<&'a Path>);

impl<'a> Room<'a> {
    pub fn of(repository: &'a Repository) -> Self {
        Self(repository.folder())
    }

    /// restic would make its folders anew under a drive that has gone.
    pub fn check(&self) -> Result<()> {
        let Some(folder) = self.0 else { return Ok(()) };
        if folder.join("config").exists() {
            return check_some_is_left(folder, Space::here(folder));
        }
        Err(Error::failed(
            Code::DriveMissing,
            format!(
                "no backup is made: the repository {} has vanished",
                folder.display()
            ),
            "mount its drive, and run `just backup` again",
        ))
    }
}
