//! The recipes and the tools' verbs, on the model.

use milner_model::host::Network;
use milner_model::record::{File, FileState, Installed};
use milner_model::{
    Change, Cluster, Code, Document, Error, HostStatus, Impact, Node, Request, Resource, Size,
    StepKind, readiness, settings,
};
use milner_plan::plan::Draft;
use milner_plan::quorum::Voters;
use milner_plan::{Op, Planned, domains, files, machines, network, plan, quorum, teardown};

use crate::guests::Config;
use crate::world::World;

#[derive(Debug)]
#[expect(dead_code, reason = "the fields are for the failure's message")]
pub enum Stop {
    Killed,
    /// By a plan, before any change of its own.
    Refused(Error),
    Failed(Error),
    /// A step needed a consent that its plan had not asked for.
    Unapproved(Box<Change>),
    /// A wait that would never end.
    Stuck(String),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        if error.code == Code::Quorum {
            Self::Refused(error)
        } else {
            Self::Failed(error)
        }
    }
}

pub type Done = Result<(), Stop>;

impl World {
    pub fn plan(&self, doc: &mut Document, request: Request) -> Result<Draft, Error> {
        self.plan_seeing(doc, request, |_| ())
    }

    /// Takes the looks that `milner-state plan` takes, with what the nodes say altered.
    pub fn plan_seeing(
        &self,
        doc: &mut Document,
        request: Request,
        alter: impl FnOnce(&mut Cluster),
    ) -> Result<Draft, Error> {
        self.observe(doc);
        let mut cluster = self.cluster(doc);
        alter(&mut cluster);
        doc.status = doc.status.with_cluster(cluster).into();
        if let Ok(settings) = plan::settings_for(doc.scope(), &request) {
            doc.status = doc.status.with_configs(self.configs(doc, &settings)).into();
        }
        plan::draft(doc.scope(), &request)
    }

    /// Returns how many plans it carried out.
    pub fn up(&mut self, doc: &Document, mut request: Request) -> Result<usize, Stop> {
        self.approved.clear();
        for round in 0..=4 {
            let mut doc = doc.clone();
            let plan = self
                .plan(&mut doc, request.clone())
                .map_err(Stop::Refused)?;
            if plan.steps.is_empty() {
                return Ok(round);
            }
            self.approved
                .extend(plan.planned.into_iter().map(|planned| planned.change));
            self.guests.backed_up = false;
            for step in plan.steps {
                let mut doc = doc.clone();
                doc.run.select = step.select;
                self.observe(&mut doc);
                match self.step(step.kind, &mut doc) {
                    // A control plane that was off can turn out to be empty. The next plan asks for that.
                    Err(Stop::Unapproved(change)) if change.resource == Resource::Cluster => break,
                    outcome => outcome?,
                }
            }
            request = Request::Up;
        }
        Err(Stop::Stuck("the plan never empties".into()))
    }

    pub fn down(&mut self, doc: &Document) -> Done {
        let mut doc = doc.clone();
        let spec = std::sync::Arc::make_mut(&mut doc.spec);
        spec.nodes.clear();
        spec.teardown = true;
        doc.run.select.clear();
        self.open_recorded_pools(&mut doc)?;
        let host = self.observe(&mut doc);
        self.approved = teardown::everything(doc.scope(), &host)
            .into_iter()
            .map(|planned| planned.change)
            .collect();
        doc.run.select = host.node_names().into_iter().collect();
        self.wipe(&mut doc)?;
        self.remove(&teardown::storage(&self.observe(&mut doc)))?;
        self.tick()?;
        self.host.networks.retain(|network| network.owner.is_none());
        Ok(())
    }

    fn allows(&self, change: &Change) -> bool {
        change.impact == Impact::Safe
            || self.approved.iter().any(|approved| approved.covers(change))
    }

    pub fn require(&self, change: &Change) -> Done {
        if self.allows(change) {
            Ok(())
        } else {
            Err(Stop::Unapproved(change.clone().into()))
        }
    }

    fn step(&mut self, kind: StepKind, doc: &mut Document) -> Done {
        let cluster = self.cluster(doc);
        let mut voters = Voters::new(doc.scope(), &cluster, &[], |name| {
            cluster.is_healthy_member(name)
        });
        match kind {
            StepKind::Prepare => self.prepare(doc).map(drop),
            StepKind::Apply | StepKind::ApplyVms => {
                self.apply_network(doc)?;
                self.apply_machines(doc, false)?;
                self.configure(doc, true)?;
                self.bootstrap(doc)?;
                self.wait(doc)
            }
            StepKind::Wait => self.wait(doc),
            StepKind::Deploy => panic!("this world has no apps"),
            StepKind::Publish => panic!("this world publishes nothing"),
            StepKind::Safekeep => panic!("it needs the secrets, which this diff never sees"),
            StepKind::Backup => {
                self.guests.backed_up = true;
                Ok(())
            }
            StepKind::Upgrade => self.upgrade_talos(doc),
            StepKind::UpgradeKubernetes => self.upgrade_kubernetes(doc),
            StepKind::Restart | StepKind::Replace => {
                self.configure(doc, false)?;
                for name in &doc.run.select {
                    self.require(&domains::restart(name))?;
                    voters.stop(name)?;
                }
                self.apply_network(doc)?;
                self.apply_machines(doc, true)
            }
            StepKind::Remove => {
                let name = doc.run.select[0].clone();
                voters.remove(&name)?;
                if !self.has_quorum() {
                    return Err(Stop::Stuck(format!("{name} has no cluster to leave")));
                }
                assert!(
                    self.guests.backed_up || !self.guests.members.contains_key(&name),
                    "{name} leaves without a backup"
                );
                self.tick()?;
                if self.guests.members.remove(&name).is_some()
                    && let Some(guest) = self.guests.of(&name)
                {
                    (guest.has_data, guest.has_left) = (false, true);
                }
                self.guests.registered.remove(&name);
                self.wipe(doc)
            }
            StepKind::Wipe => self.wipe(doc),
            StepKind::Tidy => {
                self.prepare(doc)?;
                self.open_recorded_pools(doc)?;
                let host = self.observe(doc);
                let planned = files::tidy(doc.scope(), &host, |file| {
                    file.node().is_none() && host.user_of(file).is_none()
                })?;
                self.move_files(&planned, |_| Ok(()))?;
                self.remove(&planned)
            }
        }
    }

    fn open_recorded_pools(&mut self, doc: &mut Document) -> Done {
        let host = self.observe(doc);
        let mut closed = host
            .record
            .pools
            .iter()
            .filter(|(folder, _)| host.listing(folder).is_none());
        closed.try_for_each(|(folder, pool)| self.open_pool(pool.class, folder, &pool.name))?;
        let corrected = self.observe(doc).record;
        self.save(|record| *record = corrected)
    }

    fn remove(&mut self, planned: &[Planned]) -> Done {
        planned.iter().try_for_each(|planned| match &planned.op {
            Op::Discard(file) => self.delete(file),
            Op::RemovePool(folder) => self.remove_pool(folder),
            _ => Ok(()),
        })
    }

    fn wipe(&mut self, doc: &mut Document) -> Done {
        let host = self.observe(doc);
        teardown::nodes(doc.scope(), &host, &doc.run.select)
            .iter()
            .try_for_each(|planned| self.require(&planned.change))?;
        let is_doomed = |file: &File| file.node().is_some_and(|node| doc.is_selected(node));
        let disks: Vec<File> = host
            .record
            .files()
            .map(|(file, _)| file)
            .filter(is_doomed)
            .collect();
        self.save(|record| {
            disks
                .iter()
                .for_each(|file| record.set_state(file, FileState::Pending))
        })?;
        for name in &doc.run.select {
            self.tick()?;
            self.power_off(name);
            self.host.domains.retain(|domain| domain.name != *name);
            disks
                .iter()
                .filter(|file| file.node() == Some(name))
                .try_for_each(|file| self.delete(file))?;
        }
        self.tick()?;
        doc.run.select.iter().for_each(|name| self.release(name));
        Ok(())
    }

    fn apply_network(&mut self, doc: &mut Document) -> Done {
        let host = self.observe(doc);
        let diff = network::diff(doc.scope(), &host)?;
        diff.planned
            .iter()
            .try_for_each(|planned| self.require(&planned.change))?;
        if diff
            .planned
            .iter()
            .any(|planned| planned.op == Op::CreateNetwork)
        {
            self.stop_networks();
            self.host.networks.retain(|network| network.owner.is_none());
        }
        self.tick()?;
        self.host.networks.retain(|network| network.owner.is_none());
        let (name, owner, wiring) = (
            doc.spec.network.name.clone(),
            Some("milner".into()),
            Some(diff.wiring),
        );
        self.host.networks.push(Network {
            name,
            owner,
            autostart: true,
            defined: wiring.clone(),
            live: wiring,
            leases: Vec::new(),
        });
        Ok(())
    }

    fn prepare(&mut self, doc: &mut Document) -> Result<Vec<Planned>, Stop> {
        loop {
            let host = self.observe(doc);
            let planned = machines::diff(doc.scope(), &host)?;
            match planned.first().map(|planned| &planned.op) {
                Some(Op::SaveRecord) => self.save(|record| *record = host.record)?,
                Some(Op::OpenPool {
                    class,
                    folder,
                    name,
                }) => self.open_pool(*class, folder, name)?,
                Some(Op::MarkPool { class, folder }) => self.mark_pool(*class, folder)?,
                Some(Op::Discard(file)) => self.delete(file)?,
                Some(Op::UploadIso(file)) => self.create(file, Size(1), None, None)?,
                Some(Op::CopyImage { from, to }) => {
                    self.make(to, Size(0), Some(from), None)?;
                    self.save(|record| record.set_state(to, FileState::Ready))?;
                }
                _ => return Ok(planned),
            }
        }
    }

    fn create(
        &mut self,
        file: &File,
        size: Size,
        installed: Option<Installed>,
        base: Option<File>,
    ) -> Done {
        self.make(file, size, None, installed)?;
        self.headers.extend(
            base.iter()
                .map(|base| (self.next_content, base.name.clone())),
        );
        self.save(|record| record.set_made(file, base.as_ref()))
    }

    fn move_files(&mut self, planned: &[Planned], switch: impl FnOnce(&mut Self) -> Done) -> Done {
        let mut moves = Vec::new();
        for planned in planned {
            if let Op::MoveFile { from, to } = &planned.op {
                self.require(&planned.change)?;
                let installed = self
                    .host
                    .stored_record
                    .as_ref()
                    .unwrap()
                    .entry(from)
                    .unwrap()
                    .installed;
                self.make(to, Size(0), Some(from), installed)?;
                moves.push((from, to));
            }
        }
        for (from, to) in &moves {
            self.save(|record| {
                record.set_state(to, FileState::Ready);
                record.set_state(from, FileState::Moved);
            })?;
        }
        switch(self)?;
        moves.iter().try_for_each(|(from, _)| self.delete(from))
    }

    fn apply_machines(&mut self, doc: &mut Document, restart: bool) -> Done {
        let planned = self.prepare(doc)?;
        for planned in planned.iter().filter(|planned| planned.op == Op::Reconnect) {
            let domain = self.domain(&planned.change.name).unwrap();
            (domain.live.as_mut().unwrap().network, domain.plugged_into) = (
                Some(doc.spec.network.name.clone()),
                Some(doc.spec.network.bridge.clone()),
            );
        }
        let nodes: Vec<Node> = doc.selected().cloned().collect();
        for node in nodes.iter().filter(|_| restart) {
            self.tick()?;
            self.power_off(&node.name);
        }
        for node in &nodes {
            let is_off = !self.guests.running.contains_key(&node.name);
            let own: Vec<Planned> = planned
                .iter()
                .filter(|planned| planned.is_for(&node.name))
                .cloned()
                .collect();
            for planned in &own {
                match &planned.op {
                    Op::Rebuild => return Err(Stop::Stuck(planned.change.to_string())),
                    Op::CreateFile(file, size) => {
                        self.require(&planned.change)?;
                        let installed = (file.resource() == Resource::Disk).then_some(Installed {
                            arch: doc.spec.host.arch,
                            ip: node.ip,
                            seeded: None,
                        });
                        let host = self.observe(doc);
                        let base = installed.and(files::images::new_base(doc.scope(), &host));
                        self.create(file, *size, installed, base)?;
                    }
                    Op::GrowFile(file, size) if is_off => {
                        self.files.get_mut(&file.path()).unwrap().0 = *size
                    }
                    _ => {}
                }
            }
            self.move_files(if is_off { &own } else { &[] }, |world| {
                // As the tool has it in memory: the copies count, though the VM still names their sources.
                let host = HostStatus {
                    record: world.host.stored_record.clone().unwrap(),
                    ..world.observe(doc)
                };
                let hardware = domains::hardware(doc.scope(), &host, node);
                if let Some(live) = world
                    .domain(&node.name)
                    .and_then(|domain| domain.live.as_mut())
                {
                    live.iso.clone_from(&hardware.iso);
                }
                world.define(&node.name, hardware)
            })?;
        }
        for node in nodes
            .iter()
            .filter(|node| !self.guests.running.contains_key(&node.name))
            .collect::<Vec<_>>()
        {
            self.start(&node.name)?;
        }
        self.observe(doc);
        Ok(())
    }

    fn configure(&mut self, doc: &Document, install: bool) -> Done {
        let cluster = self.cluster(doc);
        if cluster.settings.is_none()
            && !doc
                .scope()
                .control_planes()
                .all(|name| doc.scope().is_blank(&cluster, name))
        {
            let waits = install && !doc.run.select.is_empty();
            return if waits {
                Err(Stop::Stuck("no control plane shows its settings".into()))
            } else {
                Ok(())
            };
        }
        let settings = settings::resolve(doc.scope(), cluster.settings.as_ref())?;
        for node in doc.selected() {
            self.tick()?;
            let (wanted, state) = (
                Some(Config::new(node, &settings)),
                self.compare(node, &settings),
            );
            let allowed = state
                .iter()
                .flat_map(|state| state.changes(&node.name))
                .all(|change| self.allows(&change));
            match (self.guests.of(&node.name), state) {
                (Some(guest), None) if install => {
                    (guest.config, guest.talos) = (wanted, doc.spec.cluster.talos_version.clone());
                    guest.components =
                        crate::upgrading::components(node, &settings.kubernetes_version);
                }
                (Some(guest), Some(state)) if allowed && state.needs_reboot() => {
                    guest.staged = wanted
                }
                (Some(guest), Some(_)) if allowed => (guest.config, guest.staged) = (wanted, None),
                _ => {}
            }
        }
        Ok(())
    }

    fn bootstrap(&mut self, doc: &Document) -> Done {
        let cluster = self.cluster(doc);
        let data: Vec<_> = doc
            .scope()
            .control_planes()
            .map(|name| doc.scope().has_data(&cluster, name))
            .collect();
        if data.contains(&Some(true))
            || !doc
                .spec
                .control_planes()
                .any(|node| doc.is_selected(&node.name))
        {
            return Ok(());
        }
        let first = &doc.spec.nodes[0].name;
        if data.contains(&None) || cluster.facts(first).is_none() {
            return Err(Stop::Stuck("a control plane may hold data".into()));
        }
        let joined_before = cluster.nodes.keys().any(|name| {
            cluster
                .facts(name)
                .is_some_and(|it| it.has_joined == Some(true))
        });
        self.require(&quorum::bootstrap(doc.scope(), joined_before))?;
        self.tick()?;
        self.guests.members = [(first.clone(), self.guests.running[first])].into();
        self.guests.of(first).unwrap().has_data = true;
        self.guests.registered.clear();
        (self.guests.upgrading, self.guests.backed_up) = (false, true);
        self.guests.generation += 1;
        Ok(())
    }

    fn wait(&mut self, doc: &Document) -> Done {
        self.let_them_join();
        self.tick()?;
        for node in doc
            .selected()
            .filter(|_| self.has_quorum())
            .collect::<Vec<_>>()
        {
            self.guests.registered.insert(node.name.clone());
            self.guests.of(&node.name).unwrap().has_joined = true;
        }
        let cluster = self.cluster(doc);
        match doc
            .selected()
            .find_map(|node| Some((&node.name, readiness::obstacle(&cluster, node)?)))
        {
            Some((name, obstacle)) => Err(Stop::Stuck(format!("{name}: {obstacle}"))),
            None => Ok(()),
        }
    }
}
