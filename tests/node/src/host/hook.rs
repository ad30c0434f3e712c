//! libvirt's QEMU hook: reads or writes the disks' ids while QEMU does not have them locked.

use std::path::Path;

use anyhow::Result;

use super::firmware;
use crate::domain::{Domain, Drive};
use crate::{data_disk, disk, sys};

fn identify(domain: &Domain) -> Result<Option<String>> {
    let Some(system) = domain.system_disk() else {
        return Ok(None);
    };
    if let Some(id) = disk::read_id(system)? {
        return Ok(Some(id));
    }
    let image = disk::read_image(system)?;
    let is_for_a_stand_in = match domain.seed() {
        Some(_) => disk::read_cloud_image(system)?.is_some(),
        None => image.is_some() || firmware::has_talos_iso(domain),
    };
    // Any other disk is someone else's, or a real guest's, and stays as it is.
    if !is_for_a_stand_in {
        return Ok(None);
    }
    let id = sys::new_uuid()?;
    disk::write_id(system, &id)?;
    if let Some(image) = image {
        sys::replace(&disk::image_note(&id), serde_json::to_vec(&image)?)?;
    }
    Ok(Some(id))
}

/// Failing here would hide libvirt's own message about a disk that cannot be opened.
fn label_data_disks(domain: &Domain, label: fn(&Domain, &Drive) -> Result<()>) {
    // Only Talos's stand-in keeps files, and not on a disk that is to stay blank.
    let is_raw = |disk: &Drive| {
        disk.serial
            .as_ref()
            .is_some_and(|it| it.starts_with("raw-"))
    };
    for disk in domain
        .data_disks()
        .filter(|disk| domain.seed().is_none() && !is_raw(disk))
    {
        let _ = label(domain, disk);
    }
}

fn prepare(domain: &Domain) -> Result<()> {
    std::fs::create_dir_all(sys::DISK_IDS)?;
    let note = Path::new(sys::DISK_IDS).join(&domain.name);
    let Ok(Some(id)) = identify(domain) else {
        return sys::remove(&note);
    };
    label_data_disks(domain, data_disk::label);
    sys::replace(&note, id)
}

/// `args` are libvirt's: the domain, the operation and its phase.
pub fn run(args: &[String]) -> Result<()> {
    let xml = std::io::read_to_string(std::io::stdin())?;
    match args.get(1).map(String::as_str) {
        Some("prepare") => prepare(&Domain::parse(&xml)?)?,
        Some("stopped") => {
            if let Ok(domain) = Domain::parse(&xml) {
                label_data_disks(&domain, data_disk::keep_promise);
            }
        }
        _ => {}
    }
    Ok(())
}
