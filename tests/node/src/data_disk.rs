//! The files on a data disk. As with the system disk, the disk holds only an id, which names a folder.
//!
//! The id is written before the domain starts. A disk that is plugged into a running domain is locked by QEMU, so
//! it is promised an id, and gets it when the domain stops.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::domain::{Domain, Drive};
use crate::{disk, sys};

fn promise(domain: &Domain, disk: &Drive) -> PathBuf {
    let file = Path::new(&disk.file).file_name().unwrap_or_default();
    Path::new(sys::DISK_IDS).join(format!(".{}.{}", domain.name, file.display()))
}

/// Gives the disk an id, unless it has one. The guest must be off.
pub fn label(domain: &Domain, disk: &Drive) -> Result<()> {
    let promise = promise(domain, disk);
    if disk::read_id(disk)?.is_none() {
        let id = fs::read_to_string(&promise).or_else(|_| sys::new_uuid())?;
        disk::write_id(disk, &id)?;
    }
    sys::remove(&promise)
}

/// Gives the disk the id that it was promised, if any. The guest must be off.
pub fn keep_promise(domain: &Domain, disk: &Drive) -> Result<()> {
    if promise(domain, disk).exists() {
        label(domain, disk)?;
    }
    Ok(())
}

fn id(domain: &Domain, disk: &Drive) -> Result<String> {
    if let Some(id) = disk::read_id(disk)? {
        return Ok(id);
    }
    let promise = promise(domain, disk);
    if !promise.exists() {
        sys::replace(&promise, sys::new_uuid()?)?;
    }
    Ok(fs::read_to_string(promise)?)
}

/// The folder that holds the files of the disk's volume.
pub fn folder(domain: &Domain, disk: &Drive) -> Result<PathBuf> {
    sys::lab_folder(&format!("volumes/{}", id(domain, disk)?))
}
