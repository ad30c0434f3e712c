//! Where a plan takes a backup: before it destroys, changes etcd's members, or upgrades.

use milner_core::{Action, Impact, Resource, Role, Step, StepKind};

use crate::op::Planned;
use crate::quorum;
use crate::situation::Situation;

#[derive(Clone, Copy, PartialEq)]
enum Risk {
    LossOrMembership,
    Talos,
    Kubernetes,
}

/// Puts one before the first step of each kind of risk, and so after the steps that start a stopped cluster.
pub(crate) fn insert(situation: &Situation, planned: &[Planned], steps: Vec<Step>) -> Vec<Step> {
    let Situation { doc, cluster, .. } = situation;
    if !cluster.has_secrets || quorum::control_planes(doc).all(|it| quorum::has_data(doc, cluster, it) == Some(false)) {
        return steps;
    }
    let (mut all, mut covered) = (Vec::new(), Vec::new());
    for step in steps {
        if let Some(risk) = risk(situation, planned, &step).filter(|risk| !covered.contains(risk)) {
            covered.push(risk);
            all.push(Step { kind: StepKind::Backup, select: Vec::new() });
        }
        all.push(step);
    }
    all
}

fn risk(situation: &Situation, planned: &[Planned], step: &Step) -> Option<Risk> {
    let Situation { doc, cluster, .. } = situation;
    let is_risky = |name: &String| {
        let is_control_plane = doc.known().any(|known| known == (name, Role::ControlPlane));
        let joins = doc.node(name).is_some_and(|node| crate::nodes::has_left_etcd(cluster, node));
        planned.iter().filter(|it| it.is_for(name)).any(|Planned { change, .. }| {
            let installs = (change.action, change.resource) == (Action::Create, Resource::MachineConfig);
            change.impact == Impact::Destroy
                || (is_control_plane && (installs || joins || step.kind == StepKind::Remove))
        })
    };
    match step.kind {
        StepKind::Upgrade => Some(Risk::Talos),
        StepKind::UpgradeKubernetes => Some(Risk::Kubernetes),
        _ => step.select.iter().any(is_risky).then_some(Risk::LossOrMembership),
    }
}
