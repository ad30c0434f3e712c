//! Why an ISO or a disk image did not pass.

use std::fmt::Display;
use std::io;

use milner_model::{Code, Error, Exit};

const STALE_PIN: &str = "a pin fits one version, architecture and schematic, and goes stale when the Factory rebuilds; \
                         if you trust this image, update or remove image.sha256";

#[derive(Debug)]
pub struct Flaw {
    code: Code,
    /// Completes "the ISO cannot be used: ...".
    pub why: String,
}

impl Flaw {
    pub fn new(code: Code, why: impl Display) -> Self {
        let why = why.to_string();
        Self { code, why }
    }

    pub fn corrupt(why: impl Display) -> Self {
        Self::new(Code::IsoCorrupt, why)
    }

    pub fn truncated(actual: u64, declared: u64) -> Self {
        let why = format!("it is truncated: {actual} bytes of {declared}");
        Self::new(Code::IsoTruncated, why)
    }

    pub fn compression(cause: &io::Error) -> Self {
        let code = match cause.kind() {
            io::ErrorKind::UnexpectedEof => Code::IsoTruncated,
            _ => Code::IsoCorrupt,
        };
        Self::new(code, format!("it does not decompress: {cause}"))
    }

    /// `what` names the file, and `hint` says how to get a better one.
    pub fn report(&self, exit: Exit, what: &str, hint: &str) -> Error {
        let message = format!("{what} cannot be used: {}", self.why);
        match self.code {
            Code::IsoPin => Error::new(exit, self.code, message, STALE_PIN),
            code => Error::new(exit, code, message, hint),
        }
    }
}

impl From<io::Error> for Flaw {
    fn from(cause: io::Error) -> Self {
        Self::new(Code::IsoUnreadable, format!("it cannot be read: {cause}"))
    }
}
