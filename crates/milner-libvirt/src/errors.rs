//! libvirt's errors, in words that name a fix.

use std::fmt::Display;

use milner_model::spec::Host;
use milner_model::{Code, Error, Result};
use virt::error::ErrorNumber::{NoDomain, NoNetwork, NoStoragePool, NoStorageVolume};

/// The outcome of a call to libvirt.
pub(crate) type Virt<T> = Result<T, virt::error::Error>;

/// What libvirt's message may hold, with the code and the hint for it. The first that fits counts.
const KNOWN: &[(&[&str], Code, &str)] = &[
    (
        &["No space left", "Disk quota exceeded"],
        Code::NoSpace,
        "free some space under host.data_root, then run the same command again",
    ),
    (
        &[
            "End of file while reading",
            "client socket is closed",
            "Broken pipe",
            "Connection reset",
            "keepalive",
        ],
        Code::LibvirtLost,
        "libvirt stopped or restarted; run the same command again, and it carries on from here",
    ),
    (
        &["Failed to connect socket"],
        Code::NoLibvirt,
        "start libvirt's daemons; `scripts/setup host` installs and enables them",
    ),
    (
        &[
            "failed to create listening socket",
            "failed to bind DHCP server socket",
        ],
        Code::PortTaken,
        "the network needs ports 53 and 67; `sudo ss -tulpn 'sport = :53 or sport = :67'` names the program \
         that holds one, which must listen on its own addresses only",
    ),
    (
        &["Cannot access storage file", "Permission denied"],
        Code::Libvirt,
        "QEMU's user must be able to enter every folder above host.data_root; `just doctor` names the one that is closed",
    ),
    (
        &["firmware"],
        Code::NoFirmware,
        "install UEFI firmware without Secure Boot (edk2); `scripts/setup host` does",
    ),
    (
        &["Cannot allocate memory", "cannot set up guest memory"],
        Code::NoMemory,
        "give the nodes less memory, or stop other VMs",
    ),
];

/// Turns a libvirt error into milner's.
pub trait Explain<T> {
    /// `action` completes "cannot ...".
    fn to(self, action: impl Display) -> Result<T>;
}

impl<T> Explain<T> for Virt<T> {
    fn to(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| explain(&action, cause.message()))
    }
}

fn explain(action: &dyn Display, cause: &str) -> Error {
    let message = format!("cannot {action}: {cause}");
    for (fragments, code, hint) in KNOWN {
        if says(cause, fragments) {
            return Error::failed(*code, message, hint);
        }
    }
    let hint = "correct what libvirt names, then run the same command again";
    Error::failed(Code::Libvirt, message, hint)
}

/// What libvirt says to a user whom it does not let in.
pub const DENIALS: &[&str] = &[
    "Permission denied",
    "authentication",
    "access denied",
    "read only access",
];

pub(crate) fn cannot_connect(host: &Host, cause: &str) -> Error {
    let (setup, table) = (host.setup(), host.table());
    let message = format!("cannot connect to libvirt at {}: {cause}", host.uri);
    if says(cause, DENIALS) {
        let hint = format!("join the group libvirt and log in again; {setup} sees to both");
        return Error::failed(Code::LibvirtDenied, message, hint);
    }
    let hint = format!("check {table}.uri, and start libvirt; {setup} installs and enables it");
    Error::failed(Code::NoLibvirt, message, hint)
}

/// Whether a message of libvirt's holds any of these.
pub fn says(message: &str, fragments: &[&str]) -> bool {
    fragments.iter().any(|fragment| message.contains(fragment))
}

/// `None` for an object that does not exist, or has gone since it was listed.
pub fn optional<T>(result: Virt<T>) -> Virt<Option<T>> {
    let missing = vec![NoDomain, NoNetwork, NoStoragePool, NoStorageVolume];
    match result {
        Err(cause) if cause.code().is_any(missing) => Ok(None),
        other => other.map(Some),
    }
}
