//! Which phase of a plan each node belongs to.

use milner_model::{Layer, Node, Role, names, readiness};

use super::situation::Situation;
use crate::op::{Op, Planned};

/// Names of nodes. One that has nothing to do is in no group.
#[derive(Default)]
pub struct Groups<'a> {
    /// They lose their system disks with no cluster to leave.
    pub wiped: Vec<&'a str>,
    /// They leave the cluster for good.
    pub removed: Vec<&'a str>,
    /// They leave the cluster, and join it again with new system disks.
    pub rebuilt: Vec<&'a str>,

    /// They restart, and are down anyway.
    pub down: Vec<&'a str>,
    /// They restart to take a new endpoint.
    pub repointed: Vec<&'a str>,
    /// They restart, and give memory, CPUs or an address back.
    pub shrinking: Vec<&'a str>,
    /// They restart, and want each other's addresses.
    pub trading: Vec<&'a str>,
    /// They restart for any other reason.
    pub growing: Vec<&'a str>,

    /// They can be brought up at once. Only a learner also restarts, in its turn and once it votes.
    pub early: Vec<&'a str>,
    /// They join a running cluster, or want an address that another node must give up first.
    pub late: Vec<&'a str>,
}

impl<'a> Groups<'a> {
    pub fn of(situation: &'a Situation, planned: &[Planned]) -> Self {
        let (restarting, others): (Vec<_>, _) = situation
            .scope
            .selected()
            .partition(|node| restarts(planned, node));
        let mut groups = Self::default();
        groups.sort_wipes(situation);
        for node in restarting {
            groups.for_restart(situation, node).push(&node.name);
            if situation.cluster.is_learner(node) {
                groups.early.push(&node.name);
            }
        }
        for node in others {
            let name = node.name.as_str();
            if groups.rebuilt.contains(&name) {
                continue;
            }
            if groups.is_late(situation, node) {
                groups.late.push(name);
            } else if has_early_work(situation, planned, node) {
                groups.early.push(name);
            }
        }
        groups
    }

    fn sort_wipes(&mut self, situation: &'a Situation) {
        let wipes = &situation.wipes;
        let of_talos = |name: &str| !situation.scope.is_a_vm(name);
        for name in wipes.names().filter(|name| of_talos(name)) {
            if is_wiped_at_once(situation, name) {
                self.wiped.push(name);
            } else if wipes.removals.contains(name) {
                self.removed.push(name);
            }
        }
        self.rebuilt = wipes.rebuilds_in_order();
        self.rebuilt
            .retain(|name| of_talos(name) && !self.wiped.contains(name));
    }

    fn for_restart(&mut self, situation: &Situation, node: &Node) -> &mut Vec<&'a str> {
        let waits_for_rebuild = wants_address_of(situation, node, &self.rebuilt);
        let waits_for_wipe = waits_for_rebuild || wants_address_of(situation, node, &self.removed);
        let trades = situation.trades_addresses(node);
        let has_a_turn =
            situation.is_up(node) || waits_for_wipe || (trades && situation.is_serving());
        let gives_back = situation.shrinks(node) || is_readdressed(situation, node);

        if !has_a_turn {
            &mut self.down
        } else if trades {
            &mut self.trading
        } else if situation.endpoint_moves() && !waits_for_wipe {
            &mut self.repointed
        } else if gives_back && !waits_for_rebuild {
            &mut self.shrinking
        } else {
            &mut self.growing
        }
    }

    fn is_late(&self, situation: &Situation, node: &Node) -> bool {
        let joins = situation.is_serving() && situation.is_new(&node.name);
        let with_a_turn = [
            &self.removed,
            &self.rebuilt,
            &self.repointed,
            &self.shrinking,
            &self.trading,
            &self.growing,
        ];
        joins
            || with_a_turn
                .iter()
                .any(|group| wants_address_of(situation, node, group))
    }
}

fn restarts(planned: &[Planned], node: &Node) -> bool {
    planned.iter().any(|planned| {
        planned.is_for(&node.name) && matches!(planned.op, Op::Restart | Op::Replace)
    })
}

/// With no cluster to leave, a wiped node simply comes back with the others. One that may hold etcd
/// data waits for the cluster instead: only leaving it checks that it can be spared.
fn is_wiped_at_once(situation: &Situation, name: &str) -> bool {
    let Situation {
        scope,
        cluster,
        wipes,
        ..
    } = situation;
    let is_no_member = names::role_of(&scope.spec.cluster.name, name) == Role::Worker
        || scope.has_data(cluster, name) == Some(false);
    let is_in_the_way = scope
        .selected()
        .any(|node| wants_address_of(situation, node, &[name]));
    let is_urgent = wipes.rebuilds.contains_key(name) || is_in_the_way;
    wipes.loses_cluster
        || !scope.spec.has_talos()
        || (!situation.is_serving() && is_no_member && is_urgent)
}

/// Whether one of `holders`, before the plan's first step, has the IP that `node` wants.
fn wants_address_of(situation: &Situation, node: &Node, holders: &[&str]) -> bool {
    let status = situation.scope.status;
    for holder in holders {
        let as_retired = status.retired(holder).and_then(|retired| retired.ip);
        if *holder != node.name && as_retired.or(status.other_address(holder)) == Some(node.ip) {
            return true;
        }
    }
    false
}

fn is_readdressed(situation: &Situation, node: &Node) -> bool {
    let Some(live) = situation.running(&node.name) else {
        return false;
    };
    live.mac != Some(node.mac) || live.ip().is_some_and(|ip| ip != node.ip)
}

/// No step needs the scheduler or the controller manager, so those are waited for last.
fn has_early_work(situation: &Situation, planned: &[Planned], node: &Node) -> bool {
    let obstacle = readiness::obstacle(situation.cluster, node);
    obstacle.is_some_and(|obstacle| obstacle.layer != Layer::ControlPlanePods)
        || planned.iter().any(|planned| planned.is_for(&node.name))
}
