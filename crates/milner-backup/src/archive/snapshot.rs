//! Checks a snapshot of etcd as it passes.

use std::io::{self, Write};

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
