//! Which upgrades a config asks for, whether they can be made, and which comes first.

mod installed;
mod kubernetes;
mod talos;

use std::collections::BTreeMap;

use installed::Installed;
pub use kubernetes::{KubernetesUpgrade, Replacement};
use milner_model::images::{ImageRef, Images};
use milner_model::{
    Cluster, Code, Error, Finding, KubernetesVersion, Layer, Node, Obstacle, Result, Role, Scope,
    TalosVersion, readiness,
};
pub use talos::{TalosUpgrade, version_to_follow};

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

/// `images` are those of each node's wanted config. `running` is the version of Kubernetes in the
/// cluster's settings. `is_new` names the nodes that are installed anew.
pub fn find(
    scope: Scope,
    cluster: &Cluster,
    images: &BTreeMap<String, Images>,
    running: &KubernetesVersion,
    is_new: impl Fn(&str) -> bool,
) -> Result<Upgrades> {
    let mut joining = Vec::new();
    let mut installed = Vec::new();
    // What a silent node runs is unknown, and one that is in the middle of an upgrade must finish it first.
    let mut away = Vec::new();
    for node in &scope.spec.nodes {
        let name = node.name.as_str();
        if is_new(name) || cluster.is_in_maintenance(name) {
            joining.push(node);
            continue;
        }
        let facts = cluster.facts(name);
        if let (Some(facts), Some(wanted)) = (facts, images.get(name)) {
            installed.push(Installed {
                node,
                facts,
                wanted,
            });
        }
        if facts.is_none_or(|facts| !facts.stage.is_up()) {
            away.push(name);
        }
    }

    let mut found = Upgrades::default();
    found.talos = talos::find(
        scope,
        cluster,
        &installed,
        &mut found.notes,
        &mut found.unmet,
    )?;
    for node in joining {
        talos::check_can_join(scope, cluster, &installed, node, images.get(&node.name))?;
    }
    match kubernetes::find(scope, cluster, &installed, running, &mut found.notes) {
        // A selection leaves Kubernetes alone, and may be the repair of a node.
        Err(refusal) if !scope.selects_all() => found.notes.push(refusal.message),
        upgrade => found.kubernetes = upgrade?,
    }
    found.keep_selected(scope);
    if away.is_empty() {
        found.order(&installed)?;
    } else {
        found.postpone(&away);
    }
    Ok(found)
}

/// Why an upgrade cannot go on past this node. Talos keeps a new system on trial until its own conditions are met.
pub fn obstacle(cluster: &Cluster, node: &Node) -> Option<Obstacle> {
    if let Some(obstacle) = readiness::obstacle(cluster, node) {
        return Some(obstacle);
    }
    for condition in &cluster.facts(&node.name)?.unmet {
        // An upgrade of Kubernetes watches each static pod itself, and must be able to replace one that fails.
        if !(condition.is_about_static_pods() && cluster.is_upgrading_kubernetes()) {
            return Some(Layer::Conditions.because(condition));
        }
    }
    None
}

impl Upgrades {
    fn keep_selected(&mut self, scope: Scope) {
        let skips_a_control_plane = self
            .talos
            .iter()
            .any(|upgrade| upgrade.role == Role::ControlPlane && !scope.is_selected(&upgrade.node));
        self.talos
            .retain(|upgrade| scope.is_selected(&upgrade.node));
        if skips_a_control_plane
            && self
                .talos
                .iter()
                .any(|upgrade| upgrade.role == Role::Worker)
        {
            self.talos
                .retain(|upgrade| upgrade.role == Role::ControlPlane);
            self.notes.push(
                "control planes are upgraded before workers; `just up` upgrades them all".into(),
            );
        }
        if !scope.selects_all() && self.kubernetes.take().is_some() {
            self.notes
                .push("Kubernetes is upgraded on every node or none; `just up` does it".into());
        }
    }

    fn postpone(&mut self, away: &[&str]) {
        if !self.talos.is_empty() || self.kubernetes.is_some() {
            self.notes.push(format!(
                "the upgrade is planned once every node answers, and waits for {}",
                away.join(", ")
            ));
        }
        self.talos.clear();
        self.kubernetes = None;
    }

    /// Refuses unless there is an order in which every node always has a pair of versions that Talos supports.
    fn order(&mut self, installed: &[Installed]) -> Result<()> {
        for Installed { node, facts, .. } in installed {
            let talos = &facts.version;
            let mut next_talos = talos;
            if let Some(upgrade) = self.talos.iter().find(|upgrade| upgrade.node == node.name) {
                next_talos = &upgrade.to;
                let components = facts.images.components.values();
                for kubernetes in components.filter_map(ImageRef::kubernetes_version) {
                    if let Err(refusal) = check_not_too_old(talos, next_talos, &kubernetes) {
                        self.talos_must_wait = Some(refusal);
                    }
                }
            }
            if let Some(KubernetesUpgrade { to, .. }) = &self.kubernetes {
                if let Err(refusal) = check_not_too_new(next_talos, to) {
                    // A Kubernetes that is too old for the next Talos may be so after its own upgrade too.
                    return Err(self.talos_must_wait.take().unwrap_or(refusal));
                }
                if let Err(refusal) = check_not_too_new(talos, to) {
                    self.kubernetes_must_wait = Some(refusal);
                }
            }
        }
        match &self.talos_must_wait {
            Some(refusal) if self.kubernetes.is_none() || self.kubernetes_must_wait.is_some() => {
                Err(refusal.clone())
            }
            _ => Ok(()),
        }
    }
}

/// Refuses a next Talos that cannot run the present Kubernetes.
fn check_not_too_old(
    talos: &TalosVersion,
    next_talos: &TalosVersion,
    kubernetes: &KubernetesVersion,
) -> Result<()> {
    let hint = format!(
        "upgrade Kubernetes first: with talos_version = \"{talos}\", set kubernetes_version to a v1.{} \
         release and run `just up`",
        kubernetes.0.minor + 1
    );
    check_pair(next_talos, kubernetes, hint)
}

/// Refuses a next Kubernetes that this Talos cannot run.
fn check_not_too_new(talos: &TalosVersion, next_kubernetes: &KubernetesVersion) -> Result<()> {
    let hint = format!(
        "upgrade Talos first: set talos_version to a v1.{} release and run `just up`",
        talos.0.minor + 1
    );
    check_pair(talos, next_kubernetes, hint)
}

fn check_pair(talos: &TalosVersion, kubernetes: &KubernetesVersion, hint: String) -> Result<()> {
    talos
        .check_runs(kubernetes)
        .map_err(|cause| Error::input(Code::UnsupportedVersions, cause.message, hint))
}
