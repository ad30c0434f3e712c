//! Faults on demand: a test lists words in `/run/lab/faults/<domain>`, one per line.

use std::path::Path;

use crate::sys;

#[derive(Clone, Copy)]
pub enum Fault {
    /// The install does not end while the word is there.
    SlowInstall,
    /// The install fails, and the node returns to maintenance.
    FailInstall,
    /// etcd, trustd and the kubelet wait, and bootstrap is refused.
    NoTimeSync,
    /// The Talos API closes every connection, old or new.
    DropConnections,
    /// The Talos API answers as a node of some other cluster.
    ForeignCa,
    /// The node neither announces itself nor learns of others.
    NoDiscovery,
    IgnorePowerButton,
    /// The VM runs, but the node is frozen and off the network.
    Hang,
}

impl Fault {
    fn word(self) -> &'static str {
        match self {
            Self::SlowInstall => "slow-install",
            Self::FailInstall => "fail-install",
            Self::NoTimeSync => "no-time-sync",
            Self::DropConnections => "drop-connections",
            Self::ForeignCa => "foreign-ca",
            Self::NoDiscovery => "no-discovery",
            Self::IgnorePowerButton => "ignore-power-button",
            Self::Hang => "hang",
        }
    }

    pub fn is_set(self, domain: &str) -> bool {
        std::fs::read_to_string(Path::new(sys::FAULTS).join(domain))
            .is_ok_and(|words| words.split_whitespace().any(|word| word == self.word()))
    }

    /// Returns once the fault is set, or is not, as asked.
    pub async fn becomes(self, domain: &str, set: bool) {
        while self.is_set(domain) != set {
            sys::pause(50).await;
        }
    }
}
