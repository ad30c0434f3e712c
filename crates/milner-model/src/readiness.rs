//! How far a node has come, and what holds it there.
//!
//! `up`, `status`, `health`, `doctor` and the progress lines all go by [`obstacles`], so they cannot disagree.

mod caveat;
mod obstacle;

pub use caveat::{Caveat, caveats, is_about_cni};
pub use obstacle::{Layer, Obstacle};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cluster::{Cluster, Facts, KubeNode, Stage, Talos};
use crate::{Node, Role, labels};

const CORE_SERVICES: [&str; 7] = [
    "apid",
    "containerd",
    "cri",
    "etcd",
    "kubelet",
    "machined",
    "trustd",
];

/// The stages from power-on to a Ready Node. The host sees those up to the Talos port.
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
#[strum(serialize_all = "lowercase")]
pub enum Readiness {
    #[strum(to_string = "VM running")]
    VmRunning = 1,
    Firmware,
    Kernel,
    #[strum(to_string = "DHCP lease")]
    Lease,
    #[strum(to_string = "Talos port")]
    TalosPort,
    Maintenance,
    Installing,
    Configured,
    Etcd,
    #[strum(to_string = "API server")]
    ApiServer,
    #[strum(to_string = "Node ready")]
    NodeReady,
    /// The last stage of a VM of `[vms]`, which passes over those of Talos.
    #[strum(to_string = "SSH")]
    Ssh,
}

/// The stage that a node has reached. `None` while its Talos does not answer, or is on its way down.
pub fn reached(cluster: &Cluster, node: &Node) -> Option<Readiness> {
    let Some(obstacle) = ailment(cluster, node) else {
        return Some(Readiness::NodeReady);
    };
    match obstacle.layer {
        Layer::Answer => None,
        Layer::Secrets => Some(Readiness::TalosPort),
        Layer::Config => Some(Readiness::Maintenance),
        Layer::Stage(stage) => stage.is_installing().then_some(Readiness::Installing),
        Layer::Etcd => Some(Readiness::Configured),
        // A worker stands on the cluster's etcd.
        Layer::Kubernetes if cluster.members().is_none() => Some(Readiness::Configured),
        Layer::ApiServer | Layer::Kubernetes => Some(Readiness::Etcd),
        Layer::Conditions => Some(Readiness::NodeReady),
        _ => Some(Readiness::ApiServer),
    }
}

/// The lowest thing that keeps a node from being healthy.
pub fn ailment(cluster: &Cluster, node: &Node) -> Option<Obstacle> {
    obstacles(cluster, node).into_iter().next()
}

/// The lowest thing that `up` waits for. It leaves the [`caveats`] to the user.
pub fn obstacle(cluster: &Cluster, node: &Node) -> Option<Obstacle> {
    obstacles(cluster, node)
        .into_iter()
        .find(|obstacle| is_awaited(&obstacle.layer, cluster, node))
}

fn is_awaited(layer: &Layer, cluster: &Cluster, node: &Node) -> bool {
    let caveats = caveats(cluster, node);
    match layer {
        Layer::Node => !caveats
            .iter()
            .any(|caveat| matches!(caveat, Caveat::NoCni { .. })),
        // A boot that does not end makes Talos reboot after 70 minutes, however well Kubernetes is.
        Layer::EndOfBoot => {
            let mut services = cluster
                .facts(&node.name)
                .into_iter()
                .flat_map(|facts| facts.waiting.keys());
            let lacks_a_config = caveats
                .iter()
                .any(|caveat| matches!(caveat, Caveat::Extension { .. }));
            !(lacks_a_config && services.all(|service| service.starts_with("ext-")))
        }
        // An upgrade of Kubernetes must be able to replace a pod that fails.
        Layer::ControlPlanePods => !cluster.is_upgrading_kubernetes(),
        Layer::Conditions => false,
        _ => true,
    }
}

/// What a node's Talos answers, where that is of no use. For one that is up, it names the stage.
pub fn silence(cluster: &Cluster, node: &str) -> Obstacle {
    match cluster.nodes.get(node) {
        Some(Talos::Silent(reason)) => Layer::Answer.because(reason),
        Some(Talos::Foreign) | None => Layer::Secrets.into(),
        Some(Talos::Maintenance(_)) => Layer::Config.into(),
        Some(Talos::Ours(facts)) => Layer::Stage(facts.stage).into(),
    }
}

/// All that keeps a node from being healthy, the lowest first.
fn obstacles(cluster: &Cluster, node: &Node) -> Vec<Obstacle> {
    let name = &node.name;
    let (facts, kube_node) = match up_to_the_node(cluster, node) {
        Ok(found) => found,
        Err(obstacle) => return vec![obstacle],
    };
    let mut found = Vec::new();
    if kube_node.cordoned_by_talos {
        found.push(Layer::Uncordon.into());
    }
    if let Some(trouble) = &kube_node.trouble {
        found.push(Layer::Node.because(trouble));
    }
    for (key, value) in &facts.labels {
        let is_the_kubelets = !node.labels.contains_key(key) || labels::kubelet_may_set(key);
        if is_the_kubelets && kube_node.labels.get(key) != Some(value) {
            found.push(Layer::Label(key.clone()).into());
        }
    }
    if facts.stage != Stage::Running {
        found.push(Layer::EndOfBoot.on(cluster, name));
    }
    if facts.lacks_a_component() {
        found.push(Layer::ControlPlanePods.on(cluster, name));
    }
    let lacks_a_service = facts
        .waiting
        .keys()
        .any(|service| CORE_SERVICES.contains(&service.as_str()));
    if lacks_a_service || !facts.unmet.is_empty() {
        found.push(Layer::Conditions.on(cluster, name));
    }
    found
}

/// Climbs to the Node of this boot. Nothing can be said of what is above a layer that is missing.
fn up_to_the_node<'a>(
    cluster: &'a Cluster,
    node: &Node,
) -> Result<(&'a Facts, &'a KubeNode), Obstacle> {
    let name = &node.name;
    let Some(facts) = cluster.facts(name).filter(|facts| facts.stage.is_up()) else {
        return Err(silence(cluster, name));
    };
    if node.role == Role::ControlPlane {
        if !cluster.is_healthy_member(name) {
            return Err(Layer::Etcd.on(cluster, name));
        }
        if let Some(trouble) = &facts.api_trouble {
            return Err(Layer::ApiServer.because(trouble));
        }
    }
    if let Err(reason) = &cluster.kubernetes {
        return Err(Layer::Kubernetes.because(reason));
    }
    let Some(kube_node) = cluster.kube_node(name) else {
        return Err(Layer::Registration.on(cluster, name));
    };
    if facts.boot_id.is_none() || kube_node.boot_id != facts.boot_id {
        return Err(Layer::KubeletReport.on(cluster, name));
    }
    Ok((facts, kube_node))
}
