//! The one error type: a stable code, the cause, the fix and an exit code.

use std::fmt::{self, Display};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{Code, Spec};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a tool ended without doing its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "u8", try_from = "u8")]
pub enum Exit {
    Failed = 1,
    BadInput = 2,
    NoConsent = 3,
    CheckFound = 4,
}

impl From<Exit> for u8 {
    fn from(exit: Exit) -> u8 {
        exit as u8
    }
}

impl TryFrom<u8> for Exit {
    type Error = String;

    fn try_from(code: u8) -> Result<Self, String> {
        [
            Self::Failed,
            Self::BadInput,
            Self::NoConsent,
            Self::CheckFound,
        ]
        .into_iter()
        .find(|exit| *exit as u8 == code)
        .ok_or_else(|| format!("{code} is not the exit code of a failure"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    /// The earlier stage that reported this error; `None` while it is this tool's own.
    pub tool: Option<String>,
    pub code: Code,
    pub exit: Exit,
    pub message: String,
    #[serde(default)]
    pub hint: String,
}

impl Error {
    pub fn new(exit: Exit, code: Code, message: impl Display, hint: impl Display) -> Self {
        Self {
            tool: None,
            code,
            exit,
            message: message.to_string(),
            hint: hint.to_string(),
        }
    }

    /// The work could not be done (exit 1).
    pub fn failed(code: Code, message: impl Display, hint: impl Display) -> Self {
        Self::new(Exit::Failed, code, message, hint)
    }

    /// The flags, config or document are wrong (exit 2).
    pub fn input(code: Code, message: impl Display, hint: impl Display) -> Self {
        Self::new(Exit::BadInput, code, message, hint)
    }

    /// A file operation failed; `action` completes "cannot ...".
    pub fn io(action: &str, path: &Path, cause: impl Display) -> Self {
        Self::failed(
            Code::Io,
            format!("cannot {action} {}: {cause}", path.display()),
            "check the path, its permissions and the free space",
        )
    }

    /// Names the host, where the cluster has several, and the keys of its own table.
    pub fn on_host(self, spec: &Spec, name: &str) -> Self {
        let Some(host) = spec.host_named(name).filter(|_| spec.has_several_hosts()) else {
            return self;
        };
        Self {
            message: format!("on the host {name}: {}", host.reword(&self.message)),
            hint: host.reword(&self.hint),
            ..self
        }
    }

    /// Folds the failures of work that carried on past each one into a single report.
    pub fn gather(errors: impl IntoIterator<Item = Error>) -> Result<()> {
        let mut errors = errors.into_iter();
        let Some(mut all) = errors.next() else {
            return Ok(());
        };
        // Once the connection is lost every later call fails too, which is no news.
        let is_lost = all.code == Code::LibvirtLost;
        for error in errors.filter(|error| !(is_lost && error.code == Code::LibvirtLost)) {
            for (text, more) in [
                (&mut all.message, error.message),
                (&mut all.hint, error.hint),
            ] {
                if !text.contains(&more) {
                    text.push('\n');
                    text.push_str(&more);
                }
            }
        }
        Err(all)
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
