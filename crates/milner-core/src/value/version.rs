//! Versions of Talos and Kubernetes.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use semver::Version;

/// The N of Talos 1.N. A machine config's format, its contract, is named by one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Minor(pub u64);

super::as_text!(Minor, "a Talos release such as \"v1.13\"");

impl Minor {
    pub const SUPPORTED: RangeInclusive<Minor> = Minor(11)..=Minor(14);
}

impl FromStr for Minor {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.trim_start_matches('v').strip_prefix("1.").and_then(|n| n.parse().ok());
        number.map(Self).ok_or_else(|| format!("{text:?} is not a Talos release such as \"v1.13\""))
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

        super::as_text!($name, $expected);

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                Version::parse(text.strip_prefix(['v', 'V']).unwrap_or(text))
                    .ok()
                    .filter(|version| version.major == 1 && version.build.is_empty())
                    .map(Self)
                    .ok_or_else(|| format!("{text:?} is not {}", $expected))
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
}

impl Default for TalosVersion {
    fn default() -> Self {
        Self(Version::new(1, 13, 9))
    }
}
