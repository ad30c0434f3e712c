//! The plan of `just up`, and of `reboot`, `replace` and `rebuild`, which converge on their way.
//!
//! [`wipes`] decides first which system disks go. All else is worked out on the host as it will be
//! without them, the [`Situation`]. The changes are listed, and then [`steps`] puts them in order.

mod announce;
mod apps;
mod backups;
mod configure;
mod groups;
mod held;
mod memory;
mod notes;
mod publish;
mod situation;
mod steps;
mod vms;
mod wipes;

use held::Held;
use milner_diagnose::talos::caveats;
use milner_model::configs::Configs;
use milner_model::record::{Class, File};
use milner_model::{
    Cluster, Code, Error, Finding, HostStatus, Request, Resource, Result, Role, Scope, Settings,
    Severity, StepKind,
};
use situation::Situation;
use wipes::Wipes;

use crate::op::{self, Draft, Op, Planned};
use crate::{
    domains, files, link, losses, machines, network, nodes, placement, pools, quorum, roster,
    safekeeping, seen, taints, teardown, upgrades,
};

/// The settings that the cluster has once a request that converges is done.
pub fn settings_for(scope: Scope, request: &Request) -> Result<Settings> {
    let cluster = seen::cluster(scope)?;
    let held = Held::find(scope);
    let scope = held.narrow(scope);
    Wipes::find(scope, cluster, request, &held.leaving)?.settings_after(scope, cluster)
}

/// Plans for the nodes that can be worked on, and says why the others cannot.
pub fn draft(scope: Scope, request: &Request) -> Result<Draft> {
    placement::check_cluster_is_found(scope)?;
    check_selection(scope, request)?;
    let held = Held::find(scope);
    let outcome = match held.stalls(scope) {
        true => Ok(Draft::default()),
        false => for_selected(held.narrow(scope), request, &held.leaving),
    };
    let mut draft = outcome.map_err(|refusal| held.explain(refusal))?;
    draft
        .unmet
        .extend(held.reasons.into_iter().map(Finding::from));
    draft.notes.extend(placement::quorum_notes(scope));
    Ok(draft)
}

fn for_selected(scope: Scope, request: &Request, leaving: &[String]) -> Result<Draft> {
    let cluster = seen::cluster(scope)?;
    // A missing drive makes everything else look wrong, so it is reported first.
    for_each_host(scope.each_host(), |_, host| {
        let mut folders = host.record.pools.keys();
        folders
            .try_for_each(|folder| host.check_drive(folder))
            .map(|()| None::<()>)
    })?;

    if scope.spec.has_talos()
        && scope
            .each_host()
            .any(|(here, host)| may_recover_secrets(here, host, cluster))
    {
        return recover_secrets(scope);
    }
    nodes::check_trust(scope, cluster)?;
    quorum::check_one_cluster(cluster)?;
    let situation = &Situation::new(scope, cluster, request, leaving)?;
    let configs = seen::configs(scope)?;

    // First, because their refusals name the way out, and those of a new node's config would not.
    let images = configs.images.clone()?;
    let running = &situation.settings.kubernetes_version;
    let upgrades = upgrades::find(scope, cluster, &images, running, |name| {
        situation.is_new(name)
    })?;

    if let (Some(upgrade), Ok(kubernetes)) = (&upgrades.kubernetes, &cluster.kubernetes)
        && let Some(requested) = &kubernetes.deprecated_apis
    {
        upgrade.check_apis(cluster, requested)?;
    }

    let mut planned = situation.wipes.planned(scope);
    planned.extend(for_each_host(situation.each_host(), on_host)?);
    if situation.concerns_talos() {
        planned.extend(configure::diff(situation, configs)?);
    }
    planned.extend(vms::requested(situation));
    announce::restarts(situation, &mut planned);
    planned.extend(announce::upgrades(situation, &upgrades));
    if wipes::prunes(scope, request) {
        planned.extend(for_each_host(situation.each_host(), |here, host| {
            let tidying = files::tidy(here, host, |file| will_be_free(host, &planned, file))?;
            Ok(op::on_host(here, tidying))
        })?);
    }
    let host_notes = for_each_host(situation.each_host(), |here, host| {
        let mut own = planned.clone();
        own.retain(|it| it.change.host.as_ref() == Some(&here.host.name));
        files::check_space(here, host, &own)?;
        let mut notes = Vec::from_iter(memory::check(here, host)?);
        notes.extend(notes::file_systems(host, &own));
        Ok(notes.into_iter().map(move |note| here.about_host(note)))
    })?;

    let mut steps = steps::order(situation, &planned, &upgrades);
    if !steps.is_empty() && situation.concerns_talos() {
        check_workers_can_join(situation)?;
    }

    planned.extend(Op::Deploy.makes_each(apps::changes(scope)));
    apps::add_step(situation, &mut steps);
    let losses = losses::of_nodes(scope, cluster, situation.wipes.names());
    let mut notes = losses.notes;
    notes.extend(upgrades.notes);
    notes.extend(host_notes);
    notes.extend(notes::about(situation));
    notes.extend(apps::notes(scope));
    notes.extend(vms::notes(situation));
    planned.extend(Op::Lose.makes_each(losses.changes));

    let mut draft = Draft {
        planned,
        steps,
        notes,
        unmet: upgrades.unmet,
    };
    publish::add(situation, &mut draft);
    if draft.steps.is_empty() {
        finish(&mut draft, scope, cluster, configs);
    }
    Ok(draft)
}

/// Gathers what `work` finds on each host. Its error names the host.
fn for_each_host<'a, T: IntoIterator>(
    hosts: impl Iterator<Item = (Scope<'a>, &'a HostStatus)>,
    work: impl Fn(Scope<'a>, &'a HostStatus) -> Result<T>,
) -> Result<Vec<T::Item>> {
    let mut all = Vec::new();
    for (here, host) in hosts {
        all.extend(work(here, host).map_err(|error| error.on_host(here.spec, &here.host.name))?);
    }
    Ok(all)
}

/// What is asked for by name must not come to nothing.
fn check_selection(scope: Scope, request: &Request) -> Result<()> {
    if *request == Request::Up || scope.selected_nodes_and_vms().next().is_some() {
        return Ok(());
    }
    Err(Error::input(
        Code::UnknownNode,
        "no node of the config is selected",
        "`just status` lists the nodes",
    ))
}

fn may_recover_secrets(scope: Scope, host: &HostStatus, cluster: &Cluster) -> bool {
    // A folder that is closed to the user shows its marker only once libvirt has opened it.
    let folder = scope.folder(Class::Disposable);
    let is_closed = host.is_marked(&folder, Class::Disposable).is_none();
    !cluster.has_secrets
        && (safekeeping::whole_copy(host).is_some() || pools::hides_files(scope, host) || is_closed)
}

/// Without the secrets no node can be asked, so this plan only opens the pools and looks there for their copy.
fn recover_secrets(scope: Scope) -> Result<Draft> {
    let hosts = scope.each_host().filter(|(it, _)| !it.host.is_retired);
    let mut planned = for_each_host(hosts, |here, host| {
        Ok([pools::diff(here, host)?, files::shared(here, host)?].concat())
    })?;
    if let Some(copy) = scope
        .status
        .answering_hosts()
        .find_map(safekeeping::whole_copy)
    {
        planned.push(Op::Configure.makes(safekeeping::recovery(scope, &copy)));
    }
    let note = "the secrets are missing; the plan is made again once the copy beside the disks has been looked for";
    Ok(Draft {
        planned,
        steps: vec![steps::without_nodes(StepKind::Prepare)],
        notes: vec![note.into()],
        unmet: Vec::new(),
    })
}

/// The changes that libvirt makes: the network, the pools, the files and the VMs.
fn on_host(scope: Scope, host: &HostStatus) -> Result<Vec<Planned>> {
    if link::has_left(scope) {
        return Ok(op::on_host(scope, teardown::networks(host)));
    }
    let mut planned = network::diff(scope, host)?.planned;
    if network::is_made_anew(&planned) {
        // Those that are cut off already are in the diff of the machines.
        for domain in host.own_domains() {
            if domain.live.is_some() && !domains::is_cut_off(scope, domain) {
                planned.push(domains::reconnect(domain));
            }
        }
    }
    planned.extend(machines::diff(scope, host)?);
    Ok(op::on_host(scope, planned))
}

/// Whether every VM will have let go of a file once the planned changes are made.
fn will_be_free(host: &HostStatus, planned: &[Planned], file: &File) -> bool {
    let path = file.path();
    let is_iso = file.resource() == Resource::Iso;
    for domain in host.domains.iter().filter(|domain| domain.uses(&path)) {
        // An adopted VM keeps its own CD-ROMs.
        if !host.owns(&domain.owner) || (is_iso && domain.is_adopted()) {
            return false;
        }
        let frees_it = |planned: &Planned| {
            let swaps_iso = is_iso && planned.change.field.as_deref() == Some("iso");
            planned.is_for(&domain.name) && (planned.op == Op::Restart || swaps_iso)
        };
        let has_it_open = domain.has_open(&path);
        if has_it_open && !planned.iter().any(frees_it) {
            return false;
        }
    }
    true
}

fn check_workers_can_join(situation: &Situation) -> Result<()> {
    let scope = situation.scope;
    let only_workers = scope.selected().all(|node| node.role == Role::Worker);
    if only_workers && !situation.is_serving() && !situation.hides_files() {
        return Err(nodes::no_control_plane(scope));
    }
    Ok(())
}

/// What only a plan without steps looks at. Steps may cure what a node lacks, and they see to the
/// copies beside the disks on their way.
fn finish(draft: &mut Draft, scope: Scope, cluster: &Cluster, configs: &Configs) {
    for node in scope.selected() {
        draft.unmet.extend(taints::unmet(cluster, node));
        for finding in caveats(cluster, node) {
            if finding.severity == Severity::Error {
                draft.unmet.push(finding);
            }
        }
    }
    let lacks_a_copy = |(here, host)| {
        let digest = configs.secrets_digest.as_ref();
        digest.is_some_and(|digest| safekeeping::is_due(here, host, digest))
    };
    if scope.each_host().any(lacks_a_copy) || roster::is_due(scope) {
        draft.steps.push(steps::without_nodes(StepKind::Safekeep));
    }
}
