//! Puts a plan's changes in an order that keeps the cluster up and never overfills the host.

use milner_core::{Node, Role, Step, StepKind, names};

use crate::op::{Op, Planned};
use crate::plan::Request;
use crate::situation::Situation;
use crate::upgrades::Upgrades;
use crate::{backups, domains, nodes, pools, quorum};

#[derive(Default)]
struct Steps(Vec<Step>);

impl Steps {
    fn push<'a>(&mut self, kind: StepKind, nodes: impl IntoIterator<Item = &'a str>) {
        let select = nodes.into_iter().map(str::to_owned);
        match self.0.last_mut() {
            // Nodes that come up together install and boot side by side.
            Some(last) if last.kind == kind && kind == StepKind::Apply => last.select.extend(select),
            _ => self.0.push(Step { kind, select: select.collect() }),
        }
    }

    fn push_any(&mut self, kind: StepKind, nodes: &[&str]) {
        if !nodes.is_empty() {
            self.push(kind, nodes.iter().copied());
        }
    }

    fn include(&self, node: &str) -> bool {
        self.0.iter().any(|step| step.select.iter().any(|name| name == node))
    }

    fn upgrade(&mut self, situation: &Situation, upgrades: &Upgrades) {
        let before_talos = self.0.len();
        upgrades.talos.iter().for_each(|it| self.push(StepKind::Upgrade, [it.node.as_str()]));
        if upgrades.kubernetes.is_some() {
            let select = situation.doc.nodes.iter().map(|node| node.name.clone()).collect();
            let place = if upgrades.talos_must_wait.is_some() { before_talos } else { self.0.len() };
            self.0.insert(place, Step { kind: StepKind::UpgradeKubernetes, select });
        }
    }

    /// One node at a time, each ready before the next.
    fn roll<'a>(&mut self, kind: StepKind, nodes: impl IntoIterator<Item = &'a str>) {
        for node in nodes {
            self.push(kind, [node]);
            self.push(StepKind::Apply, [node]);
        }
    }
}

fn names<'a>(nodes: impl IntoIterator<Item = &'a &'a Node>) -> Vec<&'a str> {
    nodes.into_iter().map(|node| node.name.as_str()).collect()
}

pub(crate) fn order(situation: &Situation, planned: &[Planned], upgrades: &Upgrades) -> Vec<Step> {
    let Situation { doc, host, cluster, wipes, .. } = situation;
    let mut steps = Steps::default();
    if pools::hides_files(doc, host) {
        steps.push(StepKind::Prepare, []);
        return steps.0;
    }

    let serving = situation.is_serving();
    let stop = if situation.request == Request::Replace { StepKind::Replace } else { StepKind::Restart };
    let stops =
        |node: &&Node| planned.iter().any(|it| matches!(it.op, Op::Restart | Op::Replace) && it.is_for(&node.name));
    let (stopping, rest): (Vec<&Node>, Vec<&Node>) = doc.selected().partition(stops);

    // With no cluster to leave, a wiped node simply comes back with the others. One that may hold etcd
    // data waits for the cluster instead: only leaving it checks that it can be spared.
    let is_wiped_at_once = |name: &&str| {
        let is_in_the_way = doc.selected().any(|node| holds_address(situation, name, node));
        let is_no_member =
            names::role_of(&host.cluster, name) == Role::Worker || quorum::has_data(doc, cluster, name) == Some(false);
        wipes.loses_cluster || (!serving && is_no_member && (wipes.rebuilds.contains_key(*name) || is_in_the_way))
    };
    let (wiped, leaving): (Vec<&str>, Vec<&str>) = wipes.names().map(String::as_str).partition(is_wiped_at_once);
    let removals: Vec<&str> = leaving.iter().copied().filter(|name| doc.node(name).is_none()).collect();
    let rebuilds: Vec<&str> = wipes.rebuilds_in_order().into_iter().filter(|name| leaving.contains(name)).collect();
    let waits_for = |holders: &[&str], node: &Node| holders.iter().any(|holder| holds_address(situation, holder, node));

    // A node that is down anyway may need its restart to come up at all, so it does not wait its turn.
    let has_a_turn = |node: &&Node| {
        situation.is_up(node) || waits_for(&leaving, node) || (serving && situation.trades_addresses(node))
    };
    let (rolling, down): (Vec<&Node>, Vec<&Node>) = stopping.into_iter().partition(has_a_turn);
    let is_late = |node: &&Node| {
        (serving && situation.is_new(&node.name)) || waits_for(&leaving, node) || waits_for(&names(&rolling), node)
    };
    let has_work = |node: &&Node| {
        planned.iter().any(|it| it.is_for(&node.name)) || nodes::obstacle_up_to_the_node(cluster, node).is_some()
    };
    let (late, early): (Vec<&Node>, Vec<&Node>) =
        rest.into_iter().filter(|node| !rebuilds.contains(&node.name.as_str())).partition(is_late);
    let early: Vec<&Node> = early.into_iter().filter(has_work).chain(down.iter().copied()).collect();
    let (trading, rolling): (Vec<&Node>, Vec<&Node>) =
        rolling.into_iter().partition(|node| situation.trades_addresses(node));
    let is_tidying = |it: &Planned| match &it.op {
        Op::MoveFile { .. } => it.node.is_none(),
        Op::Discard(file) => host.leftovers().all(|leftover| leftover != *file),
        op => matches!(op, Op::RemovePool(_)),
    };

    steps.push_any(StepKind::Wipe, &wiped);
    steps.push_any(stop, &names(&down));
    let is_shared = |it: &Planned| it.node.is_none() && !is_tidying(it) && it.op != Op::UpgradeKubernetes;
    if !early.is_empty() || planned.iter().any(|it| is_shared(it) || it.op == Op::Reconnect) {
        steps.push(StepKind::Apply, names(&early));
    }
    // A new endpoint must be served before anything else is asked to use it.
    let (first, rolling): (Vec<&Node>, Vec<&Node>) =
        rolling.into_iter().partition(|node| situation.endpoint_moves() && !waits_for(&leaving, node));
    steps.roll(stop, names(&first));
    if !wipes.hands_over {
        removals.iter().for_each(|name| steps.push(StepKind::Remove, [*name]));
    }
    // Memory and addresses are given back before they are taken.
    let gives_back =
        |node: &Node| (domains::shrinks(host, node) || is_readdressed(situation, node)) && !waits_for(&rebuilds, node);
    let (shrinking, growing): (Vec<&Node>, Vec<&Node>) = rolling.into_iter().partition(|node| gives_back(node));
    steps.roll(stop, names(&shrinking));
    steps.push_any(stop, &names(&trading));
    steps.push_any(StepKind::Apply, &names(&trading));
    steps.roll(StepKind::Remove, rebuilds.iter().copied());
    steps.push_any(StepKind::Apply, &names(&late));
    if wipes.hands_over {
        removals.iter().for_each(|name| steps.push(StepKind::Remove, [*name]));
    }
    steps.roll(stop, names(&growing));
    let rejoining = planned.iter().filter(|it| it.op == Op::Rejoin).filter_map(|it| it.node.as_deref());
    steps.push_any(StepKind::Wait, &rejoining.filter(|name| !doc.is_selected(name)).collect::<Vec<_>>());
    // A scheduler that fails is waited for last, since the steps above may be its cure.
    let unready = doc.selected().filter(|node| nodes::obstacle(cluster, node).is_some());
    let unplanned: Vec<&str> = unready.map(|node| node.name.as_str()).filter(|name| !steps.include(name)).collect();
    steps.push_any(StepKind::Wait, &unplanned);
    steps.upgrade(situation, upgrades);
    if planned.iter().any(is_tidying) {
        steps.push(StepKind::Tidy, []);
    }

    // Pools and the ISO come before anything stops, so that their failures cost nothing.
    let stops_first = steps.0.first().is_some_and(|step| step.kind != StepKind::Apply);
    if stops_first
        && planned.iter().any(|it| matches!(it.op, Op::OpenPool { .. } | Op::MarkPool { .. } | Op::UploadIso(_)))
    {
        steps.0.insert(0, Step { kind: StepKind::Prepare, select: Vec::new() });
    }
    backups::insert(situation, planned, steps.0)
}

fn is_readdressed(situation: &Situation, node: &Node) -> bool {
    let live = situation.host.running(&node.name);
    live.is_some_and(|live| live.mac != Some(node.mac) || live.address.is_some_and(|address| address.addr() != node.ip))
}

/// Whether `holder`, before the plan's first step, has the IP that `node` wants.
fn holds_address(situation: &Situation, holder: &str, node: &Node) -> bool {
    let retired = situation.doc.retired.iter().find(|it| it.name == holder).and_then(|it| it.ip);
    let wanted = situation.doc.node(holder).and_then(|it| it.vm.as_ref()?.address);
    holder != node.name && retired.or(wanted) == Some(node.ip)
}
