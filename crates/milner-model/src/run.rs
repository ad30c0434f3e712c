//! What belongs to one run and not to the cluster: its nodes, what it may do and what it has done.

use std::collections::BTreeMap;
use std::net::SocketAddrV4;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::backup::{Copied, Refill};
use crate::{Change, Readiness, Settings, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    /// The nodes, wanted or retired, to act on.
    pub select: Vec<String>,
    /// `--role` or `--node` was given, so a plan removes no node.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub filtered: bool,
    /// The changes that are not safe and may be made.
    #[serde(default)]
    pub approved: Vec<Change>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore: Option<Restore>,
    /// From `milner-vm backup`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copied: Option<Copied>,
    /// For `milner-vm restore`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refills: Vec<Refill>,
    /// From `milner-talos expose`: where each published port leads, by its name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub targets: Option<BTreeMap<String, SocketAddrV4>>,
    /// What the stages so far have changed. In the pipe these are among `changes`.
    #[serde(skip)]
    pub done: Vec<Done>,
    /// How far each node was last shown to have come, so that the next stage shows it on from there.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub reached: BTreeMap<String, Reached>,
}

impl Run {
    pub fn has_approved(&self, change: &Change) -> bool {
        self.approved.iter().any(|approved| approved.covers(change))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Done {
    pub change: Change,
    pub at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reached {
    pub readiness: Readiness,
    pub since: Timestamp,
}

/// The restore that a run is part of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Restore {
    pub archive: PathBuf,
    /// The file of the age identity that opens the archive.
    pub identity: Option<PathBuf>,
    /// The snapshot's hash.
    pub snapshot: String,
    pub settings: Settings,
    /// The config that is still to be written from the archive.
    pub unpacks: Option<PathBuf>,
    /// The workers whose system disks outlive the wipe.
    pub kept: Vec<String>,
    /// The volumes that the archive's config has, as `<node>-<volume>`.
    #[serde(default)]
    pub volumes: Vec<String>,
}
