//! How the nodes' machine configs compare with the wanted ones. No secret is in it.

use std::collections::BTreeMap;

use crate::images::Images;
use crate::{Action, Change, Error, Impact, Resource, Result, shown};

/// What a plan needs to know of machine configs, which take secrets and patches to render.
#[derive(Clone, Debug, PartialEq)]
pub struct Configs {
    /// Of each selected node that has shown its config, or whose wanted one cannot be rendered.
    pub states: BTreeMap<String, Result<ConfigState>>,
    /// Why the cluster that runs could not follow the wanted configs.
    pub refusal: Option<Error>,
    /// The images in each node's wanted config, once Kubernetes has the wanted version.
    pub images: Result<BTreeMap<String, Images>>,
    /// The files in the secrets folder that would be written.
    pub stale_credentials: Vec<Resource>,
    /// Names the copy of the secrets beside the disks. `None` where there are no secrets.
    pub secrets_digest: Option<String>,
}

/// How a node's machine config differs from the wanted one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ConfigState {
    /// Of the config in use.
    pub differences: Vec<ConfigDifference>,
    /// Another config is saved for the next boot, and it is not the wanted one.
    pub stale_staged: bool,
    /// Why the node's disks could not follow.
    pub refusal: Option<Error>,
}

impl ConfigState {
    pub fn needs_reboot(&self) -> bool {
        self.differences.iter().any(|difference| difference.reboot)
    }

    pub fn is_risky(&self) -> bool {
        self.differences
            .iter()
            .any(|difference| difference.is_risky)
    }

    pub fn restarts(&self, what: Restarts) -> bool {
        self.differences
            .iter()
            .any(|difference| difference.restarts == Some(what))
    }

    pub fn changes(&self, node: &str) -> Vec<Change> {
        let update = || Change::new(Action::Update, Resource::MachineConfig, node);
        let change = |it: &ConfigDifference| {
            let impact = if it.reboot {
                Impact::Restart
            } else {
                Impact::Safe
            };
            let change = update().field(&it.path, shown(it.from.as_ref()), shown(it.to.as_ref()));
            Change {
                impact,
                note: it.note.clone(),
                ..change
            }
        };
        let staged = self.stale_staged && self.differences.is_empty();
        let staged =
            staged.then(|| update().note("drop the config that was saved for the next boot"));
        self.differences.iter().map(change).chain(staged).collect()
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
    /// It could take the node off the network.
    pub is_risky: bool,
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
