//! The settings that the running cluster has, read from its nodes' machine configs.

use milner_model::{Result, Scope, Settings};

use crate::live::Live;

/// A control plane's. A worker's count only where no control plane is left that could have any.
pub fn of_cluster(scope: Scope<'_>, live: &Live) -> Result<Option<Settings>> {
    let mut control_planes = scope.control_planes();
    if control_planes.all(|name| scope.is_blank(&live.cluster, name)) {
        of_a_worker(scope, live)
    } else {
        of_control_planes(scope, live)
    }
}

fn of_control_planes(scope: Scope<'_>, live: &Live) -> Result<Option<Settings>> {
    let mut all = scope
        .control_planes()
        .filter_map(|name| of_node(live, name));
    let Some(mut settings) = all.next().transpose()? else {
        return Ok(None);
    };
    // In the middle of an upgrade, a new node must not be ahead of any API server.
    for other in all.flatten() {
        settings.kubernetes_version = settings.kubernetes_version.min(other.kubernetes_version);
    }
    Ok(Some(settings))
}

/// A worker's config names no virtual IP, so an endpoint that is no machine's address is taken for one.
fn of_a_worker(scope: Scope<'_>, live: &Live) -> Result<Option<Settings>> {
    let first = scope.known().find_map(|(name, _)| of_node(live, name));
    let Some(mut settings) = first.transpose()? else {
        return Ok(None);
    };
    let spec = scope.spec;
    settings.vip = settings.endpoint.ip().filter(|ip| {
        spec.network.cidr.contains(ip)
            && *ip != spec.network.gateway()
            && spec.nodes.iter().all(|node| node.ip != *ip)
    });
    Ok(Some(settings))
}

fn of_node(live: &Live, name: &str) -> Option<Result<Settings>> {
    let version = &live.cluster.facts(name)?.version;
    Some(live.config(name)?.settings(version.contract()))
}
