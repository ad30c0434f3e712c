//! Moves bytes through libvirt's streams, so that no file under `data_root` is opened directly.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use milner_core::{Boot, Error, ResolvedImage, Result, Size, progress};
use milner_host::{Explain, Libvirt, send_hole};
use sha2::{Digest, Sha256};
use virt::storage_vol::StorageVol;
use virt::stream::Stream;
use virt::sys;

/// Two qcow2 clusters. It is below the limit on one message of every libvirt version.
const CHUNK: usize = 128 * 1024;
const WINDOW: u64 = Size::mib(16).0;
/// More than libvirt can have taken from a stream and not yet written.
const IN_FLIGHT: u64 = Size::mib(2).0;
static ZEROS: [u8; CHUNK] = [0; CHUNK];

type Virt<T> = Result<T, virt::error::Error>;

/// A download, read like a file.
pub struct Download(pub Stream);

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.recv(buffer).to("read from libvirt").map_err(io::Error::other)?;
        usize::try_from(count).map_err(io::Error::other)
    }
}

/// The length of the file itself, whatever the size of the disk in it.
pub fn length(volume: &StorageVol) -> Result<Size> {
    volume.info_flags(sys::VIR_STORAGE_VOL_GET_PHYSICAL).map(|info| Size(info.allocation)).to("measure a volume")
}

/// Hands `source` to `each` in chunks, under a progress bar, and returns its SHA-256.
fn pump(
    label: &str,
    length: Size,
    source: &mut impl Read,
    mut each: impl FnMut(&[u8]) -> Result<()>,
) -> Result<String> {
    let mut bar = progress::Bytes::new(label, Some(length.0));
    let (mut hash, mut chunk) = (Sha256::new(), Vec::with_capacity(CHUNK));
    loop {
        chunk.clear();
        source.take(CHUNK as u64).read_to_end(&mut chunk).map_err(|cause| {
            let other =
                |cause| Error::failed("io", format!("{label}: cannot read: {cause}"), "run the same command again");
            cause.downcast().unwrap_or_else(other)
        })?;
        if chunk.is_empty() {
            return Ok(hex::encode(hash.finalize()));
        }
        hash.update(&chunk);
        each(&chunk)?;
        bar.advance(chunk.len() as u64);
    }
}

fn is_zero(chunk: &[u8]) -> bool {
    chunk == &ZEROS[..chunk.len()]
}

/// The parts of an upload that are not holes, and their hash.
#[derive(Default)]
struct Data {
    ranges: VecDeque<Range<u64>>,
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
        match self.ranges.back_mut().filter(|last| last.end == range.start) {
            Some(last) => last.end = range.end,
            None => self.ranges.push_back(range),
        }
    }
}

/// An upload that leaves one hole for each run of zeros.
struct Upload {
    stream: Stream,
    hole: u64,
}

impl Upload {
    fn end_hole(&mut self) -> Virt<()> {
        match std::mem::take(&mut self.hole) {
            0 => Ok(()),
            length => send_hole(&self.stream, length),
        }
    }

    fn send(&mut self, mut chunk: &[u8]) -> Virt<()> {
        if is_zero(chunk) {
            self.hole += chunk.len() as u64;
            return Ok(());
        }
        self.end_hole()?;
        while !chunk.is_empty() {
            chunk = chunk.get(self.stream.send(chunk)?.unsigned_abs()..).unwrap_or_default();
        }
        Ok(())
    }
}

/// Refuses a write that would fill the drive. libvirt may hang, crash or report success when a stream does.
pub fn check_room(file: &Path, needed: Size) -> Result<()> {
    match milner_host::free_space(file).filter(|free| free.0 < needed.0.saturating_add(IN_FLIGHT)) {
        None => Ok(()),
        Some(free) => Err(Error::failed(
            "no-space",
            format!("cannot write {}: No space left on its drive, which has {} free", file.display(), free.rounded()),
            "free some space under host.data_root, then run the same command again",
        )),
    }
}

/// Writes `source` into a volume, leaving holes for its zeros, and reads it back. Returns its SHA-256.
///
/// With `data`, the holes are not read back. They are gigabytes of a disk image.
fn write(
    verb: &str,
    name: &str,
    length: Size,
    source: &mut impl Read,
    (libvirt, target): (&Libvirt, &StorageVol),
    mut data: Option<Data>,
) -> Result<String> {
    let path = PathBuf::from(target.path().to("find a volume")?);
    let action = format!("write {}", path.display());
    let mut upload = Upload { stream: Stream::new(&libvirt.connection, 0).to(&action)?, hole: 0 };
    target.upload(&upload.stream, 0, 0, sys::VIR_STORAGE_VOL_UPLOAD_SPARSE_STREAM).to(&action)?;
    let sent = pump(&format!("{verb} {name}"), length, source, |chunk| {
        data.iter_mut().for_each(|data| data.note(chunk));
        // Running guests may be filling the same drive.
        check_room(&path, Size(0)).and_then(|()| upload.send(chunk).to(&action))
    });
    let sent = match sent {
        Ok(hash) => upload.end_hole().and_then(|()| upload.stream.finish()).to(&action).map(|()| hash)?,
        Err(error) => {
            let _ = upload.stream.abort();
            return Err(error);
        }
    };
    // libvirt leaves the bytes in the page cache, and the record is about to call them good.
    rustix::fs::sync();

    let mut windows = Windows::new((libvirt, target), length);
    let expected = match data {
        Some(Data { ranges, hash, .. }) => {
            windows.rest = ranges;
            hex::encode(hash.finalize())
        }
        None => sent.clone(),
    };
    let to_read = Size(windows.rest.iter().map(|range| range.end - range.start).sum());
    let stored = pump(&format!("verifying {name}"), to_read, &mut windows, |_| Ok(()))?;
    if expected == stored && self::length(target)? == length {
        return Ok(sent);
    }
    let message = format!("{} differs from what was written to it; the original is kept", path.display());
    Err(Error::failed("bad-copy", message, "check the drive under host.data_root, then run the same command again"))
}

/// A volume, downloaded one window at a time. Where libvirt's daemons are split, one of them relays
/// the stream and buffers all that its reader has not yet taken.
struct Windows<'a> {
    libvirt: &'a Libvirt,
    volume: &'a StorageVol,
    /// The bytes that no window has been opened on yet.
    rest: VecDeque<Range<u64>>,
    open: Option<Download>,
}

impl<'a> Windows<'a> {
    fn new((libvirt, volume): (&'a Libvirt, &'a StorageVol), length: Size) -> Self {
        Self { libvirt, volume, rest: std::iter::once(0..length.0).filter(|all| !all.is_empty()).collect(), open: None }
    }

    fn slide(&mut self) -> Virt<()> {
        self.open.take().map(|Download(stream)| stream.finish()).transpose()?;
        if let Some(next) = self.rest.pop_front() {
            let stream = Stream::new(&self.libvirt.connection, 0)?;
            let end = next.end.min(next.start + WINDOW);
            self.volume.download(&stream, next.start, end - next.start, 0)?;
            if end < next.end {
                self.rest.push_front(end..next.end);
            }
            self.open = Some(Download(stream));
        }
        Ok(())
    }
}

impl Read for Windows<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.open.as_mut().map(|window| window.read(buffer)).transpose()? {
                None if self.rest.is_empty() => return Ok(0),
                None | Some(0) => self.slide().to("read from libvirt").map_err(io::Error::other)?,
                Some(count) => return Ok(count),
            }
        }
    }
}

pub fn upload(libvirt: &Libvirt, iso: &ResolvedImage, target: &StorageVol) -> Result<()> {
    let mut file = std::fs::File::open(&iso.path).map_err(|cause| Error::io("read", &iso.path, cause))?;
    let (name, data) = (format!("the {}", iso.boot.noun()), (iso.boot == Boot::Disk).then(Data::default));
    if write("uploading", &name, Size(iso.bytes), &mut file, (libvirt, target), data)? == iso.sha256 {
        return Ok(());
    }
    let message = format!("{} has changed since it was verified", iso.path.display());
    Err(Error::failed("iso-changed", message, "run `milner-image fetch` again"))
}

pub fn write_text(libvirt: &Libvirt, name: &str, text: &str, target: &StorageVol) -> Result<()> {
    write("copying", name, Size(text.len() as u64), &mut text.as_bytes(), (libvirt, target), None).map(drop)
}

pub fn read_text(libvirt: &Libvirt, source: &StorageVol) -> Result<String> {
    let path = PathBuf::from(source.path().to("find a volume")?);
    let download = Windows::new((libvirt, source), length(source)?);
    milner_core::files::text_of(download).map_err(|cause| Error::io("read", &path, cause))
}

/// Copies a file byte for byte.
pub fn copy(name: &str, source: (&Libvirt, &StorageVol), target: (&Libvirt, &StorageVol), length: Size) -> Result<()> {
    write("copying", name, length, &mut Windows::new(source, length), target, None)?;
    if self::length(source.1)? == length {
        return Ok(());
    }
    Err(Error::failed(
        "bad-copy",
        format!("{name} changed while it was copied, and is kept where it is"),
        "run `just up` again",
    ))
}
