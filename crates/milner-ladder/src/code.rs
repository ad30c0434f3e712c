//! The codes of a node's findings. Scripts match on them, so they never change.

use milner_core::{Error, Finding};

macro_rules! codes {
    ($($name:ident = $code:literal,)*) => {
        $(pub const $name: &str = $code;)*
        pub const CODES: &[&str] = &[$($name),*];
    };
}

codes! {
    VM_STOPPED = "vm-stopped",
    VM_CRASHED = "vm-crashed",
    VM_DISK_FULL = "vm-disk-full",
    STUCK_IN_FIRMWARE = "stuck-in-firmware",
    CDROM_BUS = "cdrom-bus",
    CDROM_CONTROLLER = "cdrom-controller",
    SECURE_BOOT = "secure-boot",
    KERNEL_PANIC = "kernel-panic",
    GUEST_CPU = "guest-cpu",
    BOOTED_THE_ISO = "booted-the-iso",
    NO_NETWORK = "no-network",
    NO_LEASE = "no-lease",
    NO_ANSWER = "no-answer",
    INSTALL_FAILED = "install-failed",
    TALOS_FAILED = "talos-failed",
    WRONG_SECRETS = "wrong-secrets",
    NO_SECRETS = "no-secrets",
    NOT_A_MEMBER = "not-a-member",
    NO_DNS = "no-dns",
    NO_TIME_SYNC = "no-time-sync",
    IMAGE_PULL = "image-pull",
    NO_QUORUM = "no-quorum",
    NO_CNI = "no-cni",
    EXTENSION_WAITING = "extension-waiting",
    VOLUME_NOT_MOUNTED = "volume-not-mounted",
    VERSION_UNREACHABLE = "version-unreachable",
    NOT_READY = "not-ready",
    CONSOLE_UNREADABLE = "console-unreadable",
}

/// The error that a finding ends the watch with. Scripts know a fault by its kind, so the finer code is in the message.
pub fn end_of_watch(finding: Finding) -> Error {
    let kind = match finding.code.as_str() {
        SECURE_BOOT | CDROM_BUS | CDROM_CONTROLLER => STUCK_IN_FIRMWARE,
        VM_CRASHED | VM_DISK_FULL => VM_STOPPED,
        INSTALL_FAILED => TALOS_FAILED,
        NO_NETWORK => NO_LEASE,
        code => code,
    };
    Finding { code: kind.into(), message: format!("{} [{}]", finding.message, finding.code), ..finding }.into()
}
