//! The archive: a gzipped tar, which may be wrapped in age. Its members come in this order:
//!
//! | Member | Holds |
//! |---|---|
//! | `backup.json` | the [`Manifest`], with the format's version |
//! | `secrets.yaml` | the secrets, as talosctl has them, or the sops file that they came from |
//! | `restic-password` | the password of milner's own repository |
//! | `spec.json` | the resolved config, for people |
//! | `config/milner.toml`, `config/*/...` | the [`Bundle`] |
//! | `etcd.snapshot` | what `talosctl etcd snapshot` would save, unless etcd did not answer |

pub mod bundle;
pub mod read;
pub mod snapshot;
#[cfg(test)]
mod tests;
pub mod write;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use bundle::Bundle;
use milner_model::{Settings, TalosVersion};
use milner_talos_config::Secrets;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use snapshot::Summary;

use crate::Entry;

/// Format 1 has no entry and no password, and always a snapshot.
pub const FORMAT: u32 = 2;
const MANIFEST: &str = "backup.json";
const SPEC: &str = "spec.json";
const CONFIG_FOLDER: &str = "config";
const CONFIG: &str = "config/milner.toml";
const SNAPSHOT: &str = "etcd.snapshot";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub cluster: String,
    /// RFC 3339.
    pub taken: String,
    /// Of the namespace kube-system, if Kubernetes answered.
    pub cluster_uid: Option<String>,
    /// The oldest that a control plane ran.
    pub talos_version: TalosVersion,
    pub settings: Settings,
    pub nodes: BTreeMap<String, Ipv4Addr>,
    pub snapshot: Option<Summary>,
    pub entry: Option<Entry>,
    /// Of each member between this one and the snapshot. Writing the archive fills it in.
    pub sha256: BTreeMap<PathBuf, String>,
}

impl Manifest {
    /// Empty where there is no snapshot.
    pub fn snapshot_hash(&self) -> &str {
        self.snapshot.as_ref().map_or("", |summary| &summary.sha256)
    }
}

/// All but the snapshot.
pub struct Contents {
    pub manifest: Manifest,
    pub secrets: Secrets,
    pub password: Option<String>,
    pub config: Bundle,
}

fn digest(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}
