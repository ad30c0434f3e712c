//! Pools: which folders are ours, whether their drives are there, and what each pool lacks.

use std::path::{Path, PathBuf};

use milner_core::{Action, Change, Document, Error, Resource, Result, names};

use crate::host::{Host, Pool, not_ours};
use crate::op::{Op, Planned};
use crate::record::{self, Class, File, FileState, PoolState, Record, RecordedFile, RecordedPool};

pub const CLASSES: [Class; 2] = [Class::Disposable, Class::Persistent];

const FORMER_PREFIX: &str = "talos-old-";

/// What a pool is called while a new one has its name.
pub(crate) fn former_name(path: &Path) -> String {
    format!("{FORMER_PREFIX}{}", names::digest(&path.to_string_lossy()))
}

/// The wanted folder of a class.
pub fn folder(doc: &Document, class: Class) -> PathBuf {
    match class {
        Class::Disposable => doc.images_dir(),
        Class::Persistent => doc.volumes_dir(),
    }
}

fn is_marked(host: &Host, folder: &Path, class: Class) -> Option<bool> {
    host.holds(folder, &record::marker(&host.cluster, class))
}

/// The stored record, corrected by what the host shows.
pub fn reconcile(host: &Host) -> Record {
    let mut record = host.stored_record.clone().unwrap_or_default();
    for pool in &host.pools {
        adopt(host, &mut record, pool);
    }
    // A move's source wins over its copy if a VM still names it, and so may have written to it, or if the copy is gone.
    let is_gone = |copy: &File| {
        is_marked(host, &copy.folder, copy.class) == Some(true) && host.holds(&copy.folder, &copy.name) == Some(false)
    };
    let moved: Vec<File> =
        record.files().filter(|(_, it)| it.state == FileState::Moved).map(|(file, _)| file).collect();
    for source in moved {
        let copy = record.ready(source.class, &source.name);
        let wins = host.user_of(&source).is_some() || copy.as_ref().is_none_or(is_gone);
        if wins && host.holds(&source.folder, &source.name) != Some(false) {
            copy.iter().for_each(|copy| record.set_state(copy, FileState::Pending));
            record.set_state(&source, FileState::Ready);
        }
    }
    let base_of = |disk: File| {
        let base = File::disposable(host.backing.get(&disk.path())?)?;
        (disk.node().is_some() && base.is_base()).then_some((disk.name, base.name))
    };
    let seen: Vec<_> = record.ready_files().filter_map(base_of).collect();
    record.bases.extend(seen);
    record
}

/// Takes in a pool that has this cluster's marker and that the record does not know yet.
fn adopt(host: &Host, record: &mut Record, pool: &Pool) {
    let class = CLASSES.into_iter().find(|class| is_marked(host, &pool.folder, *class) == Some(true));
    let (Some(class), Some(volumes)) = (class, &pool.volumes) else {
        return;
    };
    if let Some(known) = record.pools.get_mut(&pool.folder).filter(|known| known.state != PoolState::Opening) {
        known.name.clone_from(&pool.name);
        return;
    }
    let is_ours = |name: &&String| {
        let file = File { class, folder: pool.folder.clone(), name: (*name).clone() };
        file.is_named_for(&host.cluster) && (file.is_base() || record.ready(class, name).is_none())
    };
    // Nothing tells whether an unused image's upload had ended, and it is cheap to upload again.
    let entry = |name: &String| {
        let file = File { class, folder: pool.folder.clone(), name: name.clone() };
        let in_use = host.user_of(&file).is_some() || host.backing.values().any(|base| *base == file.path());
        let state = if file.resource() == Resource::Iso && !in_use { FileState::Pending } else { FileState::Ready };
        (name.clone(), RecordedFile { state, installed: None })
    };
    let files = volumes.keys().filter(is_ours).map(entry).collect();
    let mount = host.folders.get(&pool.folder).and_then(|folder| folder.mount.clone());
    let adopted = RecordedPool { class, name: pool.name.clone(), mount, state: PoolState::Marked, files };
    record.pools.insert(pool.folder.clone(), adopted);
}

/// Refuses a folder whose drive is not there. That is never the same as its disks being lost.
pub fn check_drive(host: &Host, folder: &Path) -> Result<()> {
    let recorded = host.record.pools.get(folder);
    let for_good = if recorded.is_some() { "; if it is gone for good, run `just forget-drive`" } else { "" };
    if let Some(mount) = host.folders.get(folder).and_then(|folder| folder.unmounted.as_ref()) {
        return Err(Error::failed(
            "drive-missing",
            format!("{} is not mounted, and {} belongs on it", mount.display(), folder.display()),
            format!("mount it with `sudo mount {}`{for_good}", names::shell_word(mount.display())),
        ));
    }
    match recorded {
        Some(pool) if pool.state == PoolState::Marked && is_marked(host, folder, pool.class) == Some(false) => {
            let drive = pool.mount.as_deref().unwrap_or(folder).display();
            Err(Error::failed(
                "drive-missing",
                format!(
                    "{} lacks its marker {}, so the drive is missing",
                    folder.display(),
                    record::marker(&host.cluster, pool.class)
                ),
                format!("mount the drive that held {drive}{for_good}"),
            ))
        }
        _ => Ok(()),
    }
}

/// Refuses a `data_root` that does not exist. libvirt would make it, on whatever disk is under the absent drive.
pub fn check_data_root(doc: &Document, host: &Host) -> Result<()> {
    if !host.lacks_data_root {
        return Ok(());
    }
    let root = doc.host.data_root.display();
    Err(Error::failed(
        "drive-missing",
        format!("host.data_root is {root}, which does not exist or is closed to you; its drive may be absent"),
        format!("mount the drive; if it is mounted, make the folder with `sudo mkdir -p {}`", names::shell_word(&root)),
    ))
}

/// Whether the pool that libvirt has at a folder is this cluster's.
pub fn is_ours(host: &Host, pool: &Pool) -> bool {
    host.record.pools.get(&pool.folder).is_some_and(|recorded| recorded.name == pool.name)
}

fn is_needed(doc: &Document, host: &Host, class: Class) -> bool {
    let wanted = folder(doc, class);
    let unread = host.record.pools.get(&wanted).is_none_or(|pool| pool.state == PoolState::Opening);
    class == Class::Disposable
        || doc.nodes.iter().any(|node| !node.volumes.is_empty())
        || host.record.ready_files().any(|file| file.class == class)
        || (unread && is_marked(host, &wanted, class) == Some(true))
}

/// Whether a recorded pool is to go once it is empty.
pub fn is_former(doc: &Document, host: &Host, path: &Path, class: Class) -> bool {
    path != folder(doc, class) || !is_needed(doc, host, class)
}

/// Whether a stopped or undefined pool may hold files, so that a plan cannot be sure of the disks.
pub fn hides_files(doc: &Document, host: &Host) -> bool {
    let recorded = host.record.pools.iter().filter(|(_, pool)| !pool.files.is_empty());
    let marked = CLASSES.map(|class| (folder(doc, class), class)).into_iter();
    let marked = marked.filter(|(path, class)| is_marked(host, path, *class) == Some(true)).map(|(path, _)| path);
    recorded.map(|(path, _)| path.clone()).chain(marked).any(|path| host.listing(&path).is_none())
}

pub fn diff(doc: &Document, host: &Host) -> Result<Vec<Planned>> {
    let needed = CLASSES.into_iter().filter(|class| is_needed(doc, host, *class));
    let wanted: Vec<(Class, PathBuf, &String)> = needed
        .map(|class| {
            (class, folder(doc, class), if class == Class::Disposable { &doc.host.pool } else { &doc.host.volume_pool })
        })
        .collect();
    for path in host.record.folders().chain(wanted.iter().map(|(_, path, _)| path.as_path())) {
        check_drive(host, path)?;
    }
    check_data_root(doc, host)?;

    let mut planned = Vec::new();
    if host.record != host.stored_record.clone().unwrap_or_default() {
        let change = Change::new(Action::Adopt, Resource::Record, names::record_network(&host.cluster));
        planned.push(Op::SaveRecord.makes(change.note("list the files that the host shows to be this cluster's")));
    }
    for (path, pool) in host.record.pools.iter().filter(|(path, _)| wanted.iter().all(|(_, it, _)| it != *path)) {
        let in_the_way = wanted.iter().any(|(_, _, name)| **name == pool.name);
        let name = if in_the_way { former_name(path) } else { pool.name.clone() };
        if in_the_way || !pool.files.is_empty() {
            check_free(host, path, &name)?;
            planned.extend(open(host, pool.class, path, &name));
        }
    }
    for (class, path, name) in &wanted {
        check_free(host, path, name)?;
        planned.extend(open(host, *class, path, name));
        let state = host.record.pools.get(path).map(|pool| pool.state);
        if host.listing(path).is_some() && state != Some(PoolState::Marked) {
            let change = Change::new(
                Action::Write,
                Resource::Marker,
                path.join(record::marker(&host.cluster, *class)).display(),
            );
            planned.push(Op::MarkPool { class: *class, folder: path.clone() }.makes(change));
        }
    }
    Ok(planned)
}

/// What a pool lacks before it runs under this name.
pub fn open(host: &Host, class: Class, path: &Path, name: &str) -> Vec<Planned> {
    let change = |action| Change::new(action, Resource::Pool, name);
    let changes = match host.pool_at(path) {
        None if is_marked(host, path, class) == Some(true) => {
            vec![Some(change(Action::Adopt).note(format!("{}, with the files in it", path.display())))]
        }
        None => vec![Some(change(Action::Create).note(path.display()))],
        Some(pool) => vec![
            (pool.name != name).then(|| {
                let why = if name.starts_with(FORMER_PREFIX) { ", until its files have moved" } else { "" };
                let rename = Change::new(Action::Update, Resource::Pool, &pool.name).field("name", &pool.name, name);
                rename.note(format!("{}{why}", path.display()))
            }),
            (!pool.persistent).then(|| change(Action::Update).field("persistent", false, true)),
            (!pool.autostart).then(|| change(Action::Update).field("autostart", false, true)),
            pool.volumes.is_none().then(|| change(Action::Start)),
        ],
    };
    let op = Op::OpenPool { class, folder: path.to_owned(), name: name.to_owned() };
    changes.into_iter().flatten().map(|change| op.clone().makes(change)).collect()
}

fn check_free(host: &Host, path: &Path, name: &str) -> Result<()> {
    let way_round =
        |same_name| if same_name { "set another host.pool or host.volume_pool" } else { "set another host.data_root" };
    for (other, record) in &host.neighbours {
        if let Some((theirs, pool)) = record.pools.iter().find(|(theirs, pool)| *theirs == path || pool.name == name) {
            return Err(not_ours(
                format!("the pool {} at {}", pool.name, theirs.display()),
                Some(other),
                way_round(theirs != path),
            ));
        }
    }
    let has_our_marker = |pool: &Pool| CLASSES.iter().any(|class| is_marked(host, &pool.folder, *class) == Some(true));
    let in_the_way = |pool: &&Pool| {
        (pool.name == name || pool.folder == path)
            && !is_ours(host, pool)
            && !(pool.folder == path && has_our_marker(pool))
    };
    if let Some(pool) = host.pools.iter().find(in_the_way) {
        let what = format!("the pool {} at {}", pool.name, pool.folder.display());
        return Err(not_ours(what, None, way_round(pool.folder != path)));
    }
    for (version, cluster) in
        host.listing(path).into_iter().flatten().filter_map(|(name, _)| record::parse_marker(name))
    {
        if cluster != host.cluster {
            return Err(not_ours(format!("the folder {}", path.display()), Some(cluster), way_round(false)));
        }
        if version > record::FORMAT {
            return Err(newer_format(path.display(), version));
        }
    }
    Ok(())
}

/// Says which files that are not milner's keep a pool's folder from being removed.
pub fn kept_folder(host: &Host, folder: &Path) -> Option<String> {
    let pool = host.record.pools.get(folder)?;
    let is_ours = |name: &&String| {
        pool.files.contains_key(*name)
            || host.record.adopted.contains_key(&folder.join(name))
            || **name == record::marker(&host.cluster, pool.class)
            || crate::safekeeping::is_kept(&host.cluster, name)
    };
    let others: Vec<&str> = host.listing(folder)?.keys().filter(|name| !is_ours(name)).map(String::as_str).collect();
    (!others.is_empty()).then(|| format!("keeps {} for what is not milner's: {}", folder.display(), others.join(", ")))
}

pub(crate) fn remove(folder: &Path, name: &str) -> Planned {
    let note = format!("and {}, if that is then empty", folder.display());
    Op::RemovePool(folder.to_owned()).makes(Change::new(Action::Delete, Resource::Pool, name).note(note))
}

pub fn newer_format(what: impl std::fmt::Display, version: u32) -> Error {
    let message =
        format!("{what} was written by a newer milner, in format {version}; this one reads {}", record::FORMAT);
    Error::failed("newer-format", message, "upgrade milner")
}
