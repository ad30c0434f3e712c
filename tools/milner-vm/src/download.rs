//! Reads volumes and consoles through libvirt's streams.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::ops::Range;
use std::path::PathBuf;

use milner_libvirt::{Explain, Libvirt};
use milner_model::{Error, Result, Size};
use virt::storage_vol::StorageVol;
use virt::stream::Stream;
use virt::sys;

const READ: &str = "read from libvirt";
const WINDOW: u64 = Size::mib(16).0;

/// A stream, read like a file.
pub struct StreamReader(pub Stream);

impl Read for StreamReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.recv(buffer).to(READ).map_err(io::Error::other)?;
        usize::try_from(count).map_err(io::Error::other)
    }
}

/// A file in a pool, with the connection that it was found on.
pub struct Volume<'a> {
    pub libvirt: &'a Libvirt,
    pub handle: StorageVol,
}

impl Volume<'_> {
    pub fn path(&self) -> Result<PathBuf> {
        Ok(self.handle.path().to("find a volume")?.into())
    }

    /// The length of the file itself, whatever the size of the disk in it.
    pub fn length(&self) -> Result<Size> {
        let info = self.handle.info_flags(sys::VIR_STORAGE_VOL_GET_PHYSICAL);
        Ok(Size(info.to("measure a volume")?.allocation))
    }

    /// Reads these ranges of bytes, one after the other.
    pub fn download(&self, ranges: impl IntoIterator<Item = Range<u64>>) -> Download<'_> {
        Download {
            volume: self,
            // To libvirt, a length of nothing means all the rest.
            unopened: ranges
                .into_iter()
                .filter(|range| !range.is_empty())
                .collect(),
            window: None,
        }
    }

    pub fn read_text(&self) -> Result<String> {
        let path = self.path()?;
        let download = self.download(Some(0..self.length()?.0));
        milner_files::text_of(download).map_err(|cause| Error::io("read", &path, cause))
    }
}

/// A volume, read one window at a time. Where libvirt's daemons are split, one of them relays the
/// stream and buffers all that its reader has not yet taken.
pub struct Download<'a> {
    volume: &'a Volume<'a>,
    unopened: VecDeque<Range<u64>>,
    window: Option<StreamReader>,
}

impl Download<'_> {
    fn next_window(&mut self) -> Result<(), virt::error::Error> {
        if let Some(StreamReader(stream)) = self.window.take() {
            stream.finish()?;
        }
        if let Some(next) = self.unopened.pop_front() {
            let stream = Stream::new(&self.volume.libvirt.connection, 0)?;
            let end = next.end.min(next.start + WINDOW);
            self.volume
                .handle
                .download(&stream, next.start, end - next.start, 0)?;
            if end < next.end {
                self.unopened.push_front(end..next.end);
            }
            self.window = Some(StreamReader(stream));
        }
        Ok(())
    }
}

impl Read for Download<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if let Some(window) = &mut self.window {
                let count = window.read(buffer)?;
                if count > 0 {
                    return Ok(count);
                }
            } else if self.unopened.is_empty() {
                return Ok(0);
            }
            self.next_window().to(READ).map_err(io::Error::other)?;
        }
    }
}
