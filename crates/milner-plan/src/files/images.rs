//! What nodes boot from: the ISO, and the base images under their overlays.
//!
//! An overlay names its base without a folder, so it moves byte for byte once the base has been copied ahead of it.
//! A base's name ends in its hash, so no overlay is ever given other bytes than it was made on.

use milner_model::host::{Domain, HostStatus, not_ours};
use milner_model::record::{BASE_SUFFIX, Class, File, FileState};
use milner_model::{
    Action, Arch, Boot, Change, Code, Error, Node, Resource, Result, Scope, Size, names,
};

use super::cloud_images;
use super::guards::check_unused;
use crate::op::{Op, Planned};

/// The smallest STATE and EPHEMERAL partitions, which Talos adds behind the image's own.
const DATA_PARTITIONS: Size = Size::mib(100 + 2048);

/// An image of this name in the wanted folder.
pub(super) fn at_home(scope: Scope, name: &str) -> File {
    File::new(Class::Disposable, &scope.images_dir(), name)
}

/// Whether a file is whole and not known to be gone.
fn is_there(host: &HostStatus, file: &File) -> bool {
    let entry = host.record.entry(file);
    entry.is_some_and(|entry| entry.state == FileState::Ready) && host.has_file(file) != Some(false)
}

/// The best image of those whose names fit: one in the wanted folder comes first.
pub(super) fn find(scope: Scope, host: &HostStatus, fits: impl Fn(&str) -> bool) -> Option<File> {
    let found = host
        .record
        .ready_files()
        .filter(|file| fits(&file.name) && is_there(host, file));
    found.min_by_key(|file| file.folder != scope.images_dir())
}

/// How the name of a base starts that is of the wanted version, architecture and schematic.
fn stem(host: &HostStatus) -> &str {
    host.iso.trim_end_matches(".iso")
}

fn wanted_base(scope: Scope, host: &HostStatus) -> Option<File> {
    find(scope, host, |name| {
        name.starts_with(stem(host)) && name.ends_with(BASE_SUFFIX)
    })
}

/// What a node's new system disk is an overlay on, if it is one.
pub fn base_for(scope: Scope, host: &HostStatus, node: &Node) -> Option<File> {
    match node.cloud_init() {
        Some(system) => Some(cloud_images::base(scope, host, &system.image)),
        None => new_base(scope, host),
    }
}

/// The base of Talos's new system disks. Its name is whole only once the image has been fetched.
pub fn new_base(scope: Scope, host: &HostStatus) -> Option<File> {
    if scope.spec.image.boot != Boot::Disk || !scope.spec.has_talos() {
        return None;
    }
    let name = match (
        wanted_base(scope, host),
        scope.status.image(scope.host.arch),
    ) {
        (Some(uploaded), _) => uploaded.name,
        (None, Some(image)) => format!("{}-{:.12}{BASE_SUFFIX}", stem(host), image.sha256),
        (None, None) => format!("{}{BASE_SUFFIX}", stem(host)),
    };
    Some(at_home(scope, &name))
}

fn disk_of(host: &HostStatus, node: &Node) -> Option<File> {
    host.find(Class::Disposable, &names::system_disk(&node.name))
}

/// Whether a node's system disk is an overlay; `None` if it has no disk.
fn is_overlay(host: &HostStatus, node: &Node) -> Option<bool> {
    Some(host.record.base_of(&disk_of(host, node)?).is_some())
}

/// With `boot = "disk"`, nodes from before keep the ISO that there is: one of them may not have installed yet.
fn iso(scope: Scope, host: &HostStatus) -> Option<File> {
    let came_from_iso = |node: &Node| {
        is_overlay(host, node) == Some(false)
            && !host.own_domain(&node.name).is_some_and(Domain::is_adopted)
    };
    let name = match scope.spec.image.boot {
        _ if !scope.spec.has_talos() => return None,
        Boot::Iso => host.iso.clone(),
        Boot::Disk if scope.nodes_here().any(came_from_iso) => {
            find(scope, host, |name| name.ends_with(".iso"))?.name
        }
        Boot::Disk => return None,
    };
    Some(at_home(scope, &name))
}

/// The name of the ISO of the nodes that have one.
pub(crate) fn iso_name(scope: Scope, host: &HostStatus) -> String {
    iso(scope, host).map_or(host.iso.clone(), |iso| iso.name)
}

/// What belongs in a node's CD-ROM.
pub(crate) fn iso_of(scope: Scope, host: &HostStatus, node: &Node) -> Option<File> {
    if node.cloud_init().is_some()
        || is_overlay(host, node).unwrap_or(scope.spec.image.boot == Boot::Disk)
    {
        return None;
    }
    iso(scope, host)
}

/// Every image that belongs in the wanted folder.
fn wanted(scope: Scope, host: &HostStatus) -> Vec<File> {
    let mut images = Vec::from_iter(new_base(scope, host));
    images.extend(iso(scope, host));
    images.extend(cloud_images::bases(scope, host));
    for node in scope.nodes_here() {
        if let Some(disk) = disk_of(host, node)
            && let Some(base) = host.record.base_of(&disk)
        {
            images.push(at_home(scope, &base.name));
        }
    }
    images.sort_by_key(|image| image.name.clone());
    images.dedup();
    images
}

/// Brings the images that the wanted folder lacks.
pub(super) fn diff(scope: Scope, host: &HostStatus) -> Result<Vec<Planned>> {
    let mut for_new_nodes = cloud_images::bases(scope, host);
    for_new_nodes.extend(new_base(scope, host).or(iso(scope, host)));
    let mut planned = Vec::new();
    for file in wanted(scope, host) {
        if is_there(host, &file) {
            continue;
        }
        check_unused(host, &file)?;
        let can_upload = for_new_nodes.contains(&file);
        if let Some(from) = find(scope, host, |name| name == file.name)
            && (file.is_base() || !can_upload)
        {
            let change = Change::new(Action::Move, Resource::Iso, &file.name).field(
                "folder",
                from.folder.display(),
                file.folder.display(),
            );
            planned.push(Op::CopyImage { from, to: file }.makes(change));
        } else if can_upload {
            let mut change = Change::new(Action::Create, Resource::Iso, &file.name);
            if file.is_base() {
                change = change.note("the disk image, as the base of system disks");
            }
            planned.push(Op::UploadIso(file).makes(change));
        }
    }
    Ok(planned)
}

/// Whether a system disk's base is gone, with no upload to come that might be the same bytes.
pub(crate) fn has_lost_its_base(scope: Scope, host: &HostStatus, disk: &File) -> bool {
    let Some(base) = host.record.base_of(disk) else {
        return false;
    };
    let may_return = scope.spec.image.boot == Boot::Disk
        && base.name.starts_with(stem(host))
        && wanted_base(scope, host).is_none();
    let is_in_reach = host.check_drive(&base.folder).is_ok();
    is_in_reach
        && !may_return
        && !cloud_images::may_return(scope, host, &base)
        && find(scope, host, |name| name == base.name).is_none()
}

/// The recorded disks that are overlays on this file and may hold something of value.
fn overlays_on(host: &HostStatus, base: &File) -> Vec<File> {
    let mut overlays = Vec::new();
    for (disk, entry) in host.record.files() {
        if entry.state != FileState::Pending && host.record.base_of(&disk).as_ref() == Some(base) {
            overlays.push(disk);
        }
    }
    overlays
}

/// An overlay on this file that the record does not list, such as someone's copy of a disk.
pub(crate) fn strangers_overlay(host: &HostStatus, base: &File) -> Option<File> {
    for (overlay, backing) in &host.backing {
        if base.is_base()
            && *backing == base.path()
            && let Some(overlay) = File::disposable(overlay)
            && host.record.entry(&overlay).is_none()
        {
            return Some(overlay);
        }
    }
    None
}

/// Whether an image has to stay. `leaves` says whether a disk in a former folder will have moved by then.
pub(super) fn is_needed(
    scope: Scope,
    host: &HostStatus,
    image: &File,
    leaves: impl Fn(&File) -> bool,
) -> bool {
    wanted(scope, host).contains(image)
        || overlays_on(host, image)
            .iter()
            .any(|disk| disk.folder == scope.images_dir() || !leaves(disk))
        || strangers_overlay(host, image).is_some()
}

/// Refuses to delete a base from under an overlay, whatever has become of its VM.
pub(crate) fn check_no_overlay_needs(host: &HostStatus, file: &File) -> Result<()> {
    if !is_there(host, file) {
        return Ok(());
    }
    if let Some(overlay) = strangers_overlay(host, file) {
        return Err(not_ours(
            format!("{overlay}, which is an overlay on {},", file.name),
            None,
            "delete it, or make it whole with `qemu-img rebase -b ''`",
        ));
    }
    if let Some(disk) = overlays_on(host, file).first() {
        return Err(Error::failed(
            Code::BaseInUse,
            format!("{file} stays, because {} is an overlay on it", disk.name),
            "it goes once that disk has; run the same command again",
        ));
    }
    Ok(())
}

/// Refuses a new overlay that leaves Talos no room behind the image.
pub(super) fn check_fits(scope: Scope, host: &HostStatus, node: &Node) -> Result<()> {
    if let Some(system) = node.cloud_init() {
        return cloud_images::check_fits(scope, host, node, &system.image);
    }
    if scope.spec.image.boot == Boot::Iso {
        return Ok(());
    }
    let uploaded = wanted_base(scope, host).and_then(|base| host.volume(&base));
    let image = match (
        uploaded,
        scope.status.image(scope.host.arch),
        scope.host.arch,
    ) {
        (Some(volume), ..) => volume.capacity,
        (_, Some(fetched), _) => Size(fetched.bytes),
        // A plan is made before the download, and must refuse a rebuild before the old disk goes.
        (.., Arch::Amd64) => Size::mib(4247),
        (.., Arch::Arm64) => Size::mib(2246),
    };
    let least = Size(image.0.saturating_add(DATA_PARTITIONS.0));
    if node.disk >= least {
        return Ok(());
    }
    Err(Error::input(
        Code::DiskTooSmall,
        format!(
            "the disk of {} is {}, but the disk image takes {} and Talos needs {} behind it",
            node.name,
            node.disk,
            image.rounded(),
            DATA_PARTITIONS.rounded()
        ),
        format!(
            "set its disk to {} or more, or set image.boot = \"iso\"",
            Size::gib(least.0.div_ceil(Size::gib(1).0))
        ),
    ))
}
