//! The images under the system disks of `[vms]`. Each is a base like Talos's, named `milner.image.ID.HASH.FORMAT`.

use milner_model::record::{CLOUD_IMAGE_PREFIX, File};
use milner_model::spec::CloudImage;
use milner_model::vms::FetchedImage;
use milner_model::{Code, Error, HostStatus, Node, Result, Scope, Size};

use super::images::{at_home, find};

fn stem(id: &str) -> String {
    format!("{CLOUD_IMAGE_PREFIX}{id}")
}

fn name_of(image: &FetchedImage) -> String {
    format!("{}.{:.12}.{}", stem(&image.id), image.sha256, image.format)
}

fn uploaded(scope: Scope, host: &HostStatus, image: &CloudImage) -> Option<File> {
    find(scope, host, |name| name.starts_with(&stem(&image.id)))
}

/// The base of new system disks. Its name is whole only once the image has been fetched.
pub fn base(scope: Scope, host: &HostStatus, image: &CloudImage) -> File {
    let name = uploaded(scope, host, image).map(|file| file.name);
    let name = name.or(scope.status.cloud_image(&image.id).map(name_of));
    at_home(scope, &name.unwrap_or(stem(&image.id)))
}

/// Those that the VMs of this host would be made on.
pub(super) fn bases(scope: Scope, host: &HostStatus) -> Vec<File> {
    let systems = scope.nodes_here().filter_map(Node::cloud_init);
    systems
        .map(|system| base(scope, host, &system.image))
        .collect()
}

/// What is to be uploaded under this name.
pub fn source_of<'a>(scope: Scope<'a>, base: &File) -> Option<&'a FetchedImage> {
    scope
        .status
        .cloud_images
        .iter()
        .find(|image| name_of(image) == base.name)
}

/// Whether a base that is gone is about to be uploaded again, perhaps with the same bytes.
pub(super) fn may_return(scope: Scope, host: &HostStatus, base: &File) -> bool {
    let mut systems = scope.nodes_here().filter_map(Node::cloud_init);
    systems.any(|it| {
        base.name.starts_with(&stem(&it.image.id)) && uploaded(scope, host, &it.image).is_none()
    })
}

/// Whether a system disk is on other bytes than a new one would be.
pub(crate) fn is_outdated(
    scope: Scope,
    host: &HostStatus,
    disk: &File,
    image: &CloudImage,
) -> bool {
    let hash = |base: &File| base.name.split('.').nth(3).map(str::to_owned);
    let (old, new) = (host.record.base_of(disk), base(scope, host, image));
    old.is_some_and(|old| !old.name.starts_with(&new.name) && hash(&old) != hash(&new))
}

pub(super) fn check_fits(
    scope: Scope,
    host: &HostStatus,
    node: &Node,
    image: &CloudImage,
) -> Result<()> {
    let uploaded = uploaded(scope, host, image).and_then(|base| host.volume(&base));
    let fetched = scope.status.cloud_image(&image.id).map(|it| it.size);
    check_size(
        node,
        uploaded
            .map(|it| it.capacity)
            .or(fetched)
            .unwrap_or_default(),
    )
}

/// An overlay that is smaller than its image cuts the image's partitions off.
pub fn check_size(node: &Node, image: Size) -> Result<()> {
    if node.disk >= image {
        return Ok(());
    }
    Err(Error::input(
        Code::DiskTooSmall,
        format!(
            "the disk of {} is {}, but its image holds {}",
            node.name,
            node.disk,
            image.rounded()
        ),
        format!(
            "set its disk to {} or more",
            Size::gib(image.0.div_ceil(Size::gib(1).0))
        ),
    ))
}
