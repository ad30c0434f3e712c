//! Pools: which folders are ours, whether their drives are there, and what each pool lacks.

use std::path::{Path, PathBuf};

use milner_model::host::{HostStatus, Pool, not_ours};
use milner_model::record::{Class, PoolState, RecordedPool, newer_format};
use milner_model::{Action, Change, Code, Error, Resource, Result, Scope, names, record};

use crate::op::{Op, Planned, enable};
use crate::safekeeping;

const FORMER_PREFIX: &str = "talos-old-";

/// A pool that the config needs.
struct Wanted<'a> {
    class: Class,
    folder: PathBuf,
    name: &'a str,
}

pub fn diff(scope: Scope, host: &HostStatus) -> Result<Vec<Planned>> {
    let wanted = wanted(scope, host);
    for folder in host.record.folders() {
        host.check_drive(folder)?;
    }
    for pool in &wanted {
        host.check_drive(&pool.folder)?;
    }
    check_data_root(scope, host)?;

    let mut planned = Vec::new();
    if host.record != host.stored_record.clone().unwrap_or_default() {
        let change = Change::new(
            Action::Adopt,
            Resource::Record,
            names::record_network(&host.cluster),
        );
        let note = "list the files that the host shows to be this cluster's";
        planned.push(Op::SaveRecord.makes(change.note(note)));
    }
    // A former pool gives up its name if that is wanted, and runs until its files have moved.
    for (folder, pool) in &host.record.pools {
        if wanted.iter().any(|wanted| wanted.folder == *folder) {
            continue;
        }
        if wanted.iter().any(|wanted| wanted.name == pool.name) {
            planned.extend(open_if_free(
                host,
                pool.class,
                folder,
                &former_name(folder),
            )?);
        } else if !pool.files.is_empty() {
            planned.extend(open_if_free(host, pool.class, folder, &pool.name)?);
        }
    }
    for Wanted {
        class,
        folder,
        name,
    } in wanted
    {
        planned.extend(open_if_free(host, class, &folder, name)?);
        planned.extend(mark(host, class, folder));
    }
    Ok(planned)
}

fn wanted<'a>(scope: Scope<'a>, host: &HostStatus) -> Vec<Wanted<'a>> {
    let mut wanted = Vec::new();
    for (class, name) in [
        (Class::Disposable, &scope.host.pool),
        (Class::Persistent, &scope.host.volume_pool),
    ] {
        if is_needed(scope, host, class) {
            let folder = scope.folder(class);
            wanted.push(Wanted {
                class,
                folder,
                name,
            });
        }
    }
    wanted
}

fn is_needed(scope: Scope, host: &HostStatus, class: Class) -> bool {
    let folder = scope.folder(class);
    let recorded = host.record.pools.get(&folder);
    let is_unread = recorded.is_none_or(|pool| pool.state == PoolState::Opening);
    class == Class::Disposable
        || scope.nodes_here().any(|node| !node.volumes.is_empty())
        || host.record.ready_files().any(|file| file.class == class)
        || !host.record.awaited.is_empty()
        || (is_unread && host.has_marker(&folder, class))
}

/// What a pool is called while a new one has its name.
fn former_name(path: &Path) -> String {
    format!("{FORMER_PREFIX}{}", names::digest(&path.to_string_lossy()))
}

/// Refuses a `data_root` that does not exist. libvirt would make it, on whatever disk is under the absent drive.
pub fn check_data_root(scope: Scope, host: &HostStatus) -> Result<()> {
    if !host.lacks_data_root {
        return Ok(());
    }
    let root = scope.host.data_root.display();
    Err(Error::failed(
        Code::DriveMissing,
        format!(
            "host.data_root is {root}, which does not exist or is closed to you; its drive may be absent"
        ),
        format!(
            "mount the drive; if it is mounted, make the folder with `sudo mkdir -p {}`",
            names::shell_word(&root)
        ),
    ))
}

/// Whether the pool that libvirt has at a folder is this cluster's.
pub fn is_ours(host: &HostStatus, pool: &Pool) -> bool {
    host.record
        .pools
        .get(&pool.folder)
        .is_some_and(|recorded| recorded.name == pool.name)
}

/// Whether a stopped or undefined pool may hold files, so that a plan cannot be sure of the disks.
pub fn hides_files(scope: Scope, host: &HostStatus) -> bool {
    if scope.host.is_retired {
        return false;
    }
    for (folder, pool) in &host.record.pools {
        if !pool.files.is_empty() && host.listing(folder).is_none() {
            return true;
        }
    }
    for class in Class::ALL {
        let folder = scope.folder(class);
        if host.has_marker(&folder, class) && host.listing(&folder).is_none() {
            return true;
        }
    }
    false
}

fn open_if_free(
    host: &HostStatus,
    class: Class,
    folder: &Path,
    name: &str,
) -> Result<Vec<Planned>> {
    check_no_other_pool(host, folder, name)?;
    check_markers(host, folder)?;
    if let Some(pool) = host.pool_at(folder)
        && pool.name != name
    {
        check_no_stranger_names(host, &pool.name)?;
    }
    Ok(open(host, class, folder, name))
}

/// What a pool lacks before it runs under this name.
pub fn open(host: &HostStatus, class: Class, folder: &Path, name: &str) -> Vec<Planned> {
    let path = folder.display();
    let changes = match host.pool_at(folder) {
        Some(pool) => repairs(pool, name),
        None if host.has_marker(folder, class) => {
            vec![
                Change::new(Action::Adopt, Resource::Pool, name)
                    .note(format!("{path}, with the files in it")),
            ]
        }
        None => vec![Change::new(Action::Create, Resource::Pool, name).note(path)],
    };
    let op = Op::OpenPool {
        class,
        folder: folder.to_owned(),
        name: name.to_owned(),
    };
    op.makes_each(changes).collect()
}

fn repairs(pool: &Pool, name: &str) -> Vec<Change> {
    let mut changes = Vec::new();
    if pool.name != name {
        let mut note = pool.folder.display().to_string();
        if name.starts_with(FORMER_PREFIX) {
            note += ", until its files have moved";
        }
        let update = Change::new(Action::Update, Resource::Pool, &pool.name);
        changes.push(update.field("name", &pool.name, name).note(note));
    }
    if !pool.persistent {
        changes.push(enable(Resource::Pool, name, "persistent"));
    }
    if !pool.autostart {
        changes.push(enable(Resource::Pool, name, "autostart"));
    }
    if pool.volumes.is_none() {
        changes.push(Change::new(Action::Start, Resource::Pool, name));
    }
    changes
}

/// The marker that a running pool lacks.
fn mark(host: &HostStatus, class: Class, folder: PathBuf) -> Option<Planned> {
    let recorded = host.record.pools.get(&folder);
    if host.listing(&folder).is_none()
        || recorded.is_some_and(|pool| pool.state == PoolState::Marked)
    {
        return None;
    }
    let marker = folder.join(record::marker(&host.cluster, class));
    let change = Change::new(Action::Write, Resource::Marker, marker.display());
    Some(Op::MarkPool { class, folder }.makes(change))
}

/// Refuses a name or a folder that another cluster has recorded, or that someone else's pool has.
fn check_no_other_pool(host: &HostStatus, folder: &Path, name: &str) -> Result<()> {
    let refuse = |their_name: &str, their_folder: &Path, owner| {
        let what = format!("the pool {their_name} at {}", their_folder.display());
        let way_round = if their_folder == folder {
            "set another host.data_root"
        } else {
            "set another host.pool or host.volume_pool"
        };
        Err(not_ours(what, owner, way_round))
    };
    for (other, record) in &host.neighbours {
        for (theirs, pool) in &record.pools {
            if theirs == folder || pool.name == name {
                return refuse(&pool.name, theirs, Some(other));
            }
        }
    }
    for pool in &host.pools {
        let is_taken_in = pool.folder == folder && host.marked_class(folder).is_some();
        if (pool.name == name || pool.folder == folder) && !is_ours(host, pool) && !is_taken_in {
            return refuse(&pool.name, &pool.folder, None);
        }
    }
    Ok(())
}

/// A VM that finds its drives by a pool's name would lose them if that changed, or get another's.
fn check_no_stranger_names(host: &HostStatus, pool: &str) -> Result<()> {
    for domain in &host.domains {
        let names_it = domain.live_and_defined().any(|it| it.pools.contains(pool));
        if names_it && !host.owns(&domain.owner) {
            return Err(Error::failed(
                Code::NotOurs,
                format!(
                    "the pool {pool} cannot be renamed or moved: the VM {} finds a drive by that name",
                    domain.name
                ),
                "give that drive its file's path with `virsh edit`, and restart that VM",
            ));
        }
    }
    Ok(())
}

/// Refuses a folder that another cluster, or a newer milner, has marked.
fn check_markers(host: &HostStatus, folder: &Path) -> Result<()> {
    let path = folder.display();
    for name in host.names_in(folder) {
        let Some((version, cluster)) = record::parse_marker(name) else {
            continue;
        };
        if cluster != host.cluster {
            return Err(not_ours(
                format!("the folder {path}"),
                Some(cluster),
                "set another host.data_root",
            ));
        }
        if version > record::FORMAT {
            return Err(newer_format(path, version));
        }
    }
    Ok(())
}

/// Says which files that are not milner's keep a pool's folder from being removed.
pub fn kept_folder(host: &HostStatus, folder: &Path) -> Option<String> {
    let pool = host.record.pools.get(folder)?;
    let mut others = Vec::new();
    for name in host.names_in(folder) {
        let is_ours = pool.files.contains_key(name)
            || host.record.adopted.contains_key(&folder.join(name))
            || name == record::marker(&host.cluster, pool.class)
            || safekeeping::is_kept(&host.cluster, name);
        if !is_ours {
            others.push(name);
        }
    }
    if others.is_empty() {
        return None;
    }
    Some(format!(
        "keeps {} for what is not milner's: {}",
        folder.display(),
        others.join(", ")
    ))
}

/// Removes an emptied pool that the config has no use for, under the name that it has by then.
pub(crate) fn remove_if_unwanted(
    scope: Scope,
    host: &HostStatus,
    folder: &Path,
    pool: &RecordedPool,
) -> Option<Planned> {
    let has_moved = folder != scope.folder(pool.class);
    if has_moved && (pool.name == scope.host.pool || pool.name == scope.host.volume_pool) {
        Some(remove(folder, &former_name(folder)))
    } else if has_moved || !is_needed(scope, host, pool.class) {
        Some(remove(folder, &pool.name))
    } else {
        None
    }
}

pub(crate) fn remove(folder: &Path, name: &str) -> Planned {
    let note = format!("and {}, if that is then empty", folder.display());
    Op::RemovePool(folder.to_owned())
        .makes(Change::new(Action::Delete, Resource::Pool, name).note(note))
}
