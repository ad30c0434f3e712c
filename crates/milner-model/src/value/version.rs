//! Versions of Talos and Kubernetes.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use semver::Version;

use crate::{Code, Error, Result};

/// The N of Talos 1.N. A machine config's format, its contract, is named by one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Minor(pub u64);

super::text::as_text!(Minor, "a Talos release such as \"v1.13\"");

impl Minor {
    pub const SUPPORTED: RangeInclusive<Minor> = Minor(11)..=Minor(14);
}

impl FromStr for Minor {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text
            .trim_start_matches('v')
            .strip_prefix("1.")
            .map(str::parse)
        {
            Some(Ok(number)) => Ok(Self(number)),
            _ => Err(format!("{text:?} is not a Talos release such as \"v1.13\"")),
        }
    }
}

impl fmt::Display for Minor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v1.{}", self.0)
    }
}

macro_rules! version {
    ($(#[$doc:meta])* $name:ident, $expected:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub struct $name(pub Version);

        super::text::as_text!($name, $expected);

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match Version::parse(text.strip_prefix(['v', 'V']).unwrap_or(text)) {
                    Ok(version) if version.major == 1 && version.build.is_empty() => {
                        Ok(Self(version))
                    }
                    _ => Err(format!("{text:?} is not {}", $expected)),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "v{}", self.0)
            }
        }
    };
}

version!(
    /// Shown as its image tag: `v1.13.9`.
    TalosVersion,
    "a full Talos version such as \"v1.13.9\""
);
version!(
    /// Shown as its image tag: `v1.36.3`.
    KubernetesVersion,
    "a full Kubernetes version such as \"v1.36.3\""
);

impl TalosVersion {
    pub fn minor(&self) -> Minor {
        Minor(self.0.minor)
    }

    /// The Kubernetes that a new cluster gets: the default of the release's latest patch.
    pub fn default_kubernetes(&self) -> KubernetesVersion {
        KubernetesVersion(match self.minor().0 {
            ..=11 => Version::new(1, 34, 1),
            12 => Version::new(1, 35, 4),
            // Talos 1.14.0-rc.1 defaults to a release candidate of Kubernetes, which suits no cluster.
            _ => Version::new(1, 36, 3),
        })
    }

    /// Refuses a Kubernetes that nodes of this release would refuse.
    pub fn check_runs(&self, kubernetes: &KubernetesVersion) -> Result<()> {
        // Talos 1.11 runs 1.29 to 1.34, and each later release moves both ends by one.
        let oldest = self.0.minor.saturating_add(18);
        let newest = self.0.minor.saturating_add(23);
        if (oldest..=newest).contains(&kubernetes.0.minor) {
            return Ok(());
        }
        Err(Error::input(
            Code::KubernetesVersion,
            format!("Talos {self} runs Kubernetes v1.{oldest} to v1.{newest}, not {kubernetes}"),
            "change `talos_version` or `kubernetes_version`",
        ))
    }
}

impl Default for TalosVersion {
    fn default() -> Self {
        Self(Version::new(1, 13, 9))
    }
}
