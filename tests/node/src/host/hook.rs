//! libvirt's QEMU hook: reads or writes the system disk's id in the moment before QEMU locks it.

use std::path::Path;

use anyhow::Result;

use super::firmware;
use crate::domain::Domain;
use crate::{disk, sys};

fn identify(domain: &Domain) -> Result<Option<String>> {
    let Some(system) = domain.system_disk() else {
        return Ok(None);
    };
    if let Some(id) = disk::read_id(system)? {
        return Ok(Some(id));
    }
    let image = disk::read_image(system)?;
    // A domain that cannot boot Talos is someone else's, and its disk stays as it is.
    if image.is_none() && !firmware::has_talos_iso(domain) {
        return Ok(None);
    }
    let id = disk::write_id(system)?;
    if let Some(image) = image {
        sys::replace(&disk::image_note(&id), serde_json::to_vec(&image)?)?;
    }
    Ok(Some(id))
}

/// `args` are libvirt's: the domain, the operation and its phase.
pub fn run(args: &[String]) -> Result<()> {
    let xml = std::io::read_to_string(std::io::stdin())?;
    if args.get(1).is_none_or(|operation| operation != "prepare") {
        return Ok(());
    }
    let domain = Domain::parse(&xml)?;
    std::fs::create_dir_all(sys::DISK_IDS)?;
    let note = Path::new(sys::DISK_IDS).join(&domain.name);
    // Failing here would hide libvirt's own message about a disk that cannot be opened.
    match identify(&domain) {
        Ok(Some(id)) => sys::replace(&note, id),
        Ok(None) | Err(_) => sys::remove(&note),
    }
}
