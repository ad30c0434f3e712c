//! Where a plan takes a backup: before it destroys, changes etcd's members, or upgrades.

use milner_model::{Action, Impact, Resource, Step, StepKind};

use super::situation::Situation;
use crate::op::Planned;

#[derive(PartialEq)]
enum Risk {
    LossOrMembership,
    Talos,
    Kubernetes,
}

/// The index of the first step of each kind of risk, which is after the steps that start a stopped cluster.
pub fn places(situation: &Situation, planned: &[Planned], steps: &[Step]) -> Vec<usize> {
    let Situation { scope, cluster, .. } = situation;
    let is_empty = scope
        .control_planes()
        .all(|name| scope.has_data(cluster, name) == Some(false));
    if is_empty || !cluster.has_secrets {
        return Vec::new();
    }
    let mut places = Vec::new();
    let mut covered = Vec::new();
    for (place, step) in steps.iter().enumerate() {
        let is_at_risk = |node: &String| is_at_risk(situation, planned, step.kind, node);
        let risk = match step.kind {
            StepKind::Upgrade => Risk::Talos,
            StepKind::UpgradeKubernetes => Risk::Kubernetes,
            _ if step.select.iter().any(is_at_risk) => Risk::LossOrMembership,
            _ => continue,
        };
        if !covered.contains(&risk) {
            covered.push(risk);
            places.push(place);
        }
    }
    places
}

/// Whether a step on this node destroys something, or makes it join or leave etcd.
fn is_at_risk(situation: &Situation, planned: &[Planned], kind: StepKind, name: &str) -> bool {
    let Situation { scope, cluster, .. } = situation;
    let is_control_plane = scope.control_planes().any(|known| known == name);
    let rejoins = scope
        .spec
        .node(name)
        .is_some_and(|node| cluster.has_left_etcd(node));
    for Planned { change, .. } in planned.iter().filter(|planned| planned.is_for(name)) {
        let installs =
            change.action == Action::Create && change.resource == Resource::MachineConfig;
        let joins_or_leaves = installs || rejoins || kind == StepKind::Remove;
        if change.impact == Impact::Destroy || (is_control_plane && joins_or_leaves) {
            return true;
        }
    }
    false
}
