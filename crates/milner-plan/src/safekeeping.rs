//! What is kept beside the disks, so that `data_root` and the config are all that a reinstalled host needs.
//!
//! That is a copy of the secrets, beside the control planes' disks, which hold the same keys. And it is the UUID of
//! each node that has a volume, beside that volume: Talos makes the key of `nodeID` encryption from it.
//!
//! As with a marker, the name of such a file says what it is, and the record does not list it.

use std::collections::BTreeMap;
use std::path::Path;

use milner_core::{Action, Change, Document, Resource, Size, names};

use crate::Host;
use crate::record::{Class, FORMAT, File};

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
    middle(cluster, name, SECRETS).or(middle(cluster, name, UUID)).is_some()
}

/// The files in the cluster's running pools whose names have this ending.
fn listed(host: &Host, ending: &str) -> Vec<File> {
    let mut files = Vec::new();
    for (folder, pool) in &host.record.pools {
        let names = host.listing(folder).into_iter().flat_map(BTreeMap::keys);
        for name in names.filter(|name| middle(&host.cluster, name, ending).is_some()) {
            files.push(File { class: pool.class, folder: folder.clone(), name: name.clone() });
        }
    }
    files
}

/// The copies of any secrets, filled or not.
pub fn copies(host: &Host) -> Vec<File> {
    listed(host, SECRETS)
}

pub fn is_whole(host: &Host, copy: &File) -> bool {
    host.volume(copy).is_some_and(|volume| volume.capacity > UNFILLED)
}

/// The copy that lost secrets come back from.
pub fn whole_copy(host: &Host) -> Option<File> {
    copies(host).into_iter().find(|copy| is_whole(host, copy))
}

pub fn recovery(doc: &Document, copy: &File) -> Change {
    let file = doc.cluster.secrets_dir.join("secrets.yaml");
    Change::new(Action::Restore, Resource::Secrets, file.display())
        .note(format!("from the copy in {}", copy.folder.display()))
}

/// The copy that these secrets lack, if the pool for it is running.
pub fn missing_copy(doc: &Document, host: &Host, secrets_yaml: &str) -> Option<File> {
    let name = format!("{}{}{SECRETS}", prefix(&host.cluster), names::digest(secrets_yaml));
    let copy = File { class: Class::Disposable, folder: doc.images_dir(), name };
    let is_open = host.record.pools.contains_key(&copy.folder) && host.listing(&copy.folder).is_some();
    (is_open && !is_whole(host, &copy)).then_some(copy)
}

fn has_a_volume(host: &Host, node: &str, is_place: impl Fn(&Path) -> bool) -> bool {
    let mut volumes = host.record.files().map(|(file, _)| file).filter(|file| file.class == Class::Persistent);
    volumes.any(|file| is_place(&file.folder) && names::short(node, &file.name).is_some())
}

/// The UUID of each node that has a volume: that of its VM, else the recorded one, else the one noted in a pool.
pub fn uuids(host: &Host) -> BTreeMap<String, String> {
    let mut uuids = BTreeMap::new();
    for note in listed(host, UUID) {
        let parts = middle(&host.cluster, &note.name, UUID).and_then(|middle| middle.split_once('.'));
        uuids.extend(parts.map(|(node, uuid)| (node.to_owned(), uuid.to_owned())));
    }
    uuids.extend(host.record.uuids.clone());
    uuids.extend(host.own_domains().map(|domain| (domain.name.clone(), domain.uuid.clone())));
    uuids.retain(|node, _| has_a_volume(host, node, |_| true));
    uuids
}

/// The notes of UUIDs that the running pools lack, and those that they should not have.
pub fn note_changes(host: &Host) -> (Vec<File>, Vec<File>) {
    let mut wanted = Vec::new();
    for (node, uuid) in uuids(host) {
        let name = format!("{}{node}.{uuid}{UUID}", prefix(&host.cluster));
        let running = host.record.pools.keys().filter(|folder| host.listing(folder).is_some());
        for folder in running.filter(|folder| has_a_volume(host, &node, |place| place == *folder)) {
            wanted.push(File { class: Class::Persistent, folder: folder.clone(), name: name.clone() });
        }
    }
    let present = listed(host, UUID);
    let without = |these: &[File], those: &[File]| these.iter().filter(|it| !those.contains(it)).cloned().collect();
    (without(&wanted, &present), without(&present, &wanted))
}

/// Whether `milner-vm safekeep` has anything to add.
pub fn is_due(doc: &Document, host: &Host, secrets_yaml: &str) -> bool {
    missing_copy(doc, host, secrets_yaml).is_some() || !note_changes(host).0.is_empty()
}
