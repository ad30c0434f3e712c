//! The codes of the host's findings. Scripts match on them, so they never change.

use std::fmt::Display;

use milner_core::{Error, Finding, Severity};

macro_rules! codes {
    ($($variant:ident = $name:literal,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Code {
            $($variant,)+
        }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }
        }
    };
}

codes! {
    NoLibvirt = "no-libvirt",
    LibvirtDenied = "libvirt-denied",
    LibvirtDaemonMissing = "libvirt-daemon-missing",
    LibvirtFailed = "libvirt-failed",
    SessionUri = "session-uri",
    NoQemu = "no-qemu",
    NoKvm = "no-kvm",
    NoFirmware = "no-firmware",
    CpuTooOld = "cpu-too-old",
    BelowMinimum = "below-minimum",
    NoMemory = "no-memory",
    NoSpace = "no-space",
    DriveMissing = "drive-missing",
    DriveNotAwaited = "drive-not-awaited",
    DataRootUnwritable = "data-root-unwritable",
    DataRootClosed = "data-root-closed",
    DataRootFileSystem = "data-root-file-system",
    DataRootLabel = "data-root-label",
    NameTaken = "name-taken",
    SubnetInUse = "subnet-in-use",
    BridgeTaken = "bridge-taken",
    BridgeTooLong = "bridge-too-long",
    StaleLease = "stale-lease",
    DockerForwarding = "docker-forwarding",
    CertificateExpiring = "certificate-expiring",
    SecretsNotKept = "secrets-not-kept",
    SecretsMissing = "secrets-missing",
    NodesUnchecked = "nodes-unchecked",
}

impl Code {
    pub(crate) fn error(self, message: impl Display, fix: impl Display) -> Finding {
        Finding::new(Severity::Error, self.name(), message, fix)
    }

    pub(crate) fn warning(self, message: impl Display, fix: impl Display) -> Finding {
        Finding::new(Severity::Warning, self.name(), message, fix)
    }

    pub fn unchecked(self, reason: impl Display, fix: impl Display) -> Finding {
        Finding::new(Severity::Unchecked, self.name(), reason, fix)
    }

    /// What the plan refuses, in the plan's words.
    pub(crate) fn refusal(self, error: Error) -> Finding {
        self.error(error.message, error.hint)
    }

    pub(crate) fn is_of(self, finding: &Finding) -> bool {
        finding.code == self.name()
    }
}
