//! `milner-vm apply`, `restart` and `replace`: give the selected nodes the VMs and disks that the
//! config asks for.

use std::collections::BTreeMap;

use milner_cli::progress;
use milner_model::{Change, Code, Error, Exit, Impact, Node, Result};
use milner_plan::{Op, Planned, domains, link, network, placement};

use crate::fleet::Fleet;
use crate::session::{Session, names};
use crate::shutdown::PowerCut;

/// The first error of each node that has one.
type Failures = BTreeMap<String, Error>;

impl Fleet {
    /// Runs a verb that makes or starts nodes, if each can run where the config wants it.
    pub fn bring_up(&mut self, verb: impl Fn(&mut Session) -> Result<()> + Sync) -> Result<()> {
        let scope = self.doc.scope();
        Error::gather(
            scope
                .selected_nodes_and_vms()
                .filter_map(|node| placement::check(scope, node).err()),
        )?;
        self.on_each(|host| {
            if link::has_left(host.doc.scope()) {
                Ok(())
            } else {
                verb(host)
            }
        })
    }
}

impl Session {
    pub fn apply(&mut self) -> Result<()> {
        let plan = self.begin(|op| matches!(op, Op::CreateFile(..)))?;
        let nodes: Vec<Node> = self.doc.scope().selected_here().cloned().collect();
        let mut failures = Failures::new();
        for node in nodes {
            let changed = match self.host.running(&node.name) {
                None => self.change_while_off(&node, &plan),
                Some(_) => self.change_while_on(&node, &plan),
            };
            if let Err(error) = changed {
                failures.insert(node.name, error);
            }
        }
        self.start_all(&with_op(&plan, Op::Start), failures)
    }

    /// Each VM is defined anew while it is off, so a restart and a replacement differ only in
    /// their `consent`.
    pub fn restart(&mut self, consent: fn(&str) -> Change) -> Result<()> {
        let nodes: Vec<Node> = self.doc.scope().selected_here().cloned().collect();
        let restarts: Vec<Planned> = nodes
            .iter()
            .map(|node| Op::Restart.on(&node.name, consent(&node.name)))
            .collect();
        self.require(&restarts)?;
        let plan = self.begin(|op| matches!(op, Op::CreateFile(..)) || changes_a_disk(op))?;

        let names: Vec<&str> = nodes.iter().map(|node| node.name.as_str()).collect();
        let mut failures = Failures::new();
        for (node, stopped) in nodes
            .iter()
            .zip(self.shut_down_all(&names, PowerCut::IfDead))
        {
            let changed = stopped
                .and_then(|()| self.drop_saved_state(&node.name))
                .and_then(|()| self.change_while_off(node, &plan));
            if let Err(error) = changed {
                failures.insert(node.name.clone(), error);
            }
        }
        self.start_all(&restarts, failures)
    }

    /// Does what `apply` and `restart` share, and returns the plan for the rest. `needs_consent`
    /// picks the operations that the verb will carry out.
    fn begin(&mut self, needs_consent: fn(&Op) -> bool) -> Result<Vec<Planned>> {
        self.check_plan(&self.diff()?, needs_consent)?;
        self.check_network_runs()?;
        // An open pool can show more.
        let plan = self.prepare()?;
        self.check_plan(&plan, needs_consent)?;
        self.reconnect_all(&with_op(&plan, Op::Reconnect))?;
        Ok(plan)
    }

    fn check_plan(&self, plan: &[Planned], needs_consent: fn(&Op) -> bool) -> Result<()> {
        Error::gather(with_op(plan, Op::Rebuild).iter().map(needs_rebuild))?;
        self.require(
            plan.iter()
                .filter(|it| needs_consent(&it.op) || it.change.impact == Impact::Destroy),
        )
    }

    fn check_network_runs(&self) -> Result<()> {
        let wanted = &self.doc.spec.network.name;
        let mut networks = self.host.own_networks();
        if networks.any(|network| network.name == *wanted && network.live.is_some()) {
            return Ok(());
        }
        // A network that cannot be made is the better thing to report.
        network::diff(self.doc.scope(), &self.host)?;
        Err(Error::failed(
            Code::NoNetwork,
            format!("the network {wanted} is not running"),
            "put `milner-net apply` earlier in the pipe",
        ))
    }

    fn reconnect_all(&mut self, cut_off: &[Planned]) -> Result<()> {
        self.reconnect(&names(cut_off))?;
        if !cut_off.is_empty() {
            self.observe()?;
        }
        for planned in cut_off {
            let name = &planned.change.name;
            let scope = self.doc.scope();
            if let Some(domain) = self.host.own_domain(name)
                && domains::is_cut_off(scope, domain)
            {
                let bridge = &scope.spec.network.bridge;
                let shutdown = scope.host.virsh(format!("shutdown {name}"));
                return Err(Error::failed(
                    Code::CutOff,
                    format!("libvirt did not put {name} back on the bridge {bridge}"),
                    format!("stop it with {shutdown}; `just up` then starts it"),
                ));
            }
            self.did(planned);
        }
        Ok(())
    }

    fn change_while_on(&mut self, node: &Node, plan: &[Planned]) -> Result<()> {
        let plan = for_node(plan, node);
        for planned in &plan {
            // A guest that still has the deleted file open gets its replacement when it is off.
            if let Op::CreateFile(file, size) = &planned.op
                && self.host.user_of(file).is_none()
            {
                self.create_disk(node, file, *size)?;
                self.did(planned);
            }
        }
        let redefinitions = with_op(&plan, Op::Define);
        if !redefinitions.is_empty() {
            self.define(node, &self.wanted_hardware(node))?;
            self.swap_iso(node)?;
        }
        for planned in &redefinitions {
            self.did(planned);
        }
        if !with_op(&plan, Op::Restart).is_empty() {
            progress::say(format!(
                "{}: some changes wait for a restart, which `just up` does",
                node.name
            ));
        }
        Ok(())
    }

    fn change_while_off(&mut self, node: &Node, plan: &[Planned]) -> Result<()> {
        let plan = for_node(plan, node);
        if plan.iter().any(|planned| changes_a_disk(&planned.op)) {
            self.drop_saved_state(&node.name)?;
        }
        for planned in &plan {
            match &planned.op {
                Op::CreateFile(file, size) => self.create_disk(node, file, *size)?,
                Op::GrowFile(file, size) => self.grow(file, *size)?,
                _ => continue,
            }
            self.did(planned);
        }
        let mut allowed = plan.clone();
        allowed.retain(|planned| self.input.allows(&self.doc, &planned.change));
        self.move_files(&allowed, |session| session.define_while_off(node, &allowed))?;
        for planned in &with_op(&plan, Op::Define) {
            self.did(planned);
        }
        Ok(())
    }

    /// `plan` has the moves whose copies have been made.
    fn define_while_off(&self, node: &Node, plan: &[Planned]) -> Result<()> {
        if self.is_on(&node.name)? {
            return Err(Error::failed(
                Code::VmStarted,
                format!(
                    "{} was started while its disks were being changed",
                    node.name
                ),
                "run `just up` again",
            ));
        }
        let mut wanted = self.wanted_hardware(node);
        for planned in plan {
            if let Op::MoveFile { from, to } = &planned.op
                && let Some(disk) = wanted.disks.iter_mut().find(|it| it.path == from.path())
            {
                disk.path = to.path();
            }
        }
        self.define(node, &wanted)
    }

    /// Starts these nodes even after `failures`: one whose change failed is better running as it was.
    fn start_all(&mut self, starts: &[Planned], mut failures: Failures) -> Result<()> {
        // A guest may encrypt a volume as soon as it runs.
        let kept = self.observe().and_then(|()| self.keep_uuids());
        for (planned, outcome) in starts.iter().zip(self.power_on_all(&names(starts))) {
            let name = &planned.change.name;
            if failures.contains_key(name) {
                continue;
            }
            match outcome {
                Ok(()) => self.did(planned),
                Err(error) => {
                    failures.insert(name.clone(), error);
                }
            }
        }
        Error::gather(failures.into_values().chain(kept.err()))
    }
}

fn with_op(plan: &[Planned], op: Op) -> Vec<Planned> {
    plan.iter()
        .filter(|planned| planned.op == op)
        .cloned()
        .collect()
}

fn for_node(plan: &[Planned], node: &Node) -> Vec<Planned> {
    plan.iter()
        .filter(|planned| planned.is_for(&node.name))
        .cloned()
        .collect()
}

fn changes_a_disk(op: &Op) -> bool {
    matches!(op, Op::GrowFile(..) | Op::MoveFile { .. })
}

fn needs_rebuild(Planned { change, .. }: &Planned) -> Error {
    Error::new(
        Exit::NoConsent,
        Code::NeedsRebuild,
        format!("{} must be rebuilt: {}", change.name, change.detail()),
        "run `just up`, which shows the plan and asks",
    )
}
