//! What is kept beside the disks, so that `data_root` and the config are all that a reinstalled host needs.
//!
//! That is a copy of the secrets, beside the control planes' disks, which hold the same keys. And it is the UUID of
//! each node that has a volume, beside that volume: Talos makes the key of `nodeID` encryption from it.
//!
//! As with a marker, the name of such a file says what it is, and the record does not list it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use milner_model::record::{Class, FORMAT, File};
use milner_model::{Action, Change, HostStatus, Resource, Role, Scope, Size, names};

use crate::nodes;

const SECRETS: &str = ".secrets.yaml";
const UUID: &str = ".uuid";

/// The length that these files are made with. A copy of the secrets that still has it was never filled.
pub const UNFILLED: Size = Size(1);

fn prefix(cluster: &str) -> String {
    format!("milner.v{FORMAT}.{cluster}.")
}

/// What stands between the cluster's name and this ending.
fn middle<'a>(cluster: &str, name: &'a str, ending: &str) -> Option<&'a str> {
    name.strip_prefix(&prefix(cluster))?.strip_suffix(ending)
}

pub fn is_kept(cluster: &str, name: &str) -> bool {
    middle(cluster, name, SECRETS)
        .or(middle(cluster, name, UUID))
        .is_some()
}

/// The files in the cluster's running pools whose names have this ending.
fn listed(host: &HostStatus, ending: &str) -> Vec<File> {
    let mut files = Vec::new();
    for (folder, pool) in &host.record.pools {
        for name in host.names_in(folder) {
            if middle(&host.cluster, name, ending).is_some() {
                files.push(File::new(pool.class, folder, name));
            }
        }
    }
    files
}

/// The copies of any secrets, filled or not.
pub fn copies(host: &HostStatus) -> Vec<File> {
    listed(host, SECRETS)
}

pub fn is_whole(host: &HostStatus, copy: &File) -> bool {
    host.volume(copy)
        .is_some_and(|volume| volume.capacity > UNFILLED)
}

/// The copy that lost secrets come back from.
pub fn whole_copy(host: &HostStatus) -> Option<File> {
    copies(host).into_iter().find(|copy| is_whole(host, copy))
}

pub fn recovery(scope: Scope, copy: &File) -> Change {
    Change::new(
        Action::Restore,
        Resource::Secrets,
        nodes::secrets_file(scope.spec),
    )
    .note(format!("from the copy in {}", copy.folder.display()))
}

/// The name of a copy. Secrets that are encrypted have another digest than the same ones in the clear.
pub fn copy_name(host: &HostStatus, secrets_digest: &str) -> String {
    format!("{}{secrets_digest}{SECRETS}", prefix(&host.cluster))
}

/// The filled copies that hold other secrets, or these in another form.
pub fn other_copies(host: &HostStatus, secrets_digest: &str) -> Vec<File> {
    let name = copy_name(host, secrets_digest);
    let mut others = copies(host);
    others.retain(|copy| copy.name != name && is_whole(host, copy));
    others
}

/// The copy that these secrets lack, if the pool for it is running.
pub fn missing_copy(scope: Scope, host: &HostStatus, secrets_digest: &str) -> Option<File> {
    let name = copy_name(host, secrets_digest);
    let copy = File::new(Class::Disposable, &scope.images_dir(), &name);
    let is_open =
        host.record.pools.contains_key(&copy.folder) && host.listing(&copy.folder).is_some();
    // A host with only workers has none of these keys otherwise.
    let has_the_keys = scope
        .nodes_here()
        .any(|node| node.role == Role::ControlPlane);
    (has_the_keys && is_open && !is_whole(host, &copy)).then_some(copy)
}

/// The folders that hold a volume of this node.
fn volume_folders(host: &HostStatus, node: &str) -> BTreeSet<PathBuf> {
    let mut folders = BTreeSet::new();
    for (file, _) in host.record.files() {
        if file.class == Class::Persistent && names::short(node, &file.name).is_some() {
            folders.insert(file.folder);
        }
    }
    folders
}

/// The UUID of each node that has a volume: that of its VM, else the recorded one, else the one noted in a pool.
pub fn uuids(host: &HostStatus) -> BTreeMap<String, String> {
    let mut uuids = BTreeMap::new();
    for note in listed(host, UUID) {
        if let Some(middle) = middle(&host.cluster, &note.name, UUID)
            && let Some((node, uuid)) = middle.split_once('.')
        {
            uuids.insert(node.to_owned(), uuid.to_owned());
        }
    }
    uuids.extend(host.record.uuids.clone());
    for domain in host.own_domains() {
        uuids.insert(domain.name.clone(), domain.uuid.clone());
    }
    uuids.retain(|node, _| !volume_folders(host, node).is_empty());
    uuids
}

/// The files of the volumes that are attached raw, or were when their VM went.
pub fn raw_volumes(host: &HostStatus) -> BTreeSet<String> {
    let defined = host.own_domains().filter_map(|vm| vm.defined.as_ref());
    let disks = Vec::from_iter(defined.flat_map(|it| &it.disks));
    let mut raw = BTreeSet::new();
    for (file, _) in host.record.files() {
        let disk = disks.iter().find(|disk| disk.path == file.path());
        if disk.map_or(host.record.raw.contains(&file.name), |it| it.is_raw()) {
            raw.insert(file.name);
        }
    }
    raw
}

/// The notes of UUIDs that the running pools lack, and those that they should not have.
pub fn note_changes(host: &HostStatus) -> (Vec<File>, Vec<File>) {
    let mut wanted = Vec::new();
    for (node, uuid) in uuids(host) {
        let name = format!("{}{node}.{uuid}{UUID}", prefix(&host.cluster));
        for folder in volume_folders(host, &node) {
            if host.listing(&folder).is_some() {
                wanted.push(File::new(Class::Persistent, &folder, &name));
            }
        }
    }
    let (kept, stale): (Vec<_>, _) = listed(host, UUID)
        .into_iter()
        .partition(|note| wanted.contains(note));
    wanted.retain(|note| !kept.contains(note));
    (wanted, stale)
}

/// Whether `milner-vm safekeep` has anything to add, or a copy to delete.
pub fn is_due(scope: Scope, host: &HostStatus, secrets_digest: &str) -> bool {
    missing_copy(scope, host, secrets_digest).is_some()
        || !other_copies(host, secrets_digest).is_empty()
        || !note_changes(host).0.is_empty()
}
