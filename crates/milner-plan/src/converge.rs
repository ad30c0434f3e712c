//! The plan of `just up`, and of `reboot`, `replace` and `rebuild`, which converge on their way.
//!
//! [`wipes`] decides first which system disks go. All else is worked out on the host as it will be
//! without them, the [`Situation`]. The changes are listed, and then [`steps`] puts them in order.

mod announce;
mod apps;
mod backups;
mod configure;
mod groups;
mod memory;
mod notes;
mod publish;
mod situation;
mod steps;
mod wipes;

use milner_diagnose::talos::caveats;
use milner_model::configs::Configs;
use milner_model::record::{Class, File};
use milner_model::{
    Cluster, Code, Error, HostStatus, Request, Resource, Result, Role, Scope, Settings, Severity,
    StepKind,
};
use situation::Situation;
use wipes::Wipes;

use crate::op::{Draft, Op, Planned};
use crate::{
    domains, files, losses, machines, network, nodes, pools, quorum, safekeeping, seen, taints,
    upgrades,
};

/// The settings that the cluster has once a request that converges is done.
pub fn settings_for(scope: Scope, request: &Request) -> Result<Settings> {
    let cluster = seen::cluster(scope)?;
    Wipes::find(scope, seen::host(scope)?, cluster, request)?.settings_after(scope, cluster)
}

pub fn draft(scope: Scope, host: &HostStatus, request: &Request) -> Result<Draft> {
    let cluster = seen::cluster(scope)?;
    // A missing drive makes everything else look wrong, so it is reported first.
    for folder in host.record.pools.keys() {
        host.check_drive(folder)?;
    }
    check_selection(scope, request)?;
    if may_recover_secrets(scope, host, cluster) {
        return recover_secrets(scope, host);
    }
    nodes::check_trust(scope, cluster)?;
    quorum::check_one_cluster(cluster)?;
    let situation = &Situation::new(scope, host, cluster, request)?;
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
    planned.extend(on_host(scope, &situation.host)?);
    planned.extend(configure::diff(situation, configs)?);
    announce::restarts(situation, &mut planned);
    planned.extend(announce::upgrades(situation, &upgrades));
    if wipes::prunes(scope, request) {
        let will_be_free = |file: &File| will_be_free(&situation.host, &planned, file);
        planned.extend(files::tidy(scope, &situation.host, will_be_free)?);
    }
    files::check_space(scope, &situation.host, &planned)?;
    let memory = memory::check(scope, host, &situation.host)?;

    let mut steps = steps::order(situation, &planned, &upgrades);
    if !steps.is_empty() {
        check_workers_can_join(situation)?;
    }

    planned.extend(Op::Deploy.makes_each(apps::changes(scope)));
    apps::add_step(situation, &mut steps);
    let losses = losses::of_nodes(host, cluster, situation.wipes.names());
    let mut notes = losses.notes;
    notes.extend(upgrades.notes);
    notes.extend(memory);
    notes.extend(notes::file_systems(host, &planned));
    notes.extend(notes::about(situation));
    notes.extend(apps::notes(scope));
    planned.extend(Op::Lose.makes_each(losses.changes));

    let mut draft = Draft {
        planned,
        steps,
        notes,
        unmet: upgrades.unmet,
    };
    publish::add(situation, &mut draft);
    if draft.steps.is_empty() {
        finish(&mut draft, scope, host, cluster, configs);
    }
    Ok(draft)
}

/// What is asked for by name must not come to nothing.
fn check_selection(scope: Scope, request: &Request) -> Result<()> {
    if *request == Request::Up || scope.selected().next().is_some() {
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
fn recover_secrets(scope: Scope, host: &HostStatus) -> Result<Draft> {
    let mut planned = pools::diff(scope, host)?;
    planned.extend(files::shared(scope, host)?);
    if let Some(copy) = safekeeping::whole_copy(host) {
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
    for Planned { change, .. } in &mut planned {
        change.host = Some(scope.host.name.clone());
    }
    Ok(planned)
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
fn finish(
    draft: &mut Draft,
    scope: Scope,
    host: &HostStatus,
    cluster: &Cluster,
    configs: &Configs,
) {
    for node in scope.selected() {
        draft.unmet.extend(taints::unmet(cluster, node));
        for finding in caveats(cluster, node) {
            if finding.severity == Severity::Error {
                draft.unmet.push(finding);
            }
        }
    }
    if let Some(digest) = &configs.secrets_digest
        && safekeeping::is_due(scope, host, digest)
    {
        draft.steps.push(steps::without_nodes(StepKind::Safekeep));
    }
}
