//! Reads what a raw disk image says about itself: its partitions, and the names on its EFI partition.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

use fatfs::{FileSystem, FsOptions};
use gptman::GPT;
use milner_model::{Arch, TalosVersion};

use crate::flaw::Flaw;
use crate::iso;

const SECTOR: u64 = 512;
/// Far more than two small folders need, so that a damaged chain of clusters cannot be followed for ever.
const MOST_READS: u32 = 100_000;

#[derive(Default)]
pub struct Disk {
    /// The architectures it has a UEFI boot loader for.
    pub loaders: Vec<Arch>,
    /// From the names of its kernels. With GRUB, they are on another partition.
    pub versions: Vec<TalosVersion>,
}

pub fn inspect(mut file: &File) -> Result<Disk, Flaw> {
    let table = match GPT::read_from(&mut file, SECTOR) {
        Ok(table) if table.is_primary() => table,
        _ => return Err(Flaw::corrupt("it has no GPT for sectors of 512 bytes")),
    };
    let actual = file.metadata()?.len();
    let sectors = table.header.backup_lba.saturating_add(1);
    let declared = sectors.saturating_mul(SECTOR);
    if actual < declared {
        return Err(Flaw::truncated(actual, declared));
    }
    // It is by this partition that Talos knows itself to be installed.
    start_of(&table, "META")?;
    let efi = Partition {
        file,
        start: start_of(&table, "EFI")?,
        position: 0,
        reads: 0,
    };

    let mut disk = Disk::default();
    if let Ok(efi) = FileSystem::new(efi, FsOptions::new()) {
        for name in names_in(&efi, "EFI/BOOT") {
            disk.loaders.extend(iso::loader_arch(&name));
        }
        for name in names_in(&efi, "EFI/Linux") {
            disk.versions.extend(kernel_version(&name));
        }
    }
    Ok(disk)
}

fn start_of(table: &GPT, name: &str) -> Result<u64, Flaw> {
    for (_, partition) in table.iter() {
        if partition.is_used() && partition.partition_name.as_str() == name {
            return Ok(partition.starting_lba.saturating_mul(SECTOR));
        }
    }
    Err(Flaw::corrupt(format!("it has no partition named {name}")))
}

/// As many as can be read.
fn names_in(efi: &FileSystem<Partition>, folder: &str) -> Vec<String> {
    let Ok(folder) = efi.root_dir().open_dir(folder) else {
        return Vec::new();
    };
    let entries = folder.iter().map_while(Result::ok);
    entries.map(|entry| entry.file_name()).collect()
}

fn kernel_version(file_name: &str) -> Option<TalosVersion> {
    let version = file_name.strip_prefix("Talos-")?.strip_suffix(".efi")?;
    version.parse().ok()
}

/// A file from an offset on, read-only.
struct Partition<'a> {
    file: &'a File,
    start: u64,
    position: u64,
    reads: u32,
}

impl Read for Partition<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.reads == MOST_READS {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let count = self
            .file
            .read_at(buffer, self.start.saturating_add(self.position))?;
        self.reads += 1;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Partition<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::Current(step) => self.position.saturating_add_signed(step),
            SeekFrom::End(_) => return Err(io::ErrorKind::Unsupported.into()),
        };
        Ok(self.position)
    }
}

impl Write for Partition<'_> {
    fn write(&mut self, _: &[u8]) -> io::Result<usize> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
