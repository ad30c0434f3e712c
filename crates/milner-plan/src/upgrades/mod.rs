//! Which upgrades a config asks for, whether they can be made, and which comes first.

mod kubernetes;
mod talos;

use std::collections::BTreeMap;

use milner_core::images::Images;
use milner_core::{Document, Error, Finding, KubernetesVersion, Node, Result, Role, TalosVersion};

use crate::cluster::{Cluster, Facts, RUNNING, Talos};
use crate::nodes;
pub use kubernetes::{KubernetesUpgrade, Replacement};
pub use talos::{TalosUpgrade, follow_cluster};

/// What only the rendering of machine configs knows.
pub struct Goal {
    /// The images in each node's config, patches included, once Kubernetes has the wanted version.
    pub images: BTreeMap<String, Images>,
    /// Fails unless this Talos runs this Kubernetes.
    pub supports: fn(&TalosVersion, &KubernetesVersion) -> Result<()>,
}

#[derive(Clone, Debug, Default)]
pub struct Upgrades {
    /// Of the selected nodes, control planes first.
    pub talos: Vec<TalosUpgrade>,
    pub kubernetes: Option<KubernetesUpgrade>,
    /// Why Kubernetes must go before Talos.
    pub talos_must_wait: Option<Error>,
    /// Why Talos must go before Kubernetes.
    pub kubernetes_must_wait: Option<Error>,
    pub notes: Vec<String>,
    /// The nodes that will never run the `talos_version` of the config.
    pub unmet: Vec<Finding>,
}

/// A node that answers and keeps its system disk.
struct Installed<'a> {
    node: &'a Node,
    facts: &'a Facts,
    wanted: &'a Images,
}

/// `running` is the version of Kubernetes in the cluster's settings. `is_new` names the nodes that are installed anew.
pub fn find(
    doc: &Document,
    cluster: &Cluster,
    goal: &Goal,
    running: &KubernetesVersion,
    is_new: impl Fn(&str) -> bool,
) -> Result<Upgrades> {
    let stays =
        |node: &&Node| !is_new(&node.name) && !matches!(cluster.nodes.get(&node.name), Some(Talos::Maintenance(_)));
    let installed: Vec<Installed> = (doc.nodes.iter().filter(stays))
        .filter_map(|node| {
            Some(Installed { node, facts: cluster.facts(&node.name)?, wanted: goal.images.get(&node.name)? })
        })
        .collect();
    let (mut notes, mut unmet) = (Vec::new(), Vec::new());
    let mut talos = talos::find(doc, cluster, &installed, &mut notes, &mut unmet)?;
    let joining = doc.selected().filter(|node| node.role == Role::ControlPlane && !stays(node));
    for node in joining {
        let installs = goal.images.get(&node.name).and_then(|it| it.installer.as_ref()?.talos_version());
        talos::check_can_join(node, installs.as_ref().unwrap_or(&doc.cluster.talos_version), cluster, &installed)?;
    }
    let mut kubernetes = match kubernetes::find(doc, cluster, &installed, running, &mut notes) {
        // A selection leaves Kubernetes alone, and may be the repair of a node.
        Err(refusal) if !doc.selects_all() => {
            notes.push(refusal.message);
            None
        }
        found => found?,
    };

    // What a silent node runs is unknown, and one that is in the middle of an upgrade must finish it first.
    let is_away = |node: &&Node| cluster.facts(&node.name).is_none_or(|it| ![RUNNING, "booting"].contains(&&*it.stage));
    let away: Vec<&str> = doc.nodes.iter().filter(stays).filter(is_away).map(|node| node.name.as_str()).collect();
    let left_out = talos.extract_if(.., |it| !doc.is_selected(&it.node)).collect::<Vec<_>>();
    if left_out.iter().any(|it| it.role == Role::ControlPlane) && talos.iter().any(|it| it.role == Role::Worker) {
        talos.retain(|it| it.role == Role::ControlPlane);
        notes.push("control planes are upgraded before workers; `just up` upgrades them all".into());
    }
    if !doc.selects_all() && kubernetes.take().is_some() {
        notes.push("Kubernetes is upgraded on every node or none; `just up` does it".into());
    }
    let mut upgrades = Upgrades { talos, kubernetes, notes, unmet, ..Upgrades::default() };
    if away.is_empty() {
        upgrades.order(&installed, goal)?;
    } else if !upgrades.talos.is_empty() || upgrades.kubernetes.is_some() {
        let note = format!("the upgrade is planned once every node answers, and waits for {}", away.join(", "));
        upgrades.notes.push(note);
        (upgrades.talos, upgrades.kubernetes) = (Vec::new(), None);
    }
    Ok(upgrades)
}

/// Why an upgrade cannot go on past this node. Talos keeps a new system on trial until its own conditions are met.
pub fn obstacle(cluster: &Cluster, node: &Node) -> Option<String> {
    nodes::obstacle(cluster, node).or_else(|| {
        // An upgrade of Kubernetes watches each static pod itself, and must be able to replace one that fails.
        let is_excused = |it: &&String| it.starts_with("staticPods:") && cluster.is_upgrading_kubernetes();
        let unmet = cluster.facts(&node.name)?.unmet.iter().find(|it| !is_excused(it))?;
        Some(format!("Talos is not ready ({unmet})"))
    })
}

impl Upgrades {
    /// Refuses unless there is an order in which every node always has a pair of versions that Talos supports.
    fn order(&mut self, installed: &[Installed], goal: &Goal) -> Result<()> {
        let refusal = |error: Error, hint: String| Error::input("unsupported-versions", error.message, hint);
        for Installed { node, facts, .. } in installed {
            let next_talos = self.talos.iter().find(|it| it.node == node.name).map(|it| &it.to);
            let present = facts.images.components.values().filter_map(|image| image.kubernetes_version());
            for (talos, kubernetes) in present.filter_map(|it| Some((next_talos?, it))) {
                if let Err(error) = (goal.supports)(talos, &kubernetes) {
                    let hint = format!(
                        "upgrade Kubernetes first: with talos_version = \"{}\", set kubernetes_version to a v1.{} \
                         release and run `just up`",
                        facts.version,
                        kubernetes.0.minor + 1
                    );
                    self.talos_must_wait = Some(refusal(error, hint));
                }
            }
            let Some(KubernetesUpgrade { to, .. }) = &self.kubernetes else { continue };
            let too_new = |talos: &TalosVersion| {
                let hint = format!(
                    "upgrade Talos first: set talos_version to a v1.{} release and run `just up`",
                    talos.0.minor + 1
                );
                (goal.supports)(talos, to).map_err(|error| refusal(error, hint))
            };
            // A Kubernetes that is too old for the next Talos may be so after its own upgrade too.
            too_new(next_talos.unwrap_or(&facts.version))
                .map_err(|error| self.talos_must_wait.clone().unwrap_or(error))?;
            if let Err(error) = too_new(&facts.version) {
                self.kubernetes_must_wait = Some(error);
            }
        }
        match &self.talos_must_wait {
            Some(error) if self.kubernetes.is_none() || self.kubernetes_must_wait.is_some() => Err(error.clone()),
            _ => Ok(()),
        }
    }
}

/// The minor releases after `from` and before `to`, as the way there.
fn path(from: u64, to: u64) -> String {
    (from + 1..to).map(|minor| format!("a v1.{minor} release")).collect::<Vec<_>>().join(", then ")
}
