//! The checks of an ISO or a disk image, wherever it came from.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use milner_core::{Arch, Boot, Document, Error, Exit, TalosVersion, progress};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::disk;
use crate::iso::{self, Flaw};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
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

milner_core::display_as_serialized!(Check);

/// A file that passed.
pub struct Verified {
    pub bytes: u64,
    pub sha256: String,
    pub checks: Vec<Check>,
}

/// Why a file did not pass. Each completes "the ISO cannot be used: ...".
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Structure(#[from] Flaw),
    #[error("its label is {found:?}, not {wanted:?}, so it is not that Talos version")]
    Version { found: String, wanted: String },
    #[error("it holds Talos {found}, not {wanted}")]
    Kernel { found: Box<TalosVersion>, wanted: Box<TalosVersion> },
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
        let (code, hint) = match self {
            Self::Structure(Flaw::Io(_)) => ("iso-unreadable", hint),
            Self::Structure(Flaw::Truncated { .. }) => ("iso-truncated", hint),
            Self::Structure(Flaw::Compression(cause)) if cause.kind() == io::ErrorKind::UnexpectedEof => {
                ("iso-truncated", hint)
            }
            Self::Structure(_) | Self::Recorded { .. } => ("iso-corrupt", hint),
            Self::Version { .. } | Self::Kernel { .. } => ("iso-wrong-version", hint),
            Self::Arch { .. } => ("iso-wrong-arch", hint),
            Self::Published { .. } => ("iso-checksum", hint),
            Self::Pinned { .. } => (
                "iso-pin",
                "a pin fits one version, architecture and schematic, and goes stale when the Factory rebuilds; \
                 if you trust this image, update or remove image.sha256",
            ),
        };
        Error::new(exit, code, format!("{what} cannot be used: {self}"), hint)
    }
}

/// Checks a file's structure, version and architecture, its `recorded` hash if it has one, and the pin.
pub fn file(path: &Path, doc: &Document, recorded: Option<&str>) -> Result<Verified, Failure> {
    // Opening a FIFO would block.
    if !path.metadata().map_err(Flaw::Io)?.is_file() {
        return Err(Flaw::NotIso.into());
    }
    let file = File::open(path).map_err(Flaw::Io)?;
    let (mut checks, loaders) = match doc.image.boot {
        Boot::Iso => as_iso(&file, &doc.cluster.talos_version)?,
        Boot::Disk => as_disk(&file, &doc.cluster.talos_version)?,
    };
    match loaders[..] {
        _ if loaders.contains(&doc.host.arch) => checks.push(Check::Arch),
        [found, ..] => return Err(Failure::Arch { found, wanted: doc.host.arch }),
        [] => progress::warn(format_args!(
            "the {} lists no boot loader in EFI/BOOT, so its architecture is not checked",
            doc.image.boot.noun()
        )),
    }

    let (bytes, sha256) = hash(file).map_err(Flaw::Io)?;
    match recorded {
        Some(wanted) if wanted != sha256 => return Err(Failure::Recorded { found: sha256, wanted: wanted.into() }),
        Some(_) => checks.push(Check::RecordedSha256),
        None => {}
    }
    match doc.image.sha256.clone() {
        Some(wanted) if wanted != sha256 => return Err(Failure::Pinned { found: sha256, wanted }),
        Some(_) => checks.push(Check::PinnedSha256),
        None => {}
    }
    Ok(Verified { bytes, sha256, checks })
}

/// The checks that it passed, and the architectures of its boot loaders.
fn as_iso(file: &File, version: &TalosVersion) -> Result<(Vec<Check>, Vec<Arch>), Failure> {
    let (iso, wanted) = (iso::inspect(file)?, iso::label_for(&version.to_string()));
    if iso.label != wanted {
        return Err(Failure::Version { found: iso.label, wanted });
    }
    Ok((vec![Check::Iso9660, Check::Version], iso.loaders))
}

fn as_disk(file: &File, version: &TalosVersion) -> Result<(Vec<Check>, Vec<Arch>), Failure> {
    let (disk, mut checks) = (disk::inspect(file)?, vec![Check::Gpt]);
    match &disk.versions[..] {
        all if all.contains(version) => checks.push(Check::Version),
        [found, ..] => return Err(Failure::Kernel { found: found.clone().into(), wanted: version.clone().into() }),
        [] => progress::warn("the disk image lists no kernel in EFI/Linux, so its Talos version is not checked"),
    }
    Ok((checks, disk.loaders))
}

fn hash(mut file: File) -> io::Result<(u64, String)> {
    file.rewind()?;
    let (mut hasher, mut bytes, mut buffer) = (Sha256::new(), 0, vec![0; 1 << 20]);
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
