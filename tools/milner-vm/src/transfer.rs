//! Writes volumes through libvirt's streams, and reads back what was written.
//!
//! No file under `data_root` is opened directly.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use milner_cli::progress;
use milner_libvirt::{Explain, Libvirt, send_hole};
use milner_model::vms::{FetchedImage, Format};
use milner_model::{Boot, Code, Error, ResolvedImage, Result, Size};
use sha2::{Digest, Sha256};
use virt::stream::Stream;
use virt::sys;

use crate::download::Volume;

/// Two qcow2 clusters. It is below the limit on one message of every libvirt version.
const CHUNK: usize = 128 * 1024;
/// More than libvirt can have taken from a stream and not yet written.
const IN_FLIGHT: u64 = Size::mib(2).0;
/// Running guests may be filling the same drive.
const BETWEEN_CHECKS: u64 = Size::mib(64).0;
static ZEROS: [u8; CHUNK] = [0; CHUNK];

/// Refuses a write that would fill the drive. libvirt may hang, crash or report success when a
/// stream does.
/// Returns how much may be written before the next check.
pub fn check_room(libvirt: &Libvirt, file: &Path, needed: Size) -> Result<u64> {
    match libvirt.system.space(file).map(|space| space.free) {
        Some(free) if free.0 < needed.0.saturating_add(IN_FLIGHT) => Err(Error::failed(
            Code::NoSpace,
            format!(
                "cannot write {}: No space left on its drive, which has {} free",
                file.display(),
                free.rounded()
            ),
            "free some space under host.data_root, then run the same command again",
        )),
        free => Ok(free.map_or(u64::MAX, |it| it.0 / 4).min(BETWEEN_CHECKS)),
    }
}

/// A verified image on this machine.
pub struct Source {
    pub path: PathBuf,
    pub bytes: u64,
    sha256: String,
    noun: &'static str,
    /// Its holes may be gigabytes, so they are not read back.
    is_sparse: bool,
}

impl From<&ResolvedImage> for Source {
    fn from(image: &ResolvedImage) -> Self {
        Self {
            path: image.path.clone(),
            bytes: image.bytes,
            sha256: image.sha256.clone(),
            noun: image.boot.noun(),
            is_sparse: image.boot == Boot::Disk,
        }
    }
}

impl From<&FetchedImage> for Source {
    fn from(image: &FetchedImage) -> Self {
        Self {
            path: image.path.clone(),
            bytes: image.bytes,
            sha256: image.sha256.clone(),
            noun: "cloud image",
            is_sparse: image.format == Format::Raw,
        }
    }
}

pub fn upload(image: &Source, target: &Volume) -> Result<()> {
    let file = File::open(&image.path).map_err(|cause| Error::io("read", &image.path, cause))?;
    let name = format!("the {}", image.noun);
    let transfer = Transfer::new(&name, Size(image.bytes), target)?;
    let sent = if image.is_sparse {
        let mut data = Data::default();
        let sent = transfer.send("uploading", file, |chunk| data.note(chunk))?;
        transfer.verify(data.ranges, &hex::encode(data.hash.finalize()))?;
        sent
    } else {
        transfer.send_and_verify("uploading", file)?
    };
    if sent == image.sha256 {
        return Ok(());
    }
    Err(Error::failed(
        Code::IsoChanged,
        format!("{} has changed since it was verified", image.path.display()),
        "run `milner-image fetch` again",
    ))
}

pub fn write(name: &str, bytes: &[u8], target: &Volume) -> Result<()> {
    let transfer = Transfer::new(name, Size(bytes.len() as u64), target)?;
    transfer.send_and_verify("copying", bytes)?;
    Ok(())
}

/// Writes an image, and reads all of it back.
pub fn restore(name: &str, image: impl Read, target: &Volume, length: Size) -> Result<()> {
    Transfer::new(name, length, target)?.send_and_verify("restoring", image)?;
    Ok(())
}

/// The same where nothing is deleted on the strength of it, so only its last data is read back. libvirt writes a stream
/// in order and stops at its first failure, which it does not always report.
pub fn refill(name: &str, image: impl Read, target: &Volume, length: Size) -> Result<()> {
    let transfer = Transfer::new(name, length, target)?;
    let (mut position, mut last, mut bytes) = (0, 0..0, Vec::new());
    transfer.send("restoring", image, |chunk| {
        let end = position + chunk.len() as u64;
        if !is_zero(chunk) {
            last = position..end;
            chunk.clone_into(&mut bytes);
        }
        position = end;
    })?;
    transfer.verify(vec![last], &hex::encode(Sha256::digest(bytes)))
}

/// Copies a file byte for byte.
pub fn copy(name: &str, source: &Volume, target: &Volume, length: Size) -> Result<()> {
    let transfer = Transfer::new(name, length, target)?;
    transfer.send_and_verify("copying", source.download(Some(0..length.0)))?;
    if source.length()? == length {
        return Ok(());
    }
    Err(Error::failed(
        Code::BadCopy,
        format!("{name} changed while it was copied, and is kept where it is"),
        "run `just up` again",
    ))
}

/// The filling of one volume.
struct Transfer<'a> {
    /// What the progress bar calls the file.
    name: &'a str,
    length: Size,
    target: &'a Volume<'a>,
    path: PathBuf,
}

impl<'a> Transfer<'a> {
    fn new(name: &'a str, length: Size, target: &'a Volume) -> Result<Self> {
        let path = target.path()?;
        Ok(Self {
            name,
            length,
            target,
            path,
        })
    }

    /// Returns the SHA-256 of `source`.
    fn send_and_verify(&self, verb: &str, source: impl Read) -> Result<String> {
        let sent = self.send(verb, source, |_| {})?;
        let whole = 0..self.length.0;
        self.verify(vec![whole], &sent)?;
        Ok(sent)
    }

    /// Writes `source`, leaving holes for its zeros. Returns its SHA-256.
    fn send(
        &self,
        verb: &str,
        source: impl Read,
        mut inspect: impl FnMut(&[u8]),
    ) -> Result<String> {
        let action = format!("write {}", self.path.display());
        let mut upload = Upload::begin(self.target).to(&action)?;
        let label = format!("{verb} {}", self.name);
        let mut allowance = 0;
        let sent = read_chunks(&label, self.length.0, source, |chunk| {
            inspect(chunk);
            if !is_zero(chunk) {
                allowance = match allowance {
                    0 => check_room(self.target.libvirt, &self.path, Size(0))?,
                    left => left,
                }
                .saturating_sub(chunk.len() as u64);
            }
            upload.send(chunk).to(&action)
        });
        if sent.is_err() {
            let _ = upload.stream.abort();
            return sent;
        }
        upload.end_hole().to(&action)?;
        upload.stream.finish().to(&action)?;
        // libvirt leaves the bytes in the page cache, and the record is about to call them good.
        self.target.libvirt.system.sync()?;
        sent
    }

    /// Checks the SHA-256 of these ranges, and the length of the whole.
    fn verify(&self, ranges: Vec<Range<u64>>, expected: &str) -> Result<()> {
        let label = format!("verifying {}", self.name);
        let bytes = ranges.iter().map(|range| range.end - range.start).sum();
        let stored = read_chunks(&label, bytes, self.target.download(ranges), |_| Ok(()))?;
        if stored == expected && self.target.length()? == self.length {
            return Ok(());
        }
        Err(Error::failed(
            Code::BadCopy,
            format!(
                "{} differs from what was written to it; the original is kept",
                self.path.display()
            ),
            "check the drive under host.data_root, then run the same command again",
        ))
    }
}

/// Hands `source` to `each` in chunks, under a progress bar, and returns its SHA-256.
fn read_chunks(
    label: &str,
    bytes: u64,
    mut source: impl Read,
    mut each: impl FnMut(&[u8]) -> Result<()>,
) -> Result<String> {
    let mut bar = progress::Bytes::new(label, Some(bytes));
    let mut hash = Sha256::new();
    let mut chunk = Vec::with_capacity(CHUNK);
    loop {
        chunk.clear();
        let read = source.by_ref().take(CHUNK as u64).read_to_end(&mut chunk);
        if read.map_err(|cause| read_error(label, cause))? == 0 {
            return Ok(hex::encode(hash.finalize()));
        }
        hash.update(&chunk);
        each(&chunk)?;
        bar.advance(chunk.len() as u64);
    }
}

/// A download's error is milner's own already.
fn read_error(label: &str, cause: io::Error) -> Error {
    match cause.downcast() {
        Ok(error) => error,
        Err(cause) => Error::failed(
            Code::Io,
            format!("{label}: cannot read: {cause}"),
            "run the same command again",
        ),
    }
}

fn is_zero(chunk: &[u8]) -> bool {
    chunk == &ZEROS[..chunk.len()]
}

/// The parts of an upload that are not holes, and their hash.
#[derive(Default)]
struct Data {
    ranges: Vec<Range<u64>>,
    hash: Sha256,
    position: u64,
}

impl Data {
    fn note(&mut self, chunk: &[u8]) {
        let range = self.position..self.position + chunk.len() as u64;
        self.position = range.end;
        if is_zero(chunk) {
            return;
        }
        self.hash.update(chunk);
        match self.ranges.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => self.ranges.push(range),
        }
    }
}

/// An upload that leaves one hole for each run of zeros.
struct Upload {
    stream: Stream,
    /// The zeros that have not been sent yet.
    hole: u64,
}

impl Upload {
    fn begin(target: &Volume) -> Result<Self, virt::error::Error> {
        let stream = Stream::new(&target.libvirt.connection, 0)?;
        let flags = sys::VIR_STORAGE_VOL_UPLOAD_SPARSE_STREAM;
        target.handle.upload(&stream, 0, 0, flags)?;
        Ok(Self { stream, hole: 0 })
    }

    fn end_hole(&mut self) -> Result<(), virt::error::Error> {
        match std::mem::take(&mut self.hole) {
            0 => Ok(()),
            length => send_hole(&self.stream, length),
        }
    }

    fn send(&mut self, mut chunk: &[u8]) -> Result<(), virt::error::Error> {
        if is_zero(chunk) {
            self.hole += chunk.len() as u64;
            return Ok(());
        }
        self.end_hole()?;
        while !chunk.is_empty() {
            let sent = self.stream.send(chunk)?.unsigned_abs();
            chunk = chunk.get(sent..).unwrap_or_default();
        }
        Ok(())
    }
}
