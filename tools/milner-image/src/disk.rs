//! Reads what a raw disk image says about itself: its partitions, and the names on its EFI partition.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

use fatfs::{FileSystem, FsOptions};
use gptman::GPT;
use milner_core::{Arch, TalosVersion};

use crate::iso::{self, Flaw};

const SECTOR: u64 = 512;
/// Far more than two small folders need, so that a damaged chain of clusters cannot be followed for ever.
const MOST_READS: u32 = 100_000;

pub struct Disk {
    /// The architectures it has a UEFI boot loader for.
    pub loaders: Vec<Arch>,
    /// From the names of its kernels. With GRUB, they are on another partition.
    pub versions: Vec<TalosVersion>,
}

pub fn inspect(mut file: &File) -> Result<Disk, Flaw> {
    let table = GPT::read_from(&mut file, SECTOR).ok().filter(GPT::is_primary).ok_or(Flaw::NotGpt)?;
    let (actual, declared) = (file.metadata()?.len(), table.header.backup_lba.saturating_add(1).saturating_mul(SECTOR));
    if actual < declared {
        return Err(Flaw::Truncated { actual, declared });
    }
    let start_of = |name| {
        let found = table.iter().find(|(_, it)| it.is_used() && it.partition_name.as_str() == name);
        found.map(|(_, it)| it.starting_lba.saturating_mul(SECTOR)).ok_or(Flaw::NoPartition(name))
    };
    // It is by this partition that Talos knows itself to be installed.
    start_of("META")?;
    let efi = Partition { file, start: start_of("EFI")?, position: 0, reads: 0 };
    let efi = FileSystem::new(efi, FsOptions::new()).ok();
    let names = |folder| -> Vec<String> {
        let entries = efi.iter().filter_map(|efi| efi.root_dir().open_dir(folder).ok()).flat_map(|it| it.iter());
        entries.map_while(Result::ok).map(|entry| entry.file_name()).collect()
    };
    let version = |name: &String| name.strip_prefix("Talos-")?.strip_suffix(".efi")?.parse().ok();
    Ok(Disk {
        loaders: names("EFI/BOOT").iter().filter_map(|name| iso::loader_arch(name)).collect(),
        versions: names("EFI/Linux").iter().filter_map(version).collect(),
    })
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
        let count = self.file.read_at(buffer, self.start.saturating_add(self.position))?;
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
