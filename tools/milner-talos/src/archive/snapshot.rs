//! Checks a snapshot of etcd as it passes, and holds it until its size is known.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::iter;
use std::path::Path;

use age::pq;
use age::stream::StreamWriter;
use milner_model::{Code, Error, Result};
use milner_talos_api::talos::Client;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const HASH_BYTES: usize = 32;
/// The database is a whole number of these.
const SECTOR: u64 = 512;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub bytes: u64,
    /// Of the database, as etcd appended it.
    pub sha256: String,
}

/// Passes a snapshot on. etcd ends one with the SHA-256 of all that came before.
pub struct Checked<W> {
    sink: W,
    hasher: Sha256,
    tail: Vec<u8>,
    bytes: u64,
}

impl<W> Checked<W> {
    pub fn new(sink: W) -> Self {
        Self {
            sink,
            hasher: Sha256::new(),
            tail: Vec::new(),
            bytes: 0,
        }
    }

    /// `None` unless the snapshot was whole.
    pub fn finish(self) -> Option<(W, Summary)> {
        let is_whole = self.bytes > SECTOR
            && self.bytes % SECTOR == HASH_BYTES as u64
            && self.hasher.finalize()[..] == self.tail;
        let summary = Summary {
            bytes: self.bytes,
            sha256: hex::encode(&self.tail),
        };
        is_whole.then_some((self.sink, summary))
    }
}

impl<W: Write> Write for Checked<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.sink.write_all(bytes)?;
        self.bytes += bytes.len() as u64;
        self.tail.extend_from_slice(bytes);
        let settled = self.tail.len().saturating_sub(HASH_BYTES);
        self.hasher.update(self.tail.drain(..settled));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }
}

/// A whole snapshot in a file that has no name, under a key that is only in memory.
///
/// tar wants a member's size first, and etcd does not tell it.
pub struct Download {
    file: File,
    key: pq::Identity,
    pub summary: Summary,
}

impl Download {
    pub async fn take(client: &Client, folder: &Path) -> Result<Self> {
        let unwritable = |cause: io::Error| Error::io("write to", folder, cause);
        let key = pq::Identity::generate();
        let mut sink = Checked::new(encrypted_file(folder, &key).map_err(unwritable)?);
        let mut snapshot = client.etcd_snapshot().await?;
        while let Some(chunk) = snapshot.next().await? {
            sink.write_all(&chunk).map_err(unwritable)?;
        }
        let Some((sink, summary)) = sink.finish() else {
            let message = "the snapshot of etcd does not match its own hash: it was cut short or damaged on the way";
            let hint = "no archive was written or deleted; run `just backup` again";
            return Err(Error::failed(Code::BadSnapshot, message, hint));
        };
        let file = sink
            .finish()
            .and_then(|file| Ok(file.into_inner()?))
            .map_err(unwritable)?;
        Ok(Self { file, key, summary })
    }

    pub fn into_reader(mut self) -> io::Result<impl Read> {
        self.file.rewind()?;
        let decryptor =
            age::Decryptor::new_buffered(BufReader::new(self.file)).map_err(io::Error::other)?;
        decryptor
            .decrypt(iter::once(&self.key as _))
            .map_err(io::Error::other)
    }
}

fn encrypted_file(folder: &Path, key: &pq::Identity) -> io::Result<StreamWriter<BufWriter<File>>> {
    let file = BufWriter::new(tempfile::tempfile_in(folder)?);
    let encryptor = age::Encryptor::with_recipients(iter::once(&key.to_public() as _));
    encryptor.map_err(io::Error::other)?.wrap_output(file)
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn snapshot() -> Vec<u8> {
        let mut bytes: Vec<u8> = (0..128u32)
            .flat_map(|seed| Sha256::digest(seed.to_be_bytes()))
            .collect();
        bytes.extend(Sha256::digest(&bytes));
        bytes
    }

    pub fn check(bytes: &[u8], chunk: usize) -> Option<Summary> {
        let mut checked = Checked::new(Vec::new());
        bytes
            .chunks(chunk)
            .for_each(|chunk| checked.write_all(chunk).unwrap());
        checked
            .finish()
            .inspect(|(passed, _)| assert_eq!(passed, bytes))
            .map(|(_, summary)| summary)
    }

    #[test]
    fn only_a_whole_snapshot_passes_however_it_is_cut_up() {
        let whole = snapshot();
        for chunk in [1, 31, 32, 33, 1024, 10_000] {
            assert_eq!(check(&whole, chunk).unwrap().bytes, 4096 + 32);
        }
        for length in [0, 32, 512 + 32, 4096, 4096 + 31] {
            assert_eq!(check(&whole[..length], 1024), None, "{length}");
        }
        let mut flipped = whole;
        flipped[700] ^= 1;
        assert_eq!(check(&flipped, 1024), None);
    }
}
