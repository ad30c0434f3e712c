//! The codes of a node's findings. Scripts match on them, so they never change.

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
    NOT_READY = "not-ready",
    CONSOLE_UNREADABLE = "console-unreadable",
}
