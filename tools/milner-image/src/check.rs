//! The checks of an ISO or a disk image, wherever it came from.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use milner_cli::progress;
use milner_model::{Arch, Boot, Code, ResolvedImage, TalosVersion};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::cache::Record;
use crate::flaw::Flaw;
use crate::wanted::Wanted;
use crate::{disk, iso};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Check {
    Https,
    Length,
    Iso9660,
    Gpt,
    Version,
    Arch,
    RecordedSha256,
    PublishedSha256,
    PinnedSha256,
}

/// A file that passed.
pub struct Verified {
    pub bytes: u64,
    pub sha256: String,
    pub checks: Vec<Check>,
}

impl Verified {
    /// As the document has it, for the file that is now at `path`.
    pub fn at(mut self, path: &Path, wanted: &Wanted) -> ResolvedImage {
        self.checks.sort();
        ResolvedImage {
            boot: wanted.boot,
            schematic_id: wanted.id(),
            version: wanted.version.clone(),
            arch: wanted.arch,
            path: path.to_owned(),
            checks: self.checks.iter().map(Check::to_string).collect(),
            bytes: self.bytes,
            sha256: self.sha256,
        }
    }
}

/// Checks a file's structure, version and architecture, the hash in its `record` if it has one, and the pin.
pub fn file(path: &Path, wanted: &Wanted, record: Option<&Record>) -> Result<Verified, Flaw> {
    // Opening a FIFO would block.
    if !path.metadata()?.is_file() {
        return Err(iso::not_iso());
    }
    let file = File::open(path)?;
    let (mut checks, loaders) = match wanted.boot {
        Boot::Iso => as_iso(&file, wanted.version)?,
        Boot::Disk => as_disk(&file, wanted.version)?,
    };
    if loaders.contains(&wanted.arch) {
        checks.push(Check::Arch);
    } else if let Some(found) = loaders.first() {
        let why = format!("it is for {found}, not {}", wanted.arch);
        return Err(Flaw::new(Code::IsoWrongArch, why));
    } else {
        progress::warn(format_args!(
            "the {} lists no boot loader in EFI/BOOT, so its architecture is not checked",
            wanted.boot.noun()
        ));
    }

    let (bytes, sha256) = hash(file)?;
    if let Some(record) = record {
        if record.sha256 != sha256 {
            return Err(Flaw::corrupt(format!(
                "its SHA-256 is {sha256}, but was {} when it was downloaded",
                record.sha256
            )));
        }
        checks.push(Check::RecordedSha256);
        checks.extend(&record.checks);
    }
    if let Some(pin) = &wanted.image.sha256 {
        if *pin != sha256 {
            let why = format!("its SHA-256 is {sha256}, but image.sha256 pins {pin}");
            return Err(Flaw::new(Code::IsoPin, why));
        }
        checks.push(Check::PinnedSha256);
    }
    Ok(Verified {
        bytes,
        sha256,
        checks,
    })
}

/// The checks that it passed, and the architectures of its boot loaders.
fn as_iso(file: &File, version: &TalosVersion) -> Result<(Vec<Check>, Vec<Arch>), Flaw> {
    let iso::Iso { label, loaders } = iso::inspect(file)?;
    let wanted = iso::label_for(version);
    if label != wanted {
        let why =
            format!("its label is {label:?}, not {wanted:?}, so it is not that Talos version");
        return Err(Flaw::new(Code::IsoWrongVersion, why));
    }
    Ok((vec![Check::Iso9660, Check::Version], loaders))
}

fn as_disk(file: &File, version: &TalosVersion) -> Result<(Vec<Check>, Vec<Arch>), Flaw> {
    let disk = disk::inspect(file)?;
    let mut checks = vec![Check::Gpt];
    if disk.versions.contains(version) {
        checks.push(Check::Version);
    } else if let Some(found) = disk.versions.first() {
        let why = format!("it holds Talos {found}, not {version}");
        return Err(Flaw::new(Code::IsoWrongVersion, why));
    } else {
        progress::warn(
            "the disk image lists no kernel in EFI/Linux, so its Talos version is not checked",
        );
    }
    Ok((checks, disk.loaders))
}

/// The length and the SHA-256.
fn hash(mut file: File) -> io::Result<(u64, String)> {
    file.rewind()?;
    let mut hasher = Sha256::new();
    let mut bytes = 0;
    let mut buffer = vec![0; 1 << 20];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok((bytes, hex::encode(hasher.finalize()))),
            read => {
                hasher.update(&buffer[..read]);
                bytes += read as u64;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_is_shown_as_it_is_stored() {
        for check in [
            Check::Iso9660,
            Check::Gpt,
            Check::RecordedSha256,
            Check::PublishedSha256,
            Check::PinnedSha256,
        ] {
            assert_eq!(serde_json::to_value(check).unwrap(), check.to_string());
        }
    }
}
