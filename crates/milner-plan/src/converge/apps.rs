//! Where the manifests, the charts and the storage class come in a plan.

use milner_model::apps::Apps;
use milner_model::{Change, Scope, Step, StepKind};

use super::situation::Situation;

fn seen(scope: Scope<'_>) -> Option<&Apps> {
    scope
        .status
        .apps
        .as_ref()
        .present()
        .filter(|_| scope.is_whole())
}

pub fn changes(scope: Scope) -> Vec<Change> {
    seen(scope).map_or(Vec::new(), |apps| apps.changes.clone())
}

pub fn notes(scope: Scope) -> Vec<String> {
    match seen(scope) {
        Some(apps) => apps.notes.clone(),
        None if scope.spec.has_apps() && !scope.is_whole() => {
            vec!["the manifests, charts and storage are left to `just up`".into()]
        }
        None => Vec::new(),
    }
}

/// Apps come last, on nodes that are ready. They come first where they may bring the CNI that a Node lacks.
pub fn add_step(situation: &Situation, steps: &mut Vec<Step>) {
    let Situation { scope, cluster, .. } = *situation;
    let Some(apps) = seen(scope).filter(|_| !situation.hides_files()) else {
        return;
    };
    let step = Step {
        kind: StepKind::Deploy,
        select: Vec::new(),
    };
    let mut nodes = scope.spec.nodes.iter();
    let all_answer =
        situation.is_serving() && nodes.all(|node| cluster.facts(&node.name).is_some());
    if !apps.changes.is_empty() && all_answer && cluster.nodes_without_cni().next().is_some() {
        steps.insert(0, step);
    } else if !apps.changes.is_empty() || !apps.are_ready {
        steps.push(step);
    }
}
