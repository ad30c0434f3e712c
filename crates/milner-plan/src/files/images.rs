//! What nodes boot from: the ISO, and the base images under their overlays.
//!
//! An overlay names its base without a folder, so it moves byte for byte once the base has been copied ahead of it.
//! A base's name ends in its hash, so no overlay is ever given other bytes than it was made on.

use milner_core::{Action, Boot, Change, Document, Error, Node, Resource, Result, Size, names};

use super::{check_unused, wanted_file};
use crate::host::{Host, not_ours};
use crate::op::{Op, Planned};
use crate::record::{BASE_SUFFIX, Class, File, FileState};

/// The smallest STATE and EPHEMERAL partitions, which Talos adds behind the image's own.
const DATA_PARTITIONS: Size = Size::mib(100 + 2048);

fn at_home(doc: &Document, name: String) -> File {
    wanted_file(doc, Class::Disposable, name)
}

/// Whether a file is whole and not known to be gone.
fn is_there(host: &Host, file: &File) -> bool {
    host.record.entry(file).is_some_and(|entry| entry.state == FileState::Ready)
        && host.holds(&file.folder, &file.name) != Some(false)
}

/// The best image of those whose names fit: one in the wanted folder comes first.
fn find(doc: &Document, host: &Host, fits: impl Fn(&str) -> bool) -> Option<File> {
    let found = host.record.ready_files().filter(|file| fits(&file.name) && is_there(host, file));
    found.min_by_key(|file| file.folder != doc.images_dir())
}

/// How the name of a base starts that is of the wanted version, architecture and schematic.
fn stem(host: &Host) -> &str {
    host.iso.trim_end_matches(".iso")
}

fn wanted_base(doc: &Document, host: &Host) -> Option<File> {
    find(doc, host, |name| name.starts_with(stem(host)) && name.ends_with(BASE_SUFFIX))
}

/// The base of new system disks. Its name is whole only once the image has been fetched.
pub fn new_base(doc: &Document, host: &Host) -> Option<File> {
    let to_upload = || {
        let hash = doc.image.resolved.as_ref().map(|image| format!("-{:.12}", image.sha256));
        format!("{}{}{BASE_SUFFIX}", stem(host), hash.unwrap_or_default())
    };
    (doc.image.boot == Boot::Disk).then(|| at_home(doc, wanted_base(doc, host).map_or_else(to_upload, |it| it.name)))
}

fn disk_of(host: &Host, node: &Node) -> Option<File> {
    host.find(Class::Disposable, &names::system_disk(&node.name))
}

/// With `boot = "disk"`, nodes from before keep the ISO that there is: one of them may not have installed yet.
pub(super) fn iso(doc: &Document, host: &Host) -> Option<File> {
    let came_from_iso = |node: &Node| {
        let is_adopted = host.own_domain(&node.name).and_then(|it| it.hardware()).is_some_and(|it| it.adopted);
        !is_adopted && disk_of(host, node).is_some_and(|disk| host.record.base_of(&disk).is_none())
    };
    let name = match doc.image.boot {
        Boot::Iso => host.iso.clone(),
        Boot::Disk if doc.nodes.iter().any(came_from_iso) => find(doc, host, |name| name.ends_with(".iso"))?.name,
        Boot::Disk => return None,
    };
    Some(at_home(doc, name))
}

/// What belongs in a node's CD-ROM.
pub fn iso_of(doc: &Document, host: &Host, node: &Node) -> Option<File> {
    let is_overlay =
        disk_of(host, node).map_or(doc.image.boot == Boot::Disk, |disk| host.record.base_of(&disk).is_some());
    iso(doc, host).filter(|_| !is_overlay)
}

/// Every image that belongs in the wanted folder.
fn wanted(doc: &Document, host: &Host) -> Vec<File> {
    let bases = doc.nodes.iter().filter_map(|node| host.record.base_of(&disk_of(host, node)?));
    let mut all: Vec<File> =
        bases.map(|base| at_home(doc, base.name)).chain(new_base(doc, host)).chain(iso(doc, host)).collect();
    all.sort_by(|a, b| a.name.cmp(&b.name));
    all.dedup();
    all
}

/// Brings the images that the wanted folder lacks.
pub(super) fn diff(doc: &Document, host: &Host) -> Result<Vec<Planned>> {
    let for_new_nodes = new_base(doc, host).or_else(|| iso(doc, host));
    let mut planned = Vec::new();
    for file in wanted(doc, host).into_iter().filter(|file| !is_there(host, file)) {
        check_unused(host, &file)?;
        let change = |action| Change::new(action, Resource::Iso, &file.name);
        let is_for_new_nodes = for_new_nodes.as_ref() == Some(&file);
        match find(doc, host, |name| name == file.name).filter(|_| file.is_base() || !is_for_new_nodes) {
            Some(from) => {
                let change = change(Action::Move).field("folder", from.folder.display(), file.folder.display());
                planned.push(Op::CopyImage { from, to: file }.makes(change));
            }
            None if is_for_new_nodes => {
                let note = file.is_base().then(|| "the disk image, as the base of system disks".to_owned());
                let change = Change { note, ..change(Action::Create) };
                planned.push(Op::UploadIso(file).makes(change));
            }
            None => {}
        }
    }
    Ok(planned)
}

/// Whether a system disk's base is gone, with no upload to come that might be the same bytes.
pub fn has_lost_its_base(doc: &Document, host: &Host, disk: &File) -> bool {
    host.record.base_of(disk).is_some_and(|base| {
        let may_return =
            doc.image.boot == Boot::Disk && base.name.starts_with(stem(host)) && wanted_base(doc, host).is_none();
        let is_in_reach = crate::pools::check_drive(host, &base.folder).is_ok();
        is_in_reach && !may_return && find(doc, host, |name| name == base.name).is_none()
    })
}

/// The recorded disks that are overlays on this file and may hold something of value.
fn overlays_on<'a>(host: &'a Host, base: &'a File) -> impl Iterator<Item = File> + 'a {
    let disks = host.record.files().filter(|(_, entry)| entry.state != FileState::Pending).map(|(file, _)| file);
    disks.filter(move |disk| host.record.base_of(disk).as_ref() == Some(base))
}

/// An overlay on this file that the record does not list, such as someone's copy of a disk.
fn strangers_overlay(host: &Host, base: &File) -> Option<File> {
    let overlays = host.backing.iter().filter(|(_, it)| base.is_base() && **it == base.path());
    overlays.filter_map(|(path, _)| File::disposable(path)).find(|file| host.record.entry(file).is_none())
}

/// Whether an image has to stay. `leaves` says whether a disk in a former folder will have moved by then.
pub(super) fn is_needed(doc: &Document, host: &Host, image: &File, leaves: impl Fn(&File) -> bool) -> bool {
    wanted(doc, host).contains(image)
        || overlays_on(host, image).any(|disk| disk.folder == doc.images_dir() || !leaves(&disk))
        || strangers_overlay(host, image).is_some()
}

/// Refuses to delete a base from under an overlay, whatever has become of its VM.
pub(crate) fn check_no_overlay_needs(host: &Host, file: &File) -> Result<()> {
    if !is_there(host, file) {
        return Ok(());
    }
    if let Some(overlay) = strangers_overlay(host, file) {
        let what = format!("{}, which is an overlay on {},", overlay.path().display(), file.name);
        return Err(not_ours(what, None, "delete it, or make it whole with `qemu-img rebase -b ''`"));
    }
    overlays_on(host, file).next().map_or(Ok(()), |disk| {
        let message = format!("{} stays, because {} is an overlay on it", file.path().display(), disk.name);
        Err(Error::failed("base-in-use", message, "it goes once that disk has; run the same command again"))
    })
}

/// Refuses a new overlay that leaves Talos no room behind the image.
pub(super) fn check_fits(doc: &Document, host: &Host, node: &Node) -> Result<()> {
    if doc.image.boot == Boot::Iso {
        return Ok(());
    }
    // A plan is made before the download, and must refuse a rebuild before the old disk goes.
    let usual = Size::mib(match doc.host.arch {
        milner_core::Arch::Amd64 => 4247,
        milner_core::Arch::Arm64 => 2246,
    });
    let uploaded = wanted_base(doc, host).and_then(|base| host.volume(&base)).map(|volume| volume.capacity);
    let image = uploaded.or(doc.image.resolved.as_ref().map(|image| Size(image.bytes))).unwrap_or(usual);
    let least = Size(image.0.saturating_add(DATA_PARTITIONS.0));
    if node.disk >= least {
        return Ok(());
    }
    Err(Error::input(
        "disk-too-small",
        format!(
            "the disk of {} is {}, but the disk image takes {} and Talos needs {} behind it",
            node.name,
            node.disk,
            image.rounded(),
            DATA_PARTITIONS.rounded()
        ),
        format!("set its disk to {} or more, or set image.boot = \"iso\"", Size::gib(least.0.div_ceil(Size::gib(1).0))),
    ))
}
