//! Operations: what a tool does to bring about a change.

use std::path::PathBuf;

use milner_model::record::{Class, File};
use milner_model::{Action, Change, Finding, Resource, Scope, Size, Step};

/// A plan that still has the operation behind each change.
#[derive(Clone, Debug, Default)]
pub struct Draft {
    pub planned: Vec<Planned>,
    pub steps: Vec<Step>,
    pub notes: Vec<String>,
    /// What the config asks for and no step can bring about.
    pub unmet: Vec<Finding>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// Remove the cluster's networks, leases included, and make the wanted one.
    CreateNetwork,
    /// Define, start and autostart the network, and set its live reservations.
    RepairNetwork,
    DeleteNetwork(String),

    SaveRecord,
    /// Record, define, start and autostart a pool under this name.
    OpenPool {
        class: Class,
        folder: PathBuf,
        name: String,
    },
    MarkPool {
        class: Class,
        folder: PathBuf,
    },
    RemovePool(PathBuf),
    ForgetPool(PathBuf),

    UploadIso(File),
    /// Copy a base image or an ISO to the folder that its nodes move to.
    CopyImage {
        from: File,
        to: File,
    },
    /// Delete a file that holds nothing of value.
    Discard(File),
    CreateFile(File, Size),
    GrowFile(File, Size),
    MoveFile {
        from: File,
        to: File,
    },
    DeleteVolume(File),

    /// Define the VM and make it autostart.
    Define,
    Start,
    Stop,
    Reconnect,
    Restart,
    Replace,
    /// Delete the VM and the system disk of a node that is still wanted.
    Rebuild,
    /// The same for a node that is not.
    Remove,

    /// Done by `milner-talos`, which works out for itself what a node lacks.
    Configure,
    /// Bring a worker that outlives its cluster into the new one.
    Rejoin,
    UpgradeTalos,
    UpgradeKubernetes,
    /// Done by `milner-talos deploy`, which works out for itself what Kubernetes lacks.
    Deploy,
    /// Done by `milner-talos expose` and `milner-net publish`.
    Publish,
    /// Nothing to do: it comes with another operation, and needs a consent of its own.
    Lose,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Planned {
    pub op: Op,
    pub node: Option<String>,
    /// An operation appears once for each field that it changes.
    pub change: Change,
}

impl Op {
    pub fn makes(self, change: Change) -> Planned {
        Planned {
            op: self,
            node: None,
            change,
        }
    }

    pub(crate) fn makes_each(self, changes: Vec<Change>) -> impl Iterator<Item = Planned> {
        changes
            .into_iter()
            .map(move |change| self.clone().makes(change))
    }

    pub fn on(self, node: &str, change: Change) -> Planned {
        Planned {
            op: self,
            node: Some(node.to_owned()),
            change,
        }
    }
}

impl Planned {
    pub fn is_for(&self, node: &str) -> bool {
        self.node.as_deref() == Some(node)
    }
}

/// Says of each change on which host it is made.
pub fn on_host(scope: Scope, mut planned: Vec<Planned>) -> Vec<Planned> {
    for Planned { change, .. } in &mut planned {
        change.host = Some(scope.host.name.clone());
    }
    planned
}

pub fn changes<'a>(
    planned: impl IntoIterator<Item = &'a Planned>,
) -> impl Iterator<Item = &'a Change> {
    planned.into_iter().map(|planned| &planned.change)
}

/// A field's name, with its present and its wanted value.
pub(crate) type Field = (&'static str, String, String);

/// One `update` for each field that differs.
pub(crate) fn updates(resource: Resource, name: &str, fields: Vec<Field>) -> Vec<Change> {
    let mut changes = Vec::new();
    for (field, from, to) in fields {
        if from != to {
            changes.push(Change::new(Action::Update, resource, name).field(field, from, to));
        }
    }
    changes
}

/// The `update` that turns on a flag of libvirt's, such as `autostart`.
pub(crate) fn enable(resource: Resource, name: &str, flag: &str) -> Change {
    Change::new(Action::Update, resource, name).field(flag, false, true)
}
