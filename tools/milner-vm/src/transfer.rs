//! Moves bytes through libvirt's streams, so that no file under `data_root` is opened directly.

use std::io::{self, Read};

use milner_core::{Error, ResolvedImage, Result, Size, progress};
use milner_host::{Explain, Libvirt, send_hole};
use sha2::{Digest, Sha256};
use virt::storage_vol::StorageVol;
use virt::stream::Stream;
use virt::sys;

/// Two qcow2 clusters. It is below the limit on one message of every libvirt version.
const CHUNK: usize = 128 * 1024;
static ZEROS: [u8; CHUNK] = [0; CHUNK];

type Virt<T> = Result<T, virt::error::Error>;

/// A download, read like a file.
pub struct Download(pub Stream);

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.recv(buffer).map_err(|cause| io::Error::other(cause.message().to_owned()))?;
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
            Error::failed("io", format!("{label}: cannot read: {cause}"), "run the same command again")
        })?;
        if chunk.is_empty() {
            return Ok(hex::encode(hash.finalize()));
        }
        hash.update(&chunk);
        each(&chunk)?;
        bar.advance(chunk.len() as u64);
    }
}

fn send(stream: &Stream, mut chunk: &[u8]) -> Virt<()> {
    if chunk == &ZEROS[..chunk.len()] {
        return send_hole(stream, chunk.len() as u64);
    }
    while !chunk.is_empty() {
        chunk = chunk.get(stream.send(chunk)?.unsigned_abs()..).unwrap_or_default();
    }
    Ok(())
}

/// Writes `source` into a volume, leaving holes for its zeros, and returns its SHA-256.
fn write(label: &str, length: Size, source: &mut impl Read, libvirt: &Libvirt, target: &StorageVol) -> Result<String> {
    let action = format!("write {}", target.path().to("find a volume")?);
    let stream = Stream::new(&libvirt.connection, 0).to(&action)?;
    target.upload(&stream, 0, 0, sys::VIR_STORAGE_VOL_UPLOAD_SPARSE_STREAM).to(&action)?;
    match pump(label, length, source, |chunk| send(&stream, chunk).to(&action)) {
        Ok(hash) => {
            // Late errors, a full disk among them, show only here.
            stream.finish().to(&action)?;
            // libvirt leaves the bytes in the page cache, and the record is about to call them good.
            rustix::fs::sync();
            Ok(hash)
        }
        Err(error) => {
            let _ = stream.abort();
            Err(error)
        }
    }
}

fn download(
    libvirt: &Libvirt,
    volume: &StorageVol,
    read: impl FnOnce(&mut Download) -> Result<String>,
) -> Result<String> {
    let action = format!("read {}", volume.path().to("find a volume")?);
    let mut download = Download(Stream::new(&libvirt.connection, 0).to(&action)?);
    volume.download(&download.0, 0, 0, 0).to(&action)?;
    let hash = read(&mut download)?;
    download.0.finish().to(&action).map(|()| hash)
}

pub fn upload(libvirt: &Libvirt, iso: &ResolvedImage, target: &StorageVol) -> Result<()> {
    let mut file = std::fs::File::open(&iso.path).map_err(|cause| Error::io("read", &iso.path, cause))?;
    if write("uploading the ISO", Size(iso.bytes), &mut file, libvirt, target)? == iso.sha256 {
        return Ok(());
    }
    let message = format!("{} has changed since it was verified", iso.path.display());
    Err(Error::failed("iso-changed", message, "run `milner-image fetch` again"))
}

/// Copies a file byte for byte, then reads the copy back and compares the two.
pub fn copy(name: &str, source: (&Libvirt, &StorageVol), target: (&Libvirt, &StorageVol), length: Size) -> Result<()> {
    let sent =
        download(source.0, source.1, |bytes| write(&format!("copying {name}"), length, bytes, target.0, target.1))?;
    let stored = download(target.0, target.1, |bytes| pump(&format!("verifying {name}"), length, bytes, |_| Ok(())))?;
    if sent == stored && self::length(target.1)? == length {
        return Ok(());
    }
    let message = format!("the copy of {name} differs from the original, which is kept");
    Err(Error::failed("bad-copy", message, "check the drive under host.data_root, then run `just up` again"))
}
