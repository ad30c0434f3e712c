//! Reads what an ISO 9660 (ECMA-119) says about itself: its size, its label and its EFI boot loader.

use std::fs::File;
use std::os::unix::fs::FileExt;

use milner_model::{Arch, TalosVersion};

use crate::flaw::Flaw;

const SECTOR: usize = 2048;
const FIRST_DESCRIPTOR: u64 = 16;
/// Far more than Talos's tree needs, so that a damaged size cannot claim the memory.
const LARGEST_DIRECTORY: usize = 1 << 20;

pub struct Iso {
    pub label: String,
    /// The architectures it has a UEFI boot loader for.
    pub loaders: Vec<Arch>,
}

struct Entry {
    name: String,
    start: u64,
    size: usize,
    is_directory: bool,
}

/// The volume ID that Talos's imager gives a version's ISO.
pub fn label_for(version: &TalosVersion) -> String {
    let label = format!("TALOS_{version}").replace(['.', '-'], "_");
    label.to_ascii_uppercase().chars().take(32).collect()
}

/// The architecture whose firmware starts a file of this name in EFI/BOOT.
pub fn loader_arch(name: &str) -> Option<Arch> {
    match name.to_ascii_uppercase().as_str() {
        "BOOTX64.EFI" => Some(Arch::Amd64),
        "BOOTAA64.EFI" => Some(Arch::Arm64),
        _ => None,
    }
}

pub fn inspect(file: &File) -> Result<Iso, Flaw> {
    let actual = file.metadata()?.len();
    let descriptor = primary_descriptor(file, actual)?;
    let declared = both_endian(&descriptor[80..]).ok_or_else(not_iso)? * SECTOR as u64;
    if actual < declared {
        return Err(Flaw::truncated(actual, declared));
    }
    let root = entry(&descriptor[156..190]).ok_or_else(bad_tree)?;
    let mut entries = list(file, &root, actual)?;
    for name in ["EFI", "BOOT"] {
        let found = entries
            .iter()
            .find(|entry| entry.is_directory && entry.name == name);
        entries = match found {
            Some(directory) => list(file, directory, actual)?,
            None => Vec::new(),
        };
    }
    let loaders = entries.iter().filter_map(|entry| loader_arch(&entry.name));
    Ok(Iso {
        label: String::from_utf8_lossy(&descriptor[40..72])
            .trim_end()
            .to_owned(),
        loaders: loaders.collect(),
    })
}

pub fn not_iso() -> Flaw {
    Flaw::corrupt("it is not an ISO 9660 image")
}

fn bad_tree() -> Flaw {
    Flaw::corrupt("its directory tree is corrupt")
}

fn primary_descriptor(file: &File, length: u64) -> Result<[u8; SECTOR], Flaw> {
    let mut descriptor = [0; SECTOR];
    for sector in FIRST_DESCRIPTOR..length / SECTOR as u64 {
        file.read_exact_at(&mut descriptor, sector * SECTOR as u64)?;
        match descriptor {
            [1, b'C', b'D', b'0', b'0', b'1', ..] => return Ok(descriptor),
            [0 | 2 | 3, b'C', b'D', b'0', b'0', b'1', ..] => {}
            _ => break,
        }
    }
    Err(not_iso())
}

fn list(file: &File, directory: &Entry, length: u64) -> Result<Vec<Entry>, Flaw> {
    let inside = |entry: &Entry| entry.size == 0 || entry.start + entry.size as u64 <= length;
    if directory.size > LARGEST_DIRECTORY || !inside(directory) {
        return Err(bad_tree());
    }
    let mut bytes = vec![0; directory.size];
    file.read_exact_at(&mut bytes, directory.start)?;
    let mut entries = Vec::new();
    // A record never crosses a sector's end; zeros fill the rest.
    for mut rest in bytes.chunks(SECTOR) {
        while let Some(&size @ 1..) = rest.first() {
            let (record, after) = rest.split_at_checked(size.into()).ok_or_else(bad_tree)?;
            entries.push(entry(record).filter(inside).ok_or_else(bad_tree)?);
            rest = after;
        }
    }
    // Every directory lists at least itself and its parent.
    if entries.len() < 2 {
        Err(bad_tree())
    } else {
        Ok(entries)
    }
}

fn entry(record: &[u8]) -> Option<Entry> {
    let name = record.get(33..33 + usize::from(*record.get(32)?))?;
    Some(Entry {
        name: String::from_utf8_lossy(name)
            .split(';')
            .next()?
            .to_ascii_uppercase(),
        start: both_endian(&record[2..])? * SECTOR as u64,
        size: both_endian(&record[10..])?.try_into().ok()?,
        is_directory: record[25] & 2 != 0,
    })
}

/// A number that is stored little-endian and then big-endian, if the two agree.
fn both_endian(bytes: &[u8]) -> Option<u64> {
    let (little, rest) = bytes.split_first_chunk()?;
    let number = u32::from_le_bytes(*little);
    (number == u32::from_be_bytes(*rest.first_chunk()?)).then_some(number.into())
}
