//! The taints of a Node. milner changes only those that it has set.

use std::collections::BTreeSet;

use milner_model::cluster::Cluster;
use milner_model::{Action, Change, Code, Effect, Finding, Impact, Node, Resource, Taint, shown};

fn with_id<'a>(taints: &'a [Taint], id: &str) -> Option<&'a Taint> {
    taints.iter().find(|taint| taint.id() == id)
}

pub fn changes(cluster: &Cluster, node: &Node) -> Vec<Change> {
    let Some(live) = cluster.kube_node(&node.name) else {
        return Vec::new();
    };
    let mut ids = BTreeSet::from_iter(node.taints.iter().map(Taint::id));
    ids.extend(live.our_taints.clone());
    let mut changes = Vec::new();
    for id in ids {
        let (from, to) = (with_id(&live.taints, &id), with_id(&node.taints, &id));
        let is_theirs = from.is_some() && !live.our_taints.contains(&id);
        if is_theirs || (from.is_some() && from == to) {
            continue;
        }
        let update = Change::new(Action::Update, Resource::Node, &node.name);
        let mut change = update.field("taint", shown(from), shown(to));
        if to.is_some_and(|taint| taint.effect == Effect::NoExecute) {
            change = change
                .impact(Impact::Restart)
                .note("it evicts the pods that do not tolerate it");
        }
        changes.push(change);
    }
    changes
}

/// The wanted taints in whose place someone else has set one with another value.
pub(crate) fn unmet(cluster: &Cluster, node: &Node) -> Vec<Finding> {
    let Some(live) = cluster.kube_node(&node.name) else {
        return Vec::new();
    };
    let mut findings = Vec::new();
    for wanted in &node.taints {
        let id = wanted.id();
        if let Some(theirs) = with_id(&live.taints, &id)
            && theirs != wanted
            && !live.our_taints.contains(&id)
        {
            let finding = Code::NotOurs.error(
                format!(
                    "{} cannot get the taint {wanted}: it has {theirs}, which milner did not set",
                    node.name
                ),
                format!(
                    "remove that with `kubectl taint node {} {id}-`, then run `just up`",
                    live.name
                ),
            );
            findings.push(finding.on(&node.name));
        }
    }
    findings
}
