//! Changes, as a plan lists them and a tool reports them, and the steps that carry them out.

use std::fmt::{self, Display};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::document::Extra;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Impact {
    /// Nothing stops and nothing is lost.
    Safe,
    /// A node, or its network, stops for a while.
    Restart,
    /// Data is deleted.
    Destroy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Resource {
    Image,
    Network,
    Reservation,
    Pool,
    /// The small file by which a pool is recognised.
    Marker,
    Iso,
    /// A system disk.
    Disk,
    /// A persistent volume.
    Volume,
    /// Kubernetes' own object, whose data may be on a system disk.
    PersistentVolume,
    Domain,
    Record,
    Secrets,
    Talosconfig,
    Kubeconfig,
    /// An archive of etcd, the secrets and the config.
    Backup,
    /// A file of the user's: the local config or a patch.
    Config,
    MachineConfig,
    Cluster,
    /// A node as a whole: its Kubernetes Node, etcd member, VM and system disk.
    Node,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Download,
    Adopt,
    Update,
    Write,
    Start,
    Stop,
    Restart,
    Upgrade,
    Restore,
    Reconnect,
    Grow,
    Move,
    Replace,
    Rebuild,
    Bootstrap,
    Register,
    Drain,
    Uncordon,
    Forget,
    Lose,
    Delete,
}

crate::display_as_serialized!(Impact, Resource, Action);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub resource: Resource,
    pub name: String,
    pub action: Action,
    pub impact: Impact,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// Why, or what it costs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    #[serde(flatten)]
    pub extra: Extra,
}

impl Change {
    /// A safe change.
    pub fn new(action: Action, resource: Resource, name: impl Display) -> Self {
        Self {
            resource,
            name: name.to_string(),
            action,
            impact: Impact::Safe,
            field: None,
            from: None,
            to: None,
            note: None,
            extra: Extra::new(),
        }
    }

    pub fn impact(self, impact: Impact) -> Self {
        Self { impact, ..self }
    }

    pub fn field(self, field: impl Display, from: impl Display, to: impl Display) -> Self {
        Self { field: Some(field.to_string()), from: Some(from.to_string()), to: Some(to.to_string()), ..self }
    }

    pub fn note(self, note: impl Display) -> Self {
        Self { note: Some(note.to_string()), ..self }
    }

    /// Whether consent to `self` is consent to `other`. Earlier steps may alter `from` and the note.
    pub fn covers(&self, other: &Change) -> bool {
        (self.resource, &self.name, self.action, &self.field, &self.to)
            == (other.resource, &other.name, other.action, &other.field, &other.to)
            && self.impact >= other.impact
    }

    /// The field with its old and new value, and the note.
    pub fn detail(&self) -> String {
        let value = |value: &Option<String>| value.clone().unwrap_or_else(|| "(none)".into());
        let field = self.field.as_ref().map(|name| format!("{name}: {} -> {}", value(&self.from), value(&self.to)));
        field.into_iter().chain(self.note.clone()).collect::<Vec<_>>().join("; ")
    }
}

impl Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.action, self.resource, self.name)?;
        match self.detail() {
            detail if detail.is_empty() => Ok(()),
            detail => write!(f, " ({detail})"),
        }
    }
}

/// One field in which a node's machine config differs from the wanted one. Values are masked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigDifference {
    pub path: String,
    pub from: Option<String>,
    pub to: Option<String>,
    /// It takes effect only when the node boots.
    pub reboot: bool,
    /// What Talos restarts for it, short of a reboot.
    pub restarts: Option<Restarts>,
    /// What applying it leaves undone.
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restarts {
    Kubelet,
    /// The API server, the scheduler or the controller manager, where the node has them.
    ControlPlane,
}

/// One short pipe of a recipe.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    pub kind: StepKind,
    pub select: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum StepKind {
    /// Open the pools and upload the ISO.
    Prepare,
    /// Create, start and configure nodes, and wait until they are ready.
    Apply,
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
    #[serde(rename = "upgrade-kubernetes")]
    UpgradeKubernetes,
    /// Move unattached volumes, and delete ISOs and pools that are no longer used.
    Tidy,
    /// Put a copy of the secrets, and the VMs' UUIDs, beside the disks.
    Safekeep,
}
