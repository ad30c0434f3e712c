//! Why sops gave no text. Its own messages are never shown, since they can quote a value or a key.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::{ExitStatus, Output};

use milner_model::{Code, Error};

/// sops's exit status when no key opens the file.
const NO_DATA_KEY: i32 = 128;
/// Those for a value or a MAC that cannot be decrypted, and for a MAC that is wrong or missing.
const CHANGED: [i32; 4] = [24, 25, 51, 52];
/// A word of age's complaint about keys that it has tried. sops breaks its lines between any two words.
const KEYS_WERE_TRIED: &str = "recipients";

const NAME_THE_KEY: &str = "set SOPS_AGE_KEY_FILE to the full path of the age key that it is encrypted to; \
                            for another kind of key, `sops decrypt` on the file says what it lacks";

pub(super) enum Failure {
    CannotRun(io::Error),
    NoKey,
    WrongKey,
    Changed,
    NotText(io::Error),
    Other(ExitStatus),
}

impl Failure {
    pub fn of(output: &Output) -> Self {
        let complaint = String::from_utf8_lossy(&output.stderr);
        match output.status.code() {
            Some(NO_DATA_KEY) if complaint.contains(KEYS_WERE_TRIED) => Self::WrongKey,
            Some(NO_DATA_KEY) => Self::NoKey,
            Some(code) if CHANGED.contains(&code) => Self::Changed,
            _ => Self::Other(output.status),
        }
    }

    pub fn error(self, file: &Path) -> Error {
        let (why, hint) = match self {
            Self::CannotRun(cause) if cause.kind() == ErrorKind::NotFound => (
                "sops is not installed".into(),
                "run `scripts/setup sops`, and set SOPS_AGE_KEY_FILE to the full path of your age key",
            ),
            Self::CannotRun(cause) => (
                format!("sops does not start: {cause}"),
                "mend the `sops` that is on PATH",
            ),
            Self::NoKey => ("sops finds no key".into(), NAME_THE_KEY),
            Self::WrongKey => ("none of your keys opens it".into(), NAME_THE_KEY),
            Self::Changed => (
                "it was changed after sops encrypted it".into(),
                "bring back the file as it was, and change it only with `sops edit`",
            ),
            Self::NotText(cause) => (
                format!("once it is decrypted, {cause}"),
                "encrypt a YAML or JSON file",
            ),
            Self::Other(status) => (
                format!("sops cannot read it ({status})"),
                "`sops decrypt` on the file says why; every document in it must come from one `sops encrypt`",
            ),
        };
        let message = format!("cannot decrypt {}: {why}", file.display());
        Error::input(Code::CannotDecrypt, message, hint)
    }
}
