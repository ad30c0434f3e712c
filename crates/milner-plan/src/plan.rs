//! The whole plan: every change that a run would make, and the steps that make them.

use milner_core::{
    Action, Change, Document, Error, Finding, KubernetesVersion, Node, Resource, Result, Role, Settings, Step,
    StepKind, VmState, names,
};

use crate::cluster::{Cluster, Talos};
use crate::host::Host;
use crate::nodes::ConfigState;
use crate::op::{Op, Planned};
use crate::record::File;
use crate::situation::Situation;
use crate::upgrades::{self, Goal, Upgrades};
use crate::wipes::Wipes;
use crate::{
    domains, files, hostnames, losses, machines, memory, network, nodes, notes, pools, quorum, rebuild, safekeeping,
    settings, steps, teardown,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// Converge everything, removals included.
    Whole,
    /// Converge the selected nodes. A filter never reads as a removal.
    Selected,
    /// The same, and restart them.
    Reboot,
    /// The same, and give them new VMs.
    Replace,
    /// The same, and wipe their system disks.
    Rebuild,
}

/// The part of the diff that needs secrets and patches, which this crate never sees.
pub trait Configs {
    fn default_kubernetes(&self) -> KubernetesVersion;
    /// Fails if the node's config cannot be made. `None` unless the node has shown its own.
    fn compare(&self, node: &Node, settings: &Settings) -> Result<Option<ConfigState>>;
    /// Fails if a node installed now could not run with these settings.
    fn check_installable(&self, settings: &Settings) -> Result<()>;
    /// What the installed nodes are to be upgraded to.
    fn goal(&self, doc: &Document, settings: &Settings) -> Result<Goal>;
    /// The files in the secrets folder that would be written.
    fn stale_credentials(&self, settings: &Settings) -> Vec<Resource>;
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub planned: Vec<Planned>,
    pub steps: Vec<Step>,
    pub notes: Vec<String>,
    /// What the config asks for and no step can bring about.
    pub unmet: Vec<Finding>,
}

const REMOVAL: &str = "drain it, then delete its Node, VM, system disk and reservation; volumes stay";

/// `doc` must have been through [`Host::annotate`].
pub fn converge(
    doc: &Document,
    host: &Host,
    cluster: &Cluster,
    request: Request,
    configs: &dyn Configs,
) -> Result<Plan> {
    // A missing drive makes everything else look wrong, so it is reported first.
    host.record.pools.keys().try_for_each(|folder| pools::check_drive(host, folder))?;
    check_selection(doc, request)?;
    if !cluster.has_secrets && (safekeeping::whole_copy(host).is_some() || pools::hides_files(doc, host)) {
        return recover_secrets(doc, host);
    }
    nodes::check_trust(doc, cluster)?;
    quorum::check_one_cluster(cluster)?;
    let wipes = Wipes::find(doc, host, cluster, request)?;
    wipes.names().try_for_each(|name| domains::check_no_volume_overlay(doc, host, name))?;

    let mut planned: Vec<Planned> =
        wipes.removals.iter().map(|name| Op::Remove.on(name, rebuild::removal(doc, name).note(REMOVAL))).collect();
    planned
        .extend(wipes.rebuilds.iter().map(|(name, why)| Op::Rebuild.on(name, rebuild::removal(doc, name).note(why))));
    let losses = losses::of_nodes(host, cluster, wipes.names());
    let mut after = host.clone();
    wipes.names().for_each(|name| after.erase(name));

    let survives = |node: &str| cluster.facts(node).is_some() && wipes.names().all(|name| name != node);
    let live =
        cluster.settings.as_ref().filter(|_| !wipes.loses_cluster || doc.known().any(|(name, _)| survives(name)));
    let settings = settings::resolve(doc, live, configs.default_kubernetes())?;
    let situation = Situation { doc, host: after, cluster, request, wipes, settings };

    // First, because its refusals name the way out, and those of a new node's config would not.
    let goal = configs.goal(doc, &situation.settings)?;
    let running = &situation.settings.kubernetes_version;
    let upgrades = upgrades::find(doc, cluster, &goal, running, |name| situation.is_new(name))?;
    planned.extend(on_host(&situation)?);
    planned.extend(on_nodes(&situation, configs)?);
    announce_restarts(&situation, &mut planned);
    planned.extend(announce_upgrades(&situation, &upgrades));
    if request == Request::Whole {
        planned.extend(tidy(&situation, &planned)?);
    }
    files::check_space(doc, &situation.host, &planned)?;
    let memory = memory::check(doc, host, &situation.host)?;
    let steps = steps::order(&situation, &planned, &upgrades);
    check_workers_can_join(&situation, &steps)?;

    let places = notes::file_systems(host, &planned);
    let notes = [losses.notes, upgrades.notes, Vec::from_iter(memory), places, notes::about(&situation)].concat();
    planned.extend(losses.changes.into_iter().map(|change| Op::Lose.makes(change)));
    Ok(Plan { planned, steps, notes, unmet: upgrades.unmet })
}

/// What is asked for by name must not come to nothing.
fn check_selection(doc: &Document, request: Request) -> Result<()> {
    if matches!(request, Request::Whole | Request::Selected) || doc.selected().next().is_some() {
        return Ok(());
    }
    Err(Error::input("unknown-node", "no node of the config is selected", "`just status` lists the nodes"))
}

/// Without the secrets no node can be asked, so this plan only opens the pools and looks there for their copy.
fn recover_secrets(doc: &Document, host: &Host) -> Result<Plan> {
    let mut planned = pools::diff(doc, host)?;
    planned.extend(files::shared(doc, host)?);
    let copy = safekeeping::whole_copy(host);
    planned.extend(copy.map(|copy| Op::Configure.makes(safekeeping::recovery(doc, &copy))));
    let note = "the secrets are missing; the plan is made again once the copy beside the disks has been looked for";
    let steps = vec![Step { kind: StepKind::Prepare, select: Vec::new() }];
    Ok(Plan { planned, steps, notes: vec![note.into()], unmet: Vec::new() })
}

fn on_host(situation: &Situation) -> Result<Vec<Planned>> {
    let (doc, host) = (situation.doc, &situation.host);
    let mut planned = network::diff(doc, host)?.planned;
    if planned.iter().any(|it| it.op == Op::CreateNetwork) {
        let about_to_be_cut_off =
            host.own_domains().filter(|domain| domain.live.is_some() && !domains::is_cut_off(doc, domain));
        planned.extend(about_to_be_cut_off.map(domains::reconnect));
    }
    planned.extend(machines::diff(doc, host)?);
    Ok(planned)
}

fn on_nodes(situation: &Situation, configs: &dyn Configs) -> Result<Vec<Planned>> {
    let Situation { doc, cluster, settings, wipes, .. } = situation;
    let mut planned = Vec::new();
    if !cluster.has_secrets {
        let file = doc.cluster.secrets_dir.join("secrets.yaml");
        planned.push(Op::Configure.makes(Change::new(Action::Create, Resource::Secrets, file.display())));
    }
    let starts_empty = wipes.loses_cluster
        || quorum::control_planes(doc)
            .all(|name| situation.is_new(name) || quorum::has_data(doc, cluster, name) == Some(false));
    // With every node silent there is no telling what a running cluster's settings are.
    if cluster.settings.is_some() || starts_empty {
        planned.extend(
            configs.stale_credentials(settings).into_iter().map(|it| Op::Configure.makes(nodes::credentials(doc, it))),
        );
    }
    for node in doc.selected() {
        let name = &node.name;
        let config = configs.compare(node, settings)?;
        let live = situation.host.running(name);
        let wanted_iso = files::iso(doc, &situation.host).name;
        let is_linked = situation
            .host
            .own_domain(name)
            .is_some_and(|it| it.state == VmState::Running && !domains::is_cut_off(doc, it));
        // A node that has joined boots from its disk, and may be silent only because it is being upgraded.
        let has_joined =
            cluster.kube_node(name).is_some() || cluster.members().into_iter().flatten().any(|it| it.name == *name);
        let may_need_iso = match cluster.nodes.get(name) {
            Some(Talos::Maintenance(_)) => true,
            Some(Talos::Ours(_)) => false,
            _ => !has_joined,
        };
        if is_linked
            && may_need_iso
            && live
                .is_some_and(|live| !live.adopted && live.iso.as_ref().is_some_and(|iso| !iso.ends_with(&wanted_iso)))
        {
            planned.push(
                Op::Restart.on(
                    name,
                    domains::restart(name).note("Talos does not answer from its disk, and the ISO has changed"),
                ),
            );
        }
        // A saved guest that is only started goes on where it was.
        let is_saved = situation.host.own_domain(name).is_some_and(|it| it.saved);
        if situation.request == Request::Reboot && (live.is_some() || is_saved) {
            planned.push(Op::Restart.on(name, domains::restart(name)));
        }
        if situation.request == Request::Replace && situation.host.own_domain(name).is_some() {
            planned.push(Op::Replace.on(name, domains::replace(name)));
        }
        if situation.is_new(name) || matches!(cluster.nodes.get(name), Some(Talos::Maintenance(_))) {
            configs.check_installable(settings)?;
            planned.push(Op::Configure.on(name, nodes::install(node)));
            continue;
        }
        hostnames::check_kept(cluster, node)?;
        let config = config.unwrap_or_default();
        let changes = config.changes(name).into_iter().chain(nodes::kubernetes_changes(cluster, node));
        planned.extend(changes.map(|change| Op::Configure.on(name, change)));
        if nodes::has_left_etcd(cluster, node) {
            planned
                .push(Op::Restart.on(name, domains::restart(name).note("it left etcd, and joins again when it boots")));
        } else if config.needs_reboot() {
            planned.push(Op::Restart.on(name, domains::restart(name)));
        }
    }
    if starts_empty && doc.control_planes().any(|node| doc.is_selected(&node.name)) {
        let no_control_plane_left = quorum::control_planes(doc).all(|name| situation.is_new(name));
        let was_a_member = |name: &str| match cluster.facts(name).and_then(|facts| facts.has_joined) {
            Some(has_joined) => has_joined,
            None => no_control_plane_left && !matches!(cluster.nodes.get(name), Some(Talos::Maintenance(_))),
        };
        let replaces =
            wipes.loses_cluster || doc.known().any(|(name, _)| !situation.is_new(name) && was_a_member(name));
        planned.push(Op::Configure.makes(quorum::bootstrap(doc, replaces)));
        let outlives = |node: &&Node| {
            replaces
                && node.role == Role::Worker
                && !situation.is_new(&node.name)
                && cluster.facts(&node.name).is_some()
        };
        planned.extend(doc.nodes.iter().filter(outlives).map(|node| Op::Rejoin.on(&node.name, nodes::register(node))));
    }
    Ok(planned)
}

/// Leaves one `restart` for each node that has any, and says on it what goes down meanwhile.
fn announce_restarts(situation: &Situation, planned: &mut Vec<Planned>) {
    // A field that differs in both the definition and the running VM is one change, and needs the restart.
    let restarts: Vec<Change> = planned.iter().filter(|it| it.op == Op::Restart).map(|it| it.change.clone()).collect();
    planned.retain(|it| it.op != Op::Define || !restarts.iter().any(|restart| restart.covers(&it.change)));
    for node in situation.doc.selected() {
        let (restart, replace) = (domains::restart(&node.name), domains::replace(&node.name));
        let stops = |it: &Planned| it.change.covers(&restart) || it.change.covers(&replace);
        let Some(mut last) = planned.extract_if(.., |it| stops(it)).max_by_key(|it| it.op == Op::Replace) else {
            continue;
        };
        let said = last.change.note.take().into_iter().chain(notes::downtime(situation, node));
        last.change.note = said.reduce(|all, next| format!("{all}; {next}"));
        planned.push(last);
    }
}

fn announce_upgrades(situation: &Situation, upgrades: &Upgrades) -> Vec<Planned> {
    let doc = situation.doc;
    let talos = upgrades.talos.iter().map(|it| {
        let note =
            doc.node(&it.node).filter(|node| situation.is_up(node)).and_then(|node| notes::downtime(situation, node));
        Op::UpgradeTalos.on(&it.node, Change { note, ..it.change() })
    });
    let kubernetes = upgrades.kubernetes.iter().map(|it| {
        let downtime = match doc.control_planes().count() {
            1 => "; downtime: the Kubernetes API is down while its server restarts",
            _ => "",
        };
        let note = format!("pods keep running, and the bootstrap manifests are applied again{downtime}");
        Op::UpgradeKubernetes.makes(it.change(doc).note(note))
    });
    talos.chain(kubernetes).collect()
}

fn tidy(situation: &Situation, planned: &[Planned]) -> Result<Vec<Planned>> {
    let host = &situation.host;
    let let_go = |file: &File| {
        host.domains.iter().filter(|domain| domain.uses(&file.path())).all(|domain| {
            let swaps = |it: &Planned| file.resource() == Resource::Iso && it.change.field.as_deref() == Some("iso");
            let lets_go = planned.iter().any(|it| it.is_for(&domain.name) && (it.op == Op::Restart || swaps(it)));
            // An adopted VM keeps its own CD-ROMs.
            let keeps_its_iso = file.resource() == Resource::Iso && domain.hardware().is_some_and(|it| it.adopted);
            !keeps_its_iso
                && host.owns(&domain.owner)
                && (lets_go || domain.live.as_ref().is_none_or(|live| !live.uses(&file.path())))
        })
    };
    files::tidy(situation.doc, host, let_go)
}

fn check_workers_can_join(situation: &Situation, steps: &[Step]) -> Result<()> {
    let doc = situation.doc;
    let only_workers = doc.selected().all(|node| node.role == Role::Worker);
    if steps.is_empty() || !only_workers || situation.is_serving() || pools::hides_files(doc, &situation.host) {
        return Ok(());
    }
    Err(no_control_plane(doc))
}

pub fn no_control_plane(doc: &Document) -> Error {
    let state = |node: &Node| match node.vm.as_ref().and_then(|vm| vm.state) {
        Some(VmState::Running) | None => format!("{} is not serving", node.name),
        Some(state) => format!("{} is {state}", node.name),
    };
    let states: Vec<String> = doc.control_planes().map(state).collect();
    Error::failed(
        "no-control-plane",
        format!("workers need a control plane to join, and {}", states.join(", ")),
        "run `just control-plane` first, or `just up` for everything",
    )
}

/// The plan of `just down`. It has no steps, since its two halves carry on past each other's failure.
pub fn down(doc: &Document, host: &Host, cluster: &Cluster) -> Result<Plan> {
    let losses::Losses { changes: lost, mut notes } = losses::of_nodes(host, cluster, &host.node_names());
    notes.extend(
        host.record.pools.keys().filter_map(|folder| pools::check_drive(host, folder).err()).map(|it| it.message),
    );
    notes.extend(
        teardown::kept_volumes(host)
            .iter()
            .map(|file| format!("keeps the volume {} at {}", file.label(), file.path().display())),
    );
    notes.extend(host.record.pools.keys().filter_map(|folder| pools::kept_folder(host, folder)));
    if cluster.has_secrets {
        notes.push(format!("keeps the secrets in {}", doc.cluster.secrets_dir.display()));
    }
    let mut planned = teardown::everything(doc, host);
    if planned.is_empty() && !host.neighbours.is_empty() {
        check_is_no_node(host)?;
        let others: Vec<&str> = host.neighbours.keys().map(String::as_str).collect();
        notes.push(format!("other clusters on this host: {}; `just down NAME` removes one", others.join(", ")));
    }
    planned.extend(lost.into_iter().map(|change| Op::Lose.makes(change)));
    Ok(Plan { planned, notes, ..Plan::default() })
}

/// `just down worker-1` reads as the removal of a cluster that does not exist.
fn check_is_no_node(host: &Host) -> Result<()> {
    for domain in &host.domains {
        let Some(owner) = &domain.owner else { continue };
        let short = names::short(owner, &domain.name).unwrap_or(&domain.name);
        if [short, &domain.name].contains(&host.cluster.as_str()) {
            return Err(Error::input(
                "usage",
                format!("{} is a node of the cluster {owner}, and `down` removes whole clusters", host.cluster),
                format!("to remove that node, set `absent = true` under [nodes.{short}] and run `just up`"),
            ));
        }
    }
    Ok(())
}
