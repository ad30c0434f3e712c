//! Deleting a file that may be gone already.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use milner_model::{Error, Result};

pub fn remove_if_present(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(cause) if cause.kind() != ErrorKind::NotFound => Err(Error::io("delete", path, cause)),
        _ => Ok(()),
    }
}
