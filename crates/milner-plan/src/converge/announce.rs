//! The changes that take a node down: each is listed once, and says what is down meanwhile.

use milner_model::{Change, Node, Role, Taint};

use super::situation::Situation;
use crate::domains;
use crate::op::{Op, Planned};
use crate::upgrades::{KubernetesUpgrade, Upgrades};

/// Leaves one `restart` or `replace` for each node that has any.
pub fn restarts(situation: &Situation, planned: &mut Vec<Planned>) {
    // A field that differs in both the definition and the running VM is one change, and needs the restart.
    for restart in planned.clone() {
        if restart.op == Op::Restart {
            planned.retain(|other| other.op != Op::Define || !restart.change.covers(&other.change));
        }
    }
    for node in situation.scope.selected_nodes_and_vms() {
        let restart = domains::restart(&node.name);
        let replace = domains::replace(&node.name);
        let stops = planned.extract_if(.., |Planned { change, .. }| {
            change.covers(&restart) || change.covers(&replace)
        });
        let Some(mut stop) = stops.max_by_key(|stop| stop.op == Op::Replace) else {
            continue;
        };
        stop.change.note = match (stop.change.note, downtime(situation, node)) {
            (Some(why), Some(downtime)) => Some(format!("{why}; {downtime}")),
            (why, downtime) => why.or(downtime),
        };
        planned.push(stop);
    }
}

pub fn upgrades(situation: &Situation, upgrades: &Upgrades) -> Vec<Planned> {
    let scope = situation.scope;
    let mut planned = Vec::new();
    for upgrade in &upgrades.talos {
        let note = match scope.spec.node(&upgrade.node) {
            Some(node) if situation.is_up(node) => downtime(situation, node),
            _ => None,
        };
        planned.push(Op::UpgradeTalos.on(
            &upgrade.node,
            Change {
                note,
                ..upgrade.change()
            },
        ));
    }
    if let Some(upgrade) = &upgrades.kubernetes {
        let note = kubernetes_note(situation, upgrade);
        planned.push(Op::UpgradeKubernetes.makes(upgrade.change(scope).note(note)));
    }
    planned
}

fn kubernetes_note(situation: &Situation, upgrade: &KubernetesUpgrade) -> String {
    let spec = situation.scope.spec;
    let mut pods = "pods keep running";
    let mut lost = Vec::new();
    for replacement in &upgrade.replacements {
        if replacement.needs_drain() {
            pods = "each node is drained in turn";
            let name = &replacement.node;
            if spec
                .node(name)
                .is_some_and(|node| strands_pods(situation, node))
            {
                lost.push(format!(
                    "the pods of {name} have nowhere to go, so they stop for its turn"
                ));
            }
        }
    }
    if spec.control_planes().count() == 1 {
        lost.push("the Kubernetes API is down while its server restarts".into());
    }
    let mut note = format!("{pods}, and the bootstrap manifests are applied again");
    if !lost.is_empty() {
        note += &format!("; downtime: {}", lost.join(", and "));
    }
    note
}

/// What is down while a node restarts.
fn downtime(situation: &Situation, node: &Node) -> Option<String> {
    if node.role == Role::Vm {
        return None;
    }
    if !situation.is_up(node) {
        return Some("it is not ready, so it is not drained and does not wait its turn".into());
    }
    let mut lost = Vec::new();
    if strands_pods(situation, node) {
        lost.push("its pods have nowhere to go, so they are shut down with it");
    }
    if node.role == Role::ControlPlane && has_no_spare(situation, node) {
        lost.push("the Kubernetes API is down until it is back");
    }
    (!lost.is_empty()).then(|| format!("downtime: {}", lost.join(", and ")))
}

/// Whether a node runs pods, and no other will be there to take them.
fn strands_pods(situation: &Situation, node: &Node) -> bool {
    let Situation { scope, cluster, .. } = situation;
    let runs_pods = |node: &Node| node.role == Role::Worker || !scope.spec.has_workers();
    for other in &scope.spec.nodes {
        let stops_too = other.name == node.name
            || (situation.trades_addresses(node) && situation.trades_addresses(other));
        let joins_first = scope.is_selected(&other.name)
            && situation.is_new(&other.name)
            && !other.taints.iter().any(Taint::repels_pods)
            && !situation.shrinks(node);
        if runs_pods(other) && !stops_too && (cluster.takes_pods(&other.name) || joins_first) {
            return false;
        }
    }
    runs_pods(node)
}

/// Whether etcd has too few members to do without this one when its turn comes.
/// That is before the removals if the endpoint moves, and before the joins if it shrinks.
fn has_no_spare(situation: &Situation, node: &Node) -> bool {
    let before = situation.wipes.voters.has_no_spare();
    let after = situation.scope.spec.control_planes().count() < 3;
    if situation.endpoint_moves() {
        before
    } else {
        after || (before && situation.shrinks(node))
    }
}
