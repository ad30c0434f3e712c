//! A Talos release, and what depends on its minor version alone.
//!
//! One newer than 1.14 behaves as 1.14 does, with its own range of Kubernetes.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Release {
    tag: String,
    pub minor: u32,
}

impl Release {
    /// Reads an ISO's volume ID, such as `TALOS_V1_14_0_RC_1`.
    pub fn from_volume_id(id: &str) -> Result<Self> {
        let id = id
            .trim()
            .strip_prefix("TALOS_")
            .context("the ISO is not Talos")?
            .to_lowercase();
        let parts: Vec<&str> = id.split('_').collect();
        match parts.split_at_checked(3) {
            Some((version, pre)) if !pre.is_empty() => {
                format!("{}-{}", version.join("."), pre.join("."))
            }
            _ => parts.join("."),
        }
        .parse()
    }

    /// The minor versions of Kubernetes 1 that this release runs.
    pub fn kubernetes_range(&self) -> RangeInclusive<u32> {
        self.minor + 18..=self.minor + 23
    }

    /// The default versions of Kubernetes, CoreDNS and etcd.
    fn defaults(&self) -> [&'static str; 3] {
        match self.minor {
            11 => ["v1.34.0", "v1.12.3", "v3.6.4"],
            12 => ["v1.35.4", "v1.14.2", "v3.6.11"],
            13 => ["v1.36.3", "v1.14.6", "v3.6.12"],
            _ => ["v1.37.0-rc.0", "v1.14.6", "3.7.1"],
        }
    }

    pub fn kubernetes(&self) -> &'static str {
        self.defaults()[0]
    }

    pub fn core_dns(&self) -> &'static str {
        self.defaults()[1]
    }

    pub fn etcd_image(&self) -> String {
        let repository = if self.minor < 12 {
            "gcr.io/etcd-development/etcd"
        } else {
            "registry.k8s.io/etcd"
        };
        format!("{repository}:{}", self.defaults()[2])
    }

    /// The installer's check, which lets one minor version be skipped.
    pub fn check_upgrade_from(&self, host: &Self) -> Result<()> {
        let (from, to) = (&host.tag[1..], &self.tag[1..]);
        ensure!(
            host.minor + 2 >= self.minor,
            "host version {from} is too old to upgrade to Talos {to}"
        );
        ensure!(
            host.minor <= self.minor + 1,
            "host version {from} is too new to downgrade to Talos {to}"
        );
        Ok(())
    }
}

/// The minor version in a tag of the form `v1.MINOR.PATCH`.
pub fn minor_of(tag: &str) -> Option<u32> {
    tag.strip_prefix("v1.")?.split_once('.')?.0.parse().ok()
}

impl FromStr for Release {
    type Err = anyhow::Error;

    fn from_str(tag: &str) -> Result<Self> {
        let minor = minor_of(tag).with_context(|| format!("{tag:?} is not a Talos version"))?;
        ensure!(
            minor >= 11,
            "the stand-in knows Talos from 1.11 on, not {tag}"
        );
        Ok(Self {
            tag: tag.to_owned(),
            minor,
        })
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.tag)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn volume_ids_name_releases() {
        let tag = |id| Release::from_volume_id(id).ok().map(|release| release.tag);
        assert_eq!(tag("TALOS_V1_13_9   ").as_deref(), Some("v1.13.9"));
        assert_eq!(tag("TALOS_V1_14_0_RC_1").as_deref(), Some("v1.14.0-rc.1"));
        assert_eq!(tag("TALOS_V1_20_1").as_deref(), Some("v1.20.1"));
        assert_eq!(tag("TALOS_V1_10_0"), None);
        assert_eq!(tag("DEBIAN_12"), None);
    }
}
