//! The changes inside the nodes: secrets, machine configs, the restarts that they need, and bootstrap.

use milner_model::cluster::Talos;
use milner_model::configs::{ConfigState, Configs};
use milner_model::{
    Action, Change, Cluster, Node, Request, Resource, Result, Role, VmState, hostnames, settings,
};

use super::situation::Situation;
use crate::op::{Op, Planned};
use crate::{domains, files, nodes, quorum};

pub fn diff(situation: &Situation, configs: &Configs) -> Result<Vec<Planned>> {
    let Situation { scope, cluster, .. } = *situation;
    let starts_empty = starts_empty(situation);
    let mut planned = Vec::new();
    if !cluster.has_secrets {
        let file = nodes::secrets_file(scope.spec);
        planned.push(Op::Configure.makes(Change::new(Action::Create, Resource::Secrets, file)));
    }
    // With every node silent there is no telling what a running cluster's settings are.
    if cluster.settings.is_some() || starts_empty {
        for file in &configs.stale_credentials {
            planned.push(Op::Configure.makes(nodes::credentials(scope, *file)));
        }
    }

    for node in scope.selected() {
        let name = &node.name;
        let config = configs.states.get(name).cloned().transpose()?;
        if is_stuck_on_old_iso(situation, name) {
            let why = "Talos does not answer from its disk, and the ISO has changed";
            planned.push(Op::Restart.on(name, domains::restart(name).note(why)));
        }
        planned.extend(requested(situation, name));
        if situation.is_new(name) || cluster.is_in_maintenance(name) {
            settings::check_installable(scope, &situation.settings)?;
            planned.push(Op::Configure.on(name, nodes::install(node)));
        } else {
            hostnames::check_kept(cluster, node)?;
            let config = config.unwrap_or_default();
            if let Some(refusal) = config.refusal {
                return Err(refusal);
            }
            planned.extend(update(cluster, node, &config));
        }
    }
    if !starts_empty && let Some(refusal) = &configs.refusal {
        return Err(refusal.clone());
    }

    // A pool that is yet to be opened may hold the control planes' disks.
    let is_sure = starts_empty && !situation.hides_files();
    if is_sure && scope.selected().any(|node| node.role == Role::ControlPlane) {
        planned.extend(bootstrap(situation));
    }
    Ok(planned)
}

/// Whether it is certain that no control plane will have etcd data.
fn starts_empty(situation: &Situation) -> bool {
    let Situation { scope, cluster, .. } = *situation;
    let is_empty = |name| situation.is_new(name) || scope.has_data(cluster, name) == Some(false);
    situation.wipes.loses_cluster || scope.control_planes().all(is_empty)
}

/// Whether a running node may have booted from its ISO, and that is not the wanted one.
fn is_stuck_on_old_iso(situation: &Situation, name: &str) -> bool {
    let Situation { scope, cluster, .. } = *situation;
    if let Some(host) = scope.seen_home_of(name)
        && let Some(domain) = situation.domain(name)
        && let Some(live) = &domain.live
        && let Some(iso) = &live.iso
    {
        let is_linked = domain.state == VmState::Running && !domains::is_cut_off(scope, domain);
        let is_old = !live.adopted
            && !iso.ends_with(files::images::iso_name(scope.on(scope.home_of(name)), host));
        return is_linked && is_old && may_need_iso(cluster, name);
    }
    false
}

fn may_need_iso(cluster: &Cluster, name: &str) -> bool {
    match cluster.nodes.get(name) {
        Some(Talos::Maintenance(_)) => true,
        Some(Talos::Ours(_)) => false,
        // A node that has joined boots from its disk, and may be silent only because it is being upgraded.
        _ => {
            let members = cluster.members().unwrap_or_default();
            cluster.kube_node(name).is_none() && members.iter().all(|member| member.name != name)
        }
    }
}

/// The restart or the new VM that `just reboot` or `just replace` asks for.
pub fn requested(situation: &Situation, name: &str) -> Option<Planned> {
    let domain = situation.domain(name)?;
    match situation.request {
        // A saved guest that is only started goes on where it was.
        Request::Reboot if domain.live.is_some() || domain.saved => {
            Some(Op::Restart.on(name, domains::restart(name)))
        }
        Request::Replace => Some(Op::Replace.on(name, domains::replace(name))),
        _ => None,
    }
}

/// What an installed node lacks.
fn update(cluster: &Cluster, node: &Node, config: &ConfigState) -> Vec<Planned> {
    let name = &node.name;
    let mut planned = Vec::new();
    for change in [
        config.changes(name),
        nodes::kubernetes_changes(cluster, node),
    ]
    .concat()
    {
        planned.push(Op::Configure.on(name, change));
    }
    if cluster.has_left_etcd(node) {
        let why = "it left etcd, and joins again when it boots";
        planned.push(Op::Restart.on(name, domains::restart(name).note(why)));
    } else if nodes::is_unregistered(cluster, node) {
        let why = "its Node is gone, and is registered again when it boots";
        planned.push(Op::Restart.on(name, domains::restart(name).note(why)));
    } else if config.needs_reboot() {
        planned.push(Op::Restart.on(name, domains::restart(name)));
    }
    planned
}

/// Starts etcd, and brings in the workers that outlive an earlier cluster.
fn bootstrap(situation: &Situation) -> Vec<Planned> {
    let Situation { scope, cluster, .. } = *situation;
    let replaces = replaces_a_cluster(situation);
    let mut planned = vec![Op::Configure.makes(quorum::bootstrap(scope, replaces))];
    for node in &scope.spec.nodes {
        let outlives = !situation.is_new(&node.name) && cluster.facts(&node.name).is_some();
        if replaces && node.role == Role::Worker && outlives {
            planned.push(Op::Rejoin.on(&node.name, nodes::register(node)));
        }
    }
    planned
}

/// Whether there has been a cluster before. A node that cannot tell counts once no control plane is left.
fn replaces_a_cluster(situation: &Situation) -> bool {
    let Situation { scope, cluster, .. } = *situation;
    let no_control_plane_left = scope.control_planes().all(|name| situation.is_new(name));
    for (name, _) in scope.known() {
        let has_joined = cluster.facts(name).and_then(|facts| facts.has_joined);
        let may_have_joined = no_control_plane_left && !cluster.is_in_maintenance(name);
        if !situation.is_new(name) && has_joined.unwrap_or(may_have_joined) {
            return true;
        }
    }
    situation.wipes.loses_cluster
}
