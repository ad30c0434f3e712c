//! Faults on demand: a test lists words in `/run/lab/faults/<domain>`, one per line.

use std::path::Path;

use crate::sys;

#[derive(Clone, Copy)]
pub enum Fault {
    /// An install or an upgrade does not end while the word is there.
    SlowInstall,
    /// The install fails, and the node returns to maintenance.
    FailInstall,
    /// The installer fails after it has partitioned the disk, and the ISO then halts.
    FailFormat,
    /// The installer fails in an upgrade, and the old system stays.
    FailUpgrade,
    /// A newly upgraded system does not come up while the word is there.
    UpgradeHangs,
    /// A newly upgraded system fails to boot, and Talos returns to the old one.
    UpgradeRollsBack,
    /// No image can be pulled.
    StallPull,
    /// The images of etcd and the kubelet cannot be pulled.
    StallServicePull,
    /// Mirror pods stay as they are, and a kubelet that restarts does not come back.
    StallComponents,
    /// No name resolves: neither a registry's nor, if set at boot, the time server's.
    NoDns,
    /// If set at boot, the service `ext-acme` awaits its config.
    WaitingExtension,
    /// An etcd snapshot ends half-way, with no error.
    CutSnapshot,
    /// etcd, trustd and the kubelet wait, and bootstrap is refused.
    NoTimeSync,
    /// Some calls take seconds, as on a node that is unpacking images, and are logged.
    SlowApi,
    /// The scheduler runs, and is not ready.
    StallScheduler,
    /// The Talos API closes every connection, old or new.
    DropConnections,
    /// The Talos API answers as a node of some other cluster.
    ForeignCa,
    /// The node neither announces itself nor learns of others.
    NoDiscovery,
    IgnorePowerButton,
    /// A shutdown does not get past stopping the pods.
    StallShutdown,
    /// etcd fails the check that Talos makes before an upgrade.
    SlowEtcd,
    /// A new member of etcd stays a learner while the word is there.
    StallPromotion,
    /// No user volume can be set up.
    FailVolumes,
    /// The VM runs, but the node is frozen and off the network.
    Hang,
}

impl Fault {
    fn word(self) -> &'static str {
        match self {
            Self::SlowInstall => "slow-install",
            Self::FailInstall => "fail-install",
            Self::FailFormat => "fail-format",
            Self::FailUpgrade => "fail-upgrade",
            Self::UpgradeHangs => "upgrade-hangs",
            Self::UpgradeRollsBack => "upgrade-rolls-back",
            Self::StallPull => "stall-pull",
            Self::StallServicePull => "stall-service-pull",
            Self::StallComponents => "stall-components",
            Self::NoDns => "no-dns",
            Self::WaitingExtension => "waiting-extension",
            Self::CutSnapshot => "cut-snapshot",
            Self::NoTimeSync => "no-time-sync",
            Self::StallScheduler => "stall-scheduler",
            Self::SlowApi => "slow-api",
            Self::DropConnections => "drop-connections",
            Self::ForeignCa => "foreign-ca",
            Self::NoDiscovery => "no-discovery",
            Self::IgnorePowerButton => "ignore-power-button",
            Self::StallShutdown => "stall-shutdown",
            Self::SlowEtcd => "slow-etcd",
            Self::StallPromotion => "stall-promotion",
            Self::FailVolumes => "fail-volumes",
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
            sys::pause(100).await;
        }
    }
}
