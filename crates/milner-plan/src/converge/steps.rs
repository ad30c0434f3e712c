//! Puts a plan's changes in an order that keeps the cluster up and never overfills the host.

use milner_model::{Request, Step, StepKind, readiness};

use super::backups;
use super::groups::Groups;
use super::situation::Situation;
use super::vms::Turns;
use crate::op::{Op, Planned};
use crate::upgrades::Upgrades;

/// The phases of a plan, first to last. Most plans have steps in only one or two.
pub fn order(situation: &Situation, planned: &[Planned], upgrades: &Upgrades) -> Vec<Step> {
    if situation.hides_files() {
        return vec![without_nodes(StepKind::Prepare)];
    }
    let nodes = Groups::of(situation, planned);
    let restart = match situation.request {
        Request::Replace => StepKind::Replace,
        _ => StepKind::Restart,
    };
    let mut steps = Steps {
        situation,
        planned,
        list: Vec::new(),
    };

    // An old copy has the address of the node itself, so it goes before its host joins the link.
    let strays = Vec::from_iter(situation.wipes.strays.iter().map(String::as_str));
    steps.together(StepKind::Wipe, &strays);
    let vms = Turns::of(situation, planned);
    steps.together(StepKind::Wipe, &vms.wiped);

    // Get the cluster up. A node that is down may need its restart for that, so it does not wait its turn.
    steps.together(StepKind::Wipe, &nodes.wiped);
    steps.together(restart, &nodes.down);
    steps.apply_first(&[nodes.early, nodes.down].concat());

    // A new endpoint must be served before anything else is asked to use it.
    steps.roll(restart, &nodes.repointed);

    // Give memory and addresses back.
    if !situation.wipes.hands_over {
        steps.one_by_one(StepKind::Remove, &nodes.removed);
    }
    steps.roll(restart, &nodes.shrinking);
    steps.together(restart, &nodes.trading);
    steps.together(StepKind::Apply, &nodes.trading);
    steps.roll(StepKind::Remove, &nodes.rebuilt);

    // Take them. Retired control planes that hold the only etcd data go once the new ones have joined.
    steps.join(&nodes.late);
    if situation.wipes.hands_over {
        steps.one_by_one(StepKind::Remove, &nodes.removed);
    }
    steps.roll(restart, &nodes.growing);

    steps.roll(restart, &vms.restarted);
    steps.roll(StepKind::Wipe, &vms.rebuilt);
    steps.together(StepKind::ApplyVms, &vms.applied);

    // Upgrade only a healthy cluster.
    steps.wait_for_rejoining();
    steps.wait_for_unready();
    steps.upgrade(upgrades);

    steps.tidy();
    steps.prepare_before_stopping();
    steps.back_up_before_risks();
    steps.list
}

pub fn without_nodes(kind: StepKind) -> Step {
    Step {
        kind,
        select: Vec::new(),
    }
}

struct Steps<'a> {
    situation: &'a Situation<'a>,
    planned: &'a [Planned],
    list: Vec<Step>,
}

impl Steps<'_> {
    fn push(&mut self, kind: StepKind, nodes: &[&str]) {
        let select = nodes.iter().copied().map(str::to_owned);
        match self.list.last_mut() {
            // Nodes that come up together install and boot side by side.
            Some(last) if last.kind == kind && kind.is_apply() => last.select.extend(select),
            _ => self.list.push(Step {
                kind,
                select: select.collect(),
            }),
        }
    }

    /// One step for all of these nodes, if there are any.
    fn together(&mut self, kind: StepKind, nodes: &[&str]) {
        if !nodes.is_empty() {
            self.push(kind, nodes);
        }
    }

    fn one_by_one(&mut self, kind: StepKind, nodes: &[&str]) {
        for node in nodes {
            self.push(kind, &[node]);
        }
    }

    /// One node at a time, each ready before the next.
    fn roll(&mut self, kind: StepKind, nodes: &[&str]) {
        for node in nodes {
            self.push(kind, &[node]);
            let is_a_vm = self.situation.scope.is_a_vm(node);
            self.push(
                if is_a_vm {
                    StepKind::ApplyVms
                } else {
                    StepKind::Apply
                },
                &[node],
            );
        }
    }

    /// The first `apply` also makes what all nodes share, so it may have no node of its own.
    fn apply_first(&mut self, nodes: &[&str]) {
        let is_shared = |planned: &Planned| match planned.op {
            Op::Reconnect => true,
            Op::UpgradeKubernetes => false,
            _ => planned.node.is_none() && !self.is_tidying(planned),
        };
        if !nodes.is_empty() || self.planned.iter().any(is_shared) {
            let is_for_talos = self.situation.concerns_talos();
            self.push(
                if is_for_talos {
                    StepKind::Apply
                } else {
                    StepKind::ApplyVms
                },
                nodes,
            );
        }
    }

    /// etcd takes a new member only once all others are healthy, so that cannot share their step.
    fn join(&mut self, nodes: &[&str]) {
        let Situation { scope, cluster, .. } = *self.situation;
        let mut adds_a_member = false;
        let mut awaits_a_member = false;
        for name in scope.control_planes() {
            let last = self.list.last();
            let is_in_last_step = last.is_some_and(|step| step.select.iter().any(|it| it == name));
            adds_a_member |= nodes.contains(&name);
            awaits_a_member |= is_in_last_step && !cluster.is_healthy_member(name);
        }
        if adds_a_member && awaits_a_member {
            self.list.push(without_nodes(StepKind::Apply));
        }
        self.together(StepKind::Apply, nodes);
    }

    /// Workers that outlive their cluster come into the new one, selected or not.
    fn wait_for_rejoining(&mut self) {
        let mut nodes = Vec::new();
        for planned in self.planned {
            if planned.op == Op::Rejoin
                && let Some(name) = planned.node.as_deref()
                && !self.situation.scope.is_selected(name)
            {
                nodes.push(name);
            }
        }
        self.together(StepKind::Wait, &nodes);
    }

    /// A scheduler that fails is waited for last, since the steps before may be its cure.
    fn wait_for_unready(&mut self) {
        let mut nodes = Vec::new();
        for node in self.situation.scope.selected() {
            let has_a_step = self
                .list
                .iter()
                .any(|step| step.select.contains(&node.name));
            if !has_a_step && readiness::obstacle(self.situation.cluster, node).is_some() {
                nodes.push(node.name.as_str());
            }
        }
        self.together(StepKind::Wait, &nodes);
    }

    /// Talos goes first, unless its next version cannot run the present Kubernetes.
    fn upgrade(&mut self, upgrades: &Upgrades) {
        let before_talos = self.list.len();
        for upgrade in &upgrades.talos {
            self.push(StepKind::Upgrade, &[&upgrade.node]);
        }
        if upgrades.kubernetes.is_some() {
            let nodes = self.situation.scope.spec.nodes.iter();
            let step = Step {
                kind: StepKind::UpgradeKubernetes,
                select: nodes.map(|node| node.name.clone()).collect(),
            };
            match upgrades.talos_must_wait {
                Some(_) => self.list.insert(before_talos, step),
                None => self.list.push(step),
            }
        }
    }

    fn tidy(&mut self) {
        if self.planned.iter().any(|planned| self.is_tidying(planned)) {
            self.push(StepKind::Tidy, &[]);
        }
    }

    fn is_tidying(&self, planned: &Planned) -> bool {
        match &planned.op {
            Op::MoveFile { .. } => planned.node.is_none(),
            Op::Discard(file) => {
                let mut hosts = self.situation.each_host();
                !hosts.any(|(here, host)| {
                    let is_its_host = planned.change.host.as_ref() == Some(&here.host.name);
                    is_its_host && !here.host.is_retired && host.is_leftover(file)
                })
            }
            op => matches!(op, Op::RemovePool(_)),
        }
    }

    /// Pools and the ISO come before anything stops, so that their failures cost nothing.
    fn prepare_before_stopping(&mut self) {
        let prepares = |planned: &Planned| {
            matches!(
                planned.op,
                Op::OpenPool { .. } | Op::MarkPool { .. } | Op::UploadIso(_)
            )
        };
        if let Some(first) = self.list.first()
            && !first.kind.is_apply()
            && self.planned.iter().any(prepares)
        {
            self.list.insert(0, without_nodes(StepKind::Prepare));
        }
    }

    fn back_up_before_risks(&mut self) {
        for place in backups::places(self.situation, self.planned, &self.list)
            .into_iter()
            .rev()
        {
            self.list.insert(place, without_nodes(StepKind::Backup));
        }
    }
}
