//! What the firmware would boot: the installed system, the ISO, or nothing.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, bail, ensure};

use crate::disk::Contents;
use crate::domain::{Domain, Drive};
use crate::release::Release;

const SECTOR: u64 = 2048;

pub enum Medium {
    Disk,
    Iso(Release),
}

fn read(iso: &File, offset: u64, length: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    iso.read_exact_at(&mut bytes, offset)
        .context("the ISO is cut short")?;
    Ok(bytes)
}

/// Where the data of an ISO 9660 directory record is: its offset and length.
fn extent(record: &[u8]) -> Option<(u64, u64)> {
    let number = |at: usize| {
        Some(u64::from(u32::from_le_bytes(
            record.get(at..at + 4)?.try_into().ok()?,
        )))
    };
    Some((number(2)? * SECTOR, number(10)?))
}

fn find(mut directory: &[u8], wanted: &str) -> Option<(u64, u64)> {
    while let Some(&length) = directory.first() {
        let (record, rest) = directory.split_at_checked(usize::from(length.max(1)))?;
        let name = record
            .get(32)
            .and_then(|&length| record.get(33..33 + usize::from(length)));
        if name.is_some_and(|name| {
            name.strip_suffix(b";1")
                .unwrap_or(name)
                .eq_ignore_ascii_case(wanted.as_bytes())
        }) {
            return extent(record);
        }
        directory = rest;
    }
    None
}

fn boot_iso(domain: &Domain, drive: &Drive) -> Result<Release> {
    ensure!(
        domain.arch == "amd64" || drive.bus != "sata",
        "arm64 firmware has no SATA driver"
    );
    let iso = File::open(&drive.file).context("cannot open the ISO")?;
    let descriptor = read(&iso, 16 * SECTOR, 190)?;
    ensure!(&descriptor[1..6] == b"CD001", "the CD is not ISO 9660");
    let sectors = u64::from(u32::from_le_bytes(descriptor[80..84].try_into()?));
    ensure!(
        iso.metadata()?.len() >= sectors * SECTOR,
        "the ISO is cut short"
    );
    let loader = if domain.arch == "arm64" {
        "BOOTAA64.EFI"
    } else {
        "BOOTX64.EFI"
    };
    let mut place = extent(&descriptor[156..]).context("the ISO has no root")?;
    for name in ["EFI", "BOOT", loader] {
        let directory = read(&iso, place.0, usize::try_from(place.1.min(32 * SECTOR))?)?;
        place = find(&directory, name)
            .with_context(|| format!("the ISO has no boot loader for {}", domain.arch))?;
    }
    Release::from_volume_id(&String::from_utf8_lossy(&descriptor[40..72]))
}

pub fn has_talos_iso(domain: &Domain) -> bool {
    domain
        .drives
        .iter()
        .any(|drive| drive.cdrom && boot_iso(domain, drive).is_ok())
}

/// Tries the drives in boot order; the error says why nothing boots.
pub fn choose(domain: &Domain, disk: &Contents) -> Result<Medium> {
    let installed = disk.installed.as_ref();
    let mut drives: Vec<&Drive> = domain
        .drives
        .iter()
        .filter(|drive| drive.boot_order.is_some())
        .collect();
    drives.sort_by_key(|drive| drive.boot_order);
    let mut reasons = Vec::new();
    for drive in drives {
        if drive.cdrom {
            match boot_iso(domain, drive) {
                Ok(_) if installed.is_some() || disk.is_partitioned => {
                    bail!("the ISO booted and halted: Talos is already installed to disk")
                }
                Ok(release) => return Ok(Medium::Iso(release)),
                Err(error) => reasons.push(format!("{error:#}")),
            }
        } else {
            match installed.filter(|_| domain.system_disk() == Some(drive)) {
                Some(installed) if installed.arch == domain.arch => return Ok(Medium::Disk),
                Some(installed) => {
                    reasons.push(format!("the disk holds Talos for {}", installed.arch))
                }
                None => reasons.push("the disk is blank".to_owned()),
            }
        }
    }
    bail!("nothing to boot: {}", reasons.join("; "))
}
