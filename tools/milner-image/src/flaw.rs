//! What can be wrong with the structure of an ISO or a disk image.

use std::io;

/// Each completes "the ISO cannot be used: ...".
#[derive(Debug, thiserror::Error)]
pub enum Flaw {
    #[error("it is not an ISO 9660 image")]
    NotIso,
    #[error("it has no GPT for sectors of 512 bytes")]
    NotGpt,
    #[error("it has no partition named {0}")]
    NoPartition(&'static str),
    #[error("it does not decompress: {0}")]
    Compression(io::Error),
    #[error("it is truncated: {actual} bytes of {declared}")]
    Truncated { actual: u64, declared: u64 },
    #[error("its directory tree is corrupt")]
    Tree,
    #[error("it cannot be read: {0}")]
    Io(#[from] io::Error),
}
