//! The plan of `just stop`.

use milner_model::{
    Action, Change, Cluster, HostStatus, Impact, Resource, Result, Role, Scope, names,
};

use crate::op::{Op, Planned};
use crate::quorum;

/// Refuses to stop a node that is a learner of etcd.
pub fn check_learners(scope: Scope, cluster: &Cluster) -> Result<()> {
    for node in scope.selected() {
        if cluster.is_learner(node) && cluster.facts(&node.name).is_some() {
            let mut error = quorum::still_a_learner(&node.name);
            error.hint += "\n`just stop --force` stops it all the same";
            return Err(error);
        }
    }
    Ok(())
}

/// Those of one role. The control planes go last, so that the workers can still tell them of their pods.
/// Without a filter, the nodes that the config no longer names stop too.
pub fn nodes(scope: Scope, host: &HostStatus, role: Role, force: bool) -> Vec<Planned> {
    let how = if force {
        "cleanly, or else by cutting its power"
    } else {
        "cleanly"
    };
    let mut planned = Vec::new();
    for domain in host.own_domains() {
        let name = &domain.name;
        let is_meant = scope.is_whole() || scope.is_selected(name);
        if is_meant && domain.live.is_some() && names::role_of(&host.cluster, name) == role {
            let change = Change::new(Action::Stop, Resource::Domain, name);
            planned.push(Op::Stop.on(name, change.impact(Impact::Restart).note(how)));
        }
    }
    planned
}
