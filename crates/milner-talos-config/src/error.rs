//! The errors that several modules raise.

use std::fmt::Display;
use std::path::Path;

use milner_model::{Code, Error};

pub(crate) fn crypto(cause: impl Display) -> Error {
    Error::failed(
        Code::Crypto,
        format!("cannot make a key or a certificate: {cause}"),
        "run the command again",
    )
}

pub(crate) fn damaged_secrets(path: &Path, why: &str) -> Error {
    Error::failed(
        Code::BadSecrets,
        format!("cannot use {}: {why}", path.display()),
        "move it away, then bring it back with `just restore ARCHIVE` or `milner-talos secrets import FILE`; \
         if no node was built from it, `just up` makes new secrets",
    )
}
