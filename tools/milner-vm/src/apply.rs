//! The verbs that bring the host closer to the config: `prepare`, `apply`, `restart`, `replace` and `tidy`.

use std::collections::BTreeMap;

use milner_core::{Boot, Change, Error, Exit, Node, Result, progress};
use milner_plan::{Op, Planned, domains, files, machines, network};

use crate::files::no_iso;
use crate::power::Cut;
use crate::session::Session;

/// Opening a pool can show files to adopt, and a new pool is marked only once it has been looked into.
const POOL_PASSES: usize = 4;

/// The first error of each node that has one.
type Failures = BTreeMap<String, Error>;

impl Session<'_> {
    /// Opens the pools, clears away unfinished files and brings the images. Returns what is left to do.
    fn prepared(&mut self) -> Result<Vec<Planned>> {
        let mut planned = machines::diff(&self.doc, &self.host)?;
        let may_upload = self.doc.image.resolved.is_some() || milner_plan::pools::hides_files(&self.doc, &self.host);
        if !may_upload && planned.iter().any(|it| matches!(it.op, Op::UploadIso(_))) {
            return Err(no_iso(&self.doc));
        }
        for _ in 0..POOL_PASSES {
            if !self.act_on_pools(&planned)? {
                break;
            }
            self.observe()?;
            planned = machines::diff(&self.doc, &self.host)?;
        }
        self.recover_secrets()?;
        for planned in &planned {
            match &planned.op {
                Op::Discard(file) => self.delete_file(file)?,
                // A pool that was closed until now may turn out to lack the ISO. The next plan lists it.
                Op::UploadIso(_) if self.doc.image.resolved.is_none() && self.doc.select.is_empty() => continue,
                Op::UploadIso(file) => self.upload_iso(file)?,
                Op::CopyImage { from, to } => self.copy_image(from, to)?,
                _ => continue,
            }
            self.did(planned);
        }
        // Only now is it known whether a base that was gone has come back with the same bytes.
        if self.doc.image.boot == Boot::Disk && planned.iter().any(|it| matches!(it.op, Op::UploadIso(_))) {
            self.observe()?;
            return machines::diff(&self.doc, &self.host);
        }
        Ok(planned)
    }

    pub fn prepare(&mut self) -> Result<()> {
        self.prepared().map(drop)
    }

    /// Does what `apply` and `restart` share. `needs_consent` picks the operations that the verb will carry out.
    fn begin(&mut self, needs_consent: fn(&Op) -> bool) -> Result<Vec<Planned>> {
        let check = |session: &Self, planned: &[Planned]| {
            check_no_rebuild(planned).and_then(|()| session.require(planned.iter().filter(|it| needs_consent(&it.op))))
        };
        check(self, &machines::diff(&self.doc, &self.host)?)?;
        let wanted = &self.doc.network.name;
        if !self.host.own_networks().any(|it| it.name == *wanted && it.live.is_some()) {
            network::diff(&self.doc, &self.host)?;
            let message = format!("the network {wanted} is not running");
            return Err(Error::failed("no-network", message, "put `milner-net apply` earlier in the pipe"));
        }
        // An open pool can show more.
        let planned = self.prepared()?;
        check(self, &planned)?;

        let cut_off: Vec<&Planned> = planned.iter().filter(|it| it.op == Op::Reconnect).collect();
        self.reconnect(&cut_off.iter().map(|it| it.change.name.as_str()).collect::<Vec<_>>())?;
        if !cut_off.is_empty() {
            self.observe()?;
        }
        for planned in cut_off {
            let name = &planned.change.name;
            if self.host.own_domain(name).is_some_and(|domain| domains::is_cut_off(&self.doc, domain)) {
                let message = format!("libvirt did not put {name} back on the bridge {}", self.doc.network.bridge);
                let hint =
                    format!("stop it with {}; `just up` then starts it", self.doc.virsh(format!("shutdown {name}")));
                return Err(Error::failed("cut-off", message, hint));
            }
            self.did(planned);
        }
        Ok(planned)
    }

    pub fn apply(&mut self) -> Result<()> {
        let planned = self.begin(|op| matches!(op, Op::CreateFile(..)))?;
        let mut failures = Failures::new();
        for node in self.doc.selected().cloned().collect::<Vec<_>>() {
            let own: Vec<&Planned> = planned.iter().filter(|it| it.is_for(&node.name)).collect();
            let changed = match self.host.running(&node.name) {
                None => self.change_while_off(&node, &own),
                Some(_) => self.change_while_on(&node, &own),
            };
            failures.extend(changed.err().map(|error| (node.name, error)));
        }
        let starts: Vec<&Planned> = planned.iter().filter(|it| it.op == Op::Start).collect();
        self.start_all(&starts, failures)
    }

    /// Each VM is defined anew while it is off, so a restart and a replacement differ only in their `consent`.
    pub fn restart(&mut self, consent: fn(&str) -> Change) -> Result<()> {
        let nodes: Vec<Node> = self.doc.selected().cloned().collect();
        let restarts: Vec<Planned> = nodes.iter().map(|node| Op::Restart.on(&node.name, consent(&node.name))).collect();
        self.require(&restarts)?;
        let planned = self.begin(|op| matches!(op, Op::CreateFile(..) | Op::MoveFile { .. } | Op::GrowFile(..)))?;

        let names: Vec<&str> = nodes.iter().map(|node| node.name.as_str()).collect();
        let mut failures = Failures::new();
        for (node, stopped) in nodes.iter().zip(self.shut_down(&names, Cut::IfDead)) {
            let own: Vec<&Planned> = planned.iter().filter(|it| it.is_for(&node.name)).collect();
            let stopped = stopped.and_then(|()| self.drop_saved_state(&node.name));
            let changed = stopped.and_then(|()| self.change_while_off(node, &own));
            failures.extend(changed.err().map(|error| (node.name.clone(), error)));
        }
        self.start_all(&restarts.iter().collect::<Vec<_>>(), failures)
    }

    /// Starts these nodes even after `failures`: one whose change failed is better running as it was.
    fn start_all(&mut self, starts: &[&Planned], mut failures: Failures) -> Result<()> {
        // A guest may encrypt a volume as soon as it runs.
        let mut errors = Vec::from_iter(self.observe().and_then(|()| self.keep_uuids()).err());
        let names: Vec<&str> = starts.iter().map(|it| it.change.name.as_str()).collect();
        for (planned, outcome) in starts.iter().zip(self.start(&names)) {
            match outcome {
                _ if failures.contains_key(&planned.change.name) => {}
                Ok(()) => self.did(planned),
                Err(error) => drop(failures.insert(planned.change.name.clone(), error)),
            }
        }
        errors.splice(..0, failures.into_values());
        Error::gather(errors)
    }

    fn change_while_on(&mut self, node: &Node, own: &[&Planned]) -> Result<()> {
        for planned in own {
            // A guest that still has the deleted file open gets its replacement when it is off.
            if let Op::CreateFile(file, size) = &planned.op
                && self.host.user_of(file).is_none()
            {
                self.create_disk(node, file, *size)?;
                self.did(planned);
            }
        }
        if own.iter().any(|it| it.op == Op::Define) {
            self.define(node)?;
            self.swap_iso(node)?;
        }
        own.iter().filter(|it| it.op == Op::Define).for_each(|it| self.did(it));
        if own.iter().any(|it| it.op == Op::Restart) {
            progress::say(format!("{}: some changes wait for a restart, which `just up` does", node.name));
        }
        Ok(())
    }

    fn change_while_off(&mut self, node: &Node, own: &[&Planned]) -> Result<()> {
        if own.iter().any(|it| matches!(it.op, Op::GrowFile(..) | Op::MoveFile { .. })) {
            self.drop_saved_state(&node.name)?;
        }
        for planned in own {
            match &planned.op {
                Op::CreateFile(file, size) => self.create_disk(node, file, *size)?,
                Op::GrowFile(file, size) => self.grow(file, *size)?,
                _ => continue,
            }
            self.did(planned);
        }
        let moves: Vec<&Planned> = own.iter().copied().filter(|it| self.input.allows(&self.doc, &it.change)).collect();
        self.move_files(&moves, |session| {
            if session.is_on(&node.name)? {
                let message = format!("{} was started while its disks were being changed", node.name);
                return Err(Error::failed("vm-started", message, "run `just up` again"));
            }
            session.define(node)
        })?;
        own.iter().filter(|it| it.op == Op::Define).for_each(|it| self.did(it));
        Ok(())
    }

    /// Copies and commits the moves among `planned`, lets `switch` point the VM at them, and only then deletes the sources.
    fn move_files(&mut self, planned: &[&Planned], switch: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let moves = || {
            planned.iter().filter_map(|it| match &it.op {
                Op::MoveFile { from, to } => Some((*it, from, to)),
                _ => None,
            })
        };
        if let Err(error) = moves().try_for_each(|(_, from, to)| self.copy(from, to)) {
            for (_, _, to) in moves() {
                if self.host.record.entry(to).is_some() {
                    let _ = self.delete_file(to);
                }
            }
            return Err(error);
        }
        moves().try_for_each(|(_, from, to)| self.commit_move(from, to))?;
        switch(self)?;
        moves().try_for_each(|(planned, from, _)| self.delete_file(from).map(|()| self.did(planned)))
    }

    pub fn tidy(&mut self) -> Result<()> {
        // This verb moves no system disk, so one stays where it is even if it has no VM.
        let untidy = |session: &Self| {
            files::tidy(&session.doc, &session.host, |file| {
                file.node().is_none() && session.host.user_of(file).is_none()
            })
        };
        self.require(&untidy(self)?)?;
        self.prepared()?;
        Error::gather(self.open_recorded_pools())?;
        let planned = untidy(self)?;
        files::check_space(&self.doc, &self.host, &planned)?;
        self.require(&planned)?;
        self.move_files(&planned.iter().collect::<Vec<_>>(), |_| Ok(()))?;
        // A pool that goes takes its copies with it.
        self.safekeep()?;
        Error::gather(self.remove(&planned))
    }
}

fn check_no_rebuild(planned: &[Planned]) -> Result<()> {
    Error::gather(planned.iter().filter(|it| it.op == Op::Rebuild).map(|it| {
        let message = format!("{} must be rebuilt: {}", it.change.name, it.change.detail());
        Error::new(Exit::NoConsent, "needs-rebuild", message, "run `just up`, which shows the plan and asks")
    }))
}
