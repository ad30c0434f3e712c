//! The selected nodes that a plan must leave alone: their host does not answer, or their volume is elsewhere.

use milner_model::{Error, Scope};

use crate::placement;

#[derive(Default)]
pub struct Held {
    /// The selection without them.
    free: Vec<String>,
    /// They leave their former host, and then wait for their volumes.
    pub leaving: Vec<String>,
    pub reasons: Vec<Error>,
}

impl Held {
    pub fn find(scope: Scope) -> Self {
        let mut held = Self::default();
        held.reasons.extend(scope.status.host_errors());
        for name in scope.select {
            if placement::is_out_of_reach(scope, name) {
                continue;
            }
            // A restore writes the volumes before it starts a node.
            let node = scope.spec.node(name).filter(|_| !scope.is_restore);
            match node.map(|node| (node, placement::check_volumes(scope, node))) {
                Some((node, Err(reason))) => {
                    held.reasons.push(reason);
                    held.leaving
                        .extend(placement::former_host(scope, node).map(|_| name.clone()));
                }
                _ => held.free.push(name.clone()),
            }
        }
        held
    }

    /// As with a filter, nothing that concerns the whole cluster is done: no removal, and no upgrade of Kubernetes.
    pub fn narrow<'a>(&'a self, scope: Scope<'a>) -> Scope<'a> {
        Scope {
            select: &self.free,
            filtered: scope.filtered || !self.reasons.is_empty(),
            ..scope
        }
    }

    /// Whether etcd cannot have quorum without the silent hosts, so that every step would wait in vain.
    pub fn stalls(&self, scope: Scope) -> bool {
        let all = scope.control_planes().count();
        let known = scope
            .control_planes()
            .filter(|name| !scope.status.disk(name).is_unknown());
        let cluster = scope.status.cluster.as_ref().present();
        let is_serving = cluster.is_some_and(|it| it.members().is_some());
        scope.status.silent_hosts().next().is_some() && !is_serving && known.count() <= all / 2
    }

    /// A refusal may be only a consequence, so the causes come first.
    pub fn explain(&self, refusal: Error) -> Error {
        let all = self.reasons.iter().cloned().chain([refusal.clone()]);
        Error::gather(all).err().unwrap_or(refusal)
    }
}
