//! How a call fails. Callers branch on [`Failure`], and `?` gives the common error.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use milner_core::Error;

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
        Self { failure, detail, action: action.into(), server: Server::Talos(ip) }
    }

    pub(crate) fn kubernetes(url: &str, failure: Failure, action: &str, detail: String) -> Self {
        Self { failure, detail, action: action.into(), server: Server::Kubernetes(url.into()) }
    }

    /// Whether the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self.failure, Failure::Unreachable | Failure::Timeout | Failure::NotNow | Failure::Conflict)
    }
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.server {
            Server::Talos(ip) => write!(f, "cannot {} on {ip}: {}", self.action, self.detail),
            Server::Kubernetes(url) => write!(f, "cannot {} at {url}: {}", self.action, self.detail),
        }
    }
}

impl std::error::Error for CallError {}

impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        let look = "`just status` shows which nodes answer; `just up` carries on from here";
        match (&error.server, error.failure) {
            (Server::Talos(_), Failure::Invalid) => Error::input(
                "config-rejected",
                &error,
                "correct the patches; `milner-talos render --node NAME` prints the whole config",
            ),
            (Server::Talos(_), Failure::NeedsReboot) => {
                Error::failed("needs-reboot", &error, "`just up` plans the restart that this change needs")
            }
            (Server::Talos(_), Failure::Unreachable | Failure::Timeout) => {
                Error::failed("talos-unreachable", &error, look)
            }
            (Server::Talos(_), _) => Error::failed("talos-failed", &error, "`just logs NODE` shows the node's log"),
            (Server::Kubernetes(_), Failure::Unreachable | Failure::Timeout) => {
                Error::failed("kubernetes-unreachable", &error, look)
            }
            (Server::Kubernetes(_), _) => {
                Error::failed("kubernetes-failed", &error, "`talosctl health` checks the control plane")
            }
        }
    }
}

pub(crate) fn drain_timeout(node: &str, limit: Duration, reasons: &[String]) -> Error {
    let reasons = if reasons.is_empty() { "Kubernetes did not answer".into() } else { reasons.join("; ") };
    Error::failed(
        "drain-timeout",
        format!("{node} was not drained within {limit:?}: {reasons}"),
        "`kubectl get pdb -A` lists the disruption budgets; make room in them or raise cluster.drain_timeout, and run again",
    )
}
