//! Changes, as a plan lists them and a tool reports them.

use std::fmt::{self, Display};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Impact {
    /// Nothing stops and nothing is lost.
    Safe,
    /// A node or its network stops for a while, or an object in Kubernetes is deleted.
    Restart,
    /// Data is deleted.
    Destroy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Resource {
    Host,
    Image,
    Network,
    Reservation,
    /// A published port of the host.
    Port,
    Pool,
    /// The small file by which a pool is recognised.
    Marker,
    Iso,
    /// A system disk.
    Disk,
    /// A persistent volume.
    Volume,
    /// Any object in Kubernetes, named as `Kind namespace/name`.
    Object,
    /// A Helm release, named as `namespace/name`.
    Release,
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

impl Resource {
    pub fn is_in_kubernetes(self) -> bool {
        matches!(self, Self::Object | Self::Release)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub resource: Resource,
    pub name: String,
    pub action: Action,
    pub impact: Impact,
    /// In a plan, the host that it is made on. A change inside a node or to a local file has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// Why, or what it costs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl Change {
    /// A safe change.
    pub fn new(action: Action, resource: Resource, name: impl Display) -> Self {
        Self {
            resource,
            name: name.to_string(),
            action,
            impact: Impact::Safe,
            host: None,
            field: None,
            from: None,
            to: None,
            note: None,
        }
    }

    pub fn impact(self, impact: Impact) -> Self {
        Self { impact, ..self }
    }

    pub fn field(self, field: impl Display, from: impl Display, to: impl Display) -> Self {
        Self {
            field: Some(field.to_string()),
            from: Some(from.to_string()),
            to: Some(to.to_string()),
            ..self
        }
    }

    pub fn note(self, note: impl Display) -> Self {
        Self {
            note: Some(note.to_string()),
            ..self
        }
    }

    /// Whether consent to `self` is consent to `other`. Earlier steps may alter `from` and the note.
    pub fn covers(&self, other: &Change) -> bool {
        (
            self.resource,
            &self.name,
            self.action,
            &self.field,
            &self.to,
        ) == (
            other.resource,
            &other.name,
            other.action,
            &other.field,
            &other.to,
        ) && self.impact >= other.impact
    }

    /// The field with its old and new value, and the note.
    pub fn detail(&self) -> String {
        let field = self.field.as_ref().map(|name| {
            format!(
                "{name}: {} -> {}",
                shown(self.from.as_ref()),
                shown(self.to.as_ref())
            )
        });
        field
            .into_iter()
            .chain(self.note.clone())
            .collect::<Vec<_>>()
            .join("; ")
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

/// How a plan shows a value that is not there.
pub fn shown(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "(none)".to_owned(), |value| value.to_string())
}
