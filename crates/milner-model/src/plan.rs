//! What is to be done: the changes, and the steps that make them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Change, Finding};

/// What a plan is made for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// Converge on the config.
    Up,
    /// The same, and restart the selected nodes.
    Reboot,
    /// The same, and give them new VMs.
    Replace,
    /// The same, and wipe their system disks.
    Rebuild,
    /// Shut the selected nodes down. With `force`, cut the power of one that will not stop.
    Stop {
        force: bool,
    },
    /// Remove the cluster, but not its volumes or secrets.
    Down,
    DeleteVolume(String),
    /// Give up the pools whose drive is missing.
    ForgetDrive,
    /// Give up a host that does not answer, with its nodes.
    ForgetHost(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Plan {
    #[serde(skip)]
    pub changes: Vec<Change>,
    /// In order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Step>,
    /// What it has to say besides its changes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// What the config asks for and no step can bring about.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unmet: Vec<Finding>,
}

impl Plan {
    /// The plan of a recipe whose pipes are always the same, and so are no steps.
    pub fn of(changes: Vec<Change>, notes: Vec<String>) -> Self {
        Self {
            changes,
            notes,
            ..Self::default()
        }
    }
}

/// One short pipe of a recipe.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    pub kind: StepKind,
    pub select: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum StepKind {
    /// Open the pools and upload the ISO.
    Prepare,
    /// Create, start and configure nodes, and wait until they are ready.
    Apply,
    /// Create and start VMs of `[vms]`, and wait until they answer on SSH.
    ApplyVms,
    /// Drain a node and restart it with its changes. An `apply` follows.
    Restart,
    /// Like `restart`, with a new VM on the same disks.
    Replace,
    /// Take a node out of the cluster, then delete its VM, system disk and reservation.
    Remove,
    /// Delete VMs and system disks where there is no cluster to leave.
    Wipe,
    /// Wait until nodes are ready, and change nothing else about them.
    Wait,
    /// Store an archive of the cluster, if it answers.
    Backup,
    /// Drain a node, upgrade its Talos, and wait until it is ready.
    Upgrade,
    /// Upgrade every component of Kubernetes, on one node at a time.
    UpgradeKubernetes,
    /// Apply the manifests, the charts and the storage class, and wait for their workloads.
    Deploy,
    /// Forward the host's ports that the config names, and no others.
    Publish,
    /// Move unattached volumes, and delete ISOs and pools that are no longer used.
    Tidy,
    /// Put a copy of the secrets, and the VMs' UUIDs, beside the disks.
    Safekeep,
}

impl StepKind {
    pub fn is_apply(self) -> bool {
        matches!(self, Self::Apply | Self::ApplyVms)
    }
}
