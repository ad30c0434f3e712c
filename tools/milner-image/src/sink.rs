//! Where a download goes: into a file as it is, or through zstd into a sparse one.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use milner_model::Boot;
use sha2::{Digest, Sha256};
use zstd::stream::raw::{DParameter, Decoder};
use zstd::stream::zio::Writer;

/// The decoder holds a whole window in memory. Talos's imager uses 8 MiB, and this allows 16.
const WINDOW_LOG_MAX: u32 = 24;
const BLOCK: usize = 4096;

/// Leaves a hole for each block of zeros. Talos's disk image is gigabytes of them.
pub struct Sparse {
    file: File,
    length: u64,
}

impl Write for Sparse {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let is_zero = |block: &[u8]| block == &[0; BLOCK][..block.len()];
        let is_hole = bytes.chunks(BLOCK).next().is_none_or(is_zero);
        let run = bytes
            .chunks(BLOCK)
            .take_while(|block| is_zero(block) == is_hole)
            .map(<[u8]>::len)
            .sum();
        if !is_hole {
            self.file.write_all_at(&bytes[..run], self.length)?;
        }
        self.length += run as u64;
        Ok(run)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.set_len(self.length)
    }
}

/// An error with no OS code is the decoder's.
pub enum Sink {
    Plain(File),
    Unpacking(Box<Writer<Sparse, Decoder<'static>>>, Sha256),
}

impl Sink {
    pub fn create(path: &Path, boot: Boot) -> io::Result<Self> {
        let file = File::create(path)?;
        if boot == Boot::Iso {
            return Ok(Self::Plain(file));
        }
        let mut decoder = Decoder::new()?;
        decoder.set_parameter(DParameter::WindowLogMax(WINDOW_LOG_MAX))?;
        Ok(Self::Unpacking(
            Box::new(Writer::new(Sparse { file, length: 0 }, decoder)),
            Sha256::new(),
        ))
    }

    pub fn take(&mut self, chunk: &[u8]) -> io::Result<()> {
        match self {
            Self::Plain(file) => file.write_all(chunk),
            Self::Unpacking(writer, hash) => {
                hash.update(chunk);
                writer.write_all(chunk)
            }
        }
    }

    /// The SHA-256 of what came, where the file holds something else.
    pub fn finish(self) -> io::Result<Option<String>> {
        let Self::Unpacking(mut writer, hash) = self else {
            return Ok(None);
        };
        writer.finish()?;
        writer.writer_mut().flush()?;
        Ok(Some(hex::encode(hash.finalize())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_that_would_take_too_much_memory_is_refused() {
        // A frame's magic number, no flags, and its window's logarithm less ten.
        let header = |window_log: u8| [0x28, 0xb5, 0x2f, 0xfd, 0, (window_log - 10) << 3];
        let take = |window_log| {
            Sink::create(Path::new("/dev/null"), Boot::Disk)
                .unwrap()
                .take(&header(window_log))
        };
        take(23).unwrap();
        assert!(
            take(25)
                .unwrap_err()
                .to_string()
                .contains("too much memory")
        );
    }
}
