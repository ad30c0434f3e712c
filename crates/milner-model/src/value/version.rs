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
    pub const OLDEST: Self = Self(11);
    /// A newer release is accepted too, and treated as this one is.
    pub const NEWEST_KNOWN: Self = Self(14);

    /// The minor releases of Kubernetes that it runs: 1.29 to 1.34 for Talos 1.11, and each later
    /// release moves both ends by one.
    pub fn kubernetes_range(self) -> RangeInclusive<u64> {
        self.0.saturating_add(18)..=self.0.saturating_add(23)
    }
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

    /// The newest config format that both this release and milner know.
    pub fn contract(&self) -> Minor {
        self.minor().min(Minor::NEWEST_KNOWN)
    }

    /// The Kubernetes that a new cluster gets: the default of the release's latest patch, or else
    /// the newest that milner knows.
    pub fn default_kubernetes(&self) -> KubernetesVersion {
        let (minor, patch) = match self.minor().0 {
            ..=11 => (34, 1),
            12 => (35, 4),
            _ => (36, 3),
        };
        let range = self.minor().kubernetes_range();
        if minor >= *range.start() {
            return KubernetesVersion(Version::new(1, minor, patch));
        }
        // While a Talos is a pre-release, so may be its newest Kubernetes.
        KubernetesVersion(Version::new(1, range.end() - 1, 0))
    }

    /// Refuses a Kubernetes that nodes of this release would refuse.
    pub fn check_runs(&self, kubernetes: &KubernetesVersion) -> Result<()> {
        let (oldest, newest) = self.minor().kubernetes_range().into_inner();
        if (oldest..=newest).contains(&kubernetes.0.minor) {
            return Ok(());
        }
        let runs = if self.minor() > Minor::NEWEST_KNOWN {
            "is expected to run"
        } else {
            "runs"
        };
        Err(Error::input(
            Code::KubernetesVersion,
            format!("Talos {self} {runs} Kubernetes v1.{oldest} to v1.{newest}, not {kubernetes}"),
            "change `talos_version` or `kubernetes_version`",
        ))
    }
}

impl Default for TalosVersion {
    fn default() -> Self {
        Self(Version::new(1, 13, 9))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_release_has_a_format_that_milner_knows_and_a_kubernetes_that_it_runs() {
        for (talos, contract, kubernetes, range) in [
            ("v1.13.9", 13, "v1.36.3", 31..=36),
            ("v1.14.7", 14, "v1.36.3", 32..=37),
            ("v1.15.0-beta.1", 14, "v1.36.3", 33..=38),
            ("v1.18.2", 14, "v1.36.3", 36..=41),
            ("v1.19.0", 14, "v1.41.0", 37..=42),
            ("v1.20.1", 14, "v1.42.0", 38..=43),
        ] {
            let talos: TalosVersion = talos.parse().unwrap();
            assert_eq!(talos.contract(), Minor(contract), "{talos}");
            assert_eq!(talos.default_kubernetes().to_string(), kubernetes);
            assert_eq!(talos.minor().kubernetes_range(), range);
            talos.check_runs(&talos.default_kubernetes()).unwrap();
        }
    }
}
