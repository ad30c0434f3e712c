//! How a call fails. Callers branch on [`Failure`], and `?` gives the common error.

use std::fmt;
use std::net::IpAddr;

use milner_model::{Code, Error, Layer, Obstacle};

pub type CallResult<T> = Result<T, CallError>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    /// Refused or dropped. A change that was sent may have been made.
    Unreachable,
    /// A change that was sent may have been made.
    Timeout,
    /// The server is not ready for this yet.
    NotNow,
    /// Someone else changed the object first.
    Conflict,
    AlreadyExists,
    NotFound,
    /// A live apply of a change that needs a reboot.
    NeedsReboot,
    /// The config or the object is not valid.
    Invalid,
    Denied,
    /// Not in this release, mode or role.
    Unsupported,
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CallError {
    pub failure: Failure,
    /// What the server or the network said.
    pub detail: String,
    /// Completes "cannot ...".
    action: String,
    server: Server,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Server {
    Talos(IpAddr),
    Kubernetes(String),
}

impl CallError {
    pub(crate) fn talos(ip: IpAddr, failure: Failure, action: &str, detail: String) -> Self {
        Self {
            failure,
            detail,
            action: action.into(),
            server: Server::Talos(ip),
        }
    }

    pub(crate) fn kubernetes(url: &str, failure: Failure, action: &str, detail: String) -> Self {
        Self {
            failure,
            detail,
            action: action.into(),
            server: Server::Kubernetes(url.into()),
        }
    }

    fn is_unanswered(&self) -> bool {
        matches!(self.failure, Failure::Unreachable | Failure::Timeout)
    }

    /// Whether the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        self.is_unanswered() || matches!(self.failure, Failure::NotNow | Failure::Conflict)
    }
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.server {
            Server::Talos(ip) => write!(f, "cannot {} on {ip}: {}", self.action, self.detail),
            Server::Kubernetes(url) => {
                write!(f, "cannot {} at {url}: {}", self.action, self.detail)
            }
        }
    }
}

impl std::error::Error for CallError {}

impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        let look = "`just status` shows which nodes answer; `just up` carries on from here";
        let (code, hint) = match error.server {
            Server::Talos(_) if error.failure == Failure::Invalid => {
                let hint = "correct the patches; `milner-talos render --node NAME` prints the \
                            whole config";
                return Error::input(Code::ConfigRejected, error, hint);
            }
            Server::Talos(_) if error.failure == Failure::NeedsReboot => (
                Code::NeedsReboot,
                "`just up` plans the restart that this change needs",
            ),
            Server::Talos(_) if error.is_unanswered() => (Code::TalosUnreachable, look),
            Server::Talos(_) => (Code::TalosFailed, "`just logs NODE` shows the node's log"),
            Server::Kubernetes(_) if error.is_unanswered() => (Code::KubernetesUnreachable, look),
            Server::Kubernetes(_) => (
                Code::KubernetesFailed,
                "`talosctl health` checks the control plane",
            ),
        };
        Error::failed(code, error, hint)
    }
}

/// A call that may succeed later, as what a wait is held by.
impl From<CallError> for Obstacle {
    fn from(error: CallError) -> Self {
        match error.server {
            _ if !error.is_unanswered() => Obstacle::other(error),
            Server::Talos(_) => Layer::Answer.because(error),
            Server::Kubernetes(_) => Layer::Kubernetes.because(error),
        }
    }
}

/// `None` where the call failed in this way, which the caller expects.
pub(crate) fn unless<T>(expected: Failure, outcome: CallResult<T>) -> CallResult<Option<T>> {
    match outcome {
        Err(error) if error.failure == expected => Ok(None),
        other => other.map(Some),
    }
}

/// The innermost cause of an error, which is the one that names what the network did.
pub(crate) fn root_cause(error: &dyn std::error::Error) -> Option<String> {
    let mut cause = error.source()?;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    Some(cause.to_string())
}
