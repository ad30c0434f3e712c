//! The checks of an ISO or a disk image, wherever it came from.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use milner_cli::progress;
use milner_model::{Arch, Boot, Code, Error, Exit, TalosVersion};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::flaw::Flaw;
use crate::wanted::Wanted;
use crate::{disk, iso};

const STALE_PIN: &str = "a pin fits one version, architecture and schematic, and goes stale when the Factory rebuilds; \
                         if you trust this image, update or remove image.sha256";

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
    /// The checks that it passed, in a fixed order.
    pub fn names(&self) -> Vec<String> {
        let mut checks = self.checks.clone();
        checks.sort();
        checks.iter().map(Check::to_string).collect()
    }
}

/// Why a file did not pass. Each completes "the ISO cannot be used: ...".
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Structure(#[from] Flaw),
    #[error("its label is {found:?}, not {wanted:?}, so it is not that Talos version")]
    Version { found: String, wanted: String },
    #[error("it holds Talos {found}, not {wanted}")]
    Kernel { found: String, wanted: String },
    #[error("it is for {found}, not {wanted}")]
    Arch { found: Arch, wanted: Arch },
    #[error("its SHA-256 is {found}, but was {wanted} when it was downloaded")]
    Recorded { found: String, wanted: String },
    #[error("its SHA-256 is {found}, but the Factory publishes {wanted}")]
    Published { found: String, wanted: String },
    #[error("its SHA-256 is {found}, but image.sha256 pins {wanted}")]
    Pinned { found: String, wanted: String },
}

impl Failure {
    /// `what` names the file, and `hint` says how to get a better one.
    pub fn report(&self, exit: Exit, what: &str, hint: &str) -> Error {
        let code = match self {
            Self::Structure(Flaw::Io(_)) => Code::IsoUnreadable,
            Self::Structure(Flaw::Truncated { .. }) => Code::IsoTruncated,
            Self::Structure(Flaw::Compression(cause))
                if cause.kind() == io::ErrorKind::UnexpectedEof =>
            {
                Code::IsoTruncated
            }
            Self::Structure(_) | Self::Recorded { .. } => Code::IsoCorrupt,
            Self::Version { .. } | Self::Kernel { .. } => Code::IsoWrongVersion,
            Self::Arch { .. } => Code::IsoWrongArch,
            Self::Published { .. } => Code::IsoChecksum,
            Self::Pinned { .. } => Code::IsoPin,
        };
        let hint = if code == Code::IsoPin {
            STALE_PIN
        } else {
            hint
        };
        Error::new(exit, code, format!("{what} cannot be used: {self}"), hint)
    }
}

/// Checks a file's structure, version and architecture, its `recorded` hash if it has one, and the pin.
pub fn file(path: &Path, wanted: &Wanted, recorded: Option<&str>) -> Result<Verified, Failure> {
    // Opening a FIFO would block.
    if !path.metadata().map_err(Flaw::Io)?.is_file() {
        return Err(Flaw::NotIso.into());
    }
    let file = File::open(path).map_err(Flaw::Io)?;
    let (mut checks, loaders) = match wanted.boot {
        Boot::Iso => as_iso(&file, wanted.version)?,
        Boot::Disk => as_disk(&file, wanted.version)?,
    };
    if loaders.contains(&wanted.arch) {
        checks.push(Check::Arch);
    } else if let Some(&found) = loaders.first() {
        return Err(Failure::Arch {
            found,
            wanted: wanted.arch,
        });
    } else {
        progress::warn(format_args!(
            "the {} lists no boot loader in EFI/BOOT, so its architecture is not checked",
            wanted.boot.noun()
        ));
    }

    let (bytes, sha256) = hash(file).map_err(Flaw::Io)?;
    if let Some(recorded) = recorded {
        if recorded != sha256 {
            return Err(Failure::Recorded {
                found: sha256,
                wanted: recorded.into(),
            });
        }
        checks.push(Check::RecordedSha256);
    }
    if let Some(pin) = &wanted.image.sha256 {
        if *pin != sha256 {
            return Err(Failure::Pinned {
                found: sha256,
                wanted: pin.into(),
            });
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
fn as_iso(file: &File, version: &TalosVersion) -> Result<(Vec<Check>, Vec<Arch>), Failure> {
    let iso = iso::inspect(file)?;
    let wanted = iso::label_for(version);
    if iso.label != wanted {
        return Err(Failure::Version {
            found: iso.label,
            wanted,
        });
    }
    Ok((vec![Check::Iso9660, Check::Version], iso.loaders))
}

fn as_disk(file: &File, version: &TalosVersion) -> Result<(Vec<Check>, Vec<Arch>), Failure> {
    let disk = disk::inspect(file)?;
    let mut checks = vec![Check::Gpt];
    if disk.versions.contains(version) {
        checks.push(Check::Version);
    } else if let Some(found) = disk.versions.first() {
        return Err(Failure::Kernel {
            found: found.to_string(),
            wanted: version.to_string(),
        });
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
