//! The settings that a cluster should have. A default never changes a running cluster.

use std::net::Ipv4Addr;

use crate::spec::address_in;
use crate::{Code, Endpoint, Error, Minor, Result, Role, Scope, Settings, Spec};

/// `live` is `None` for a cluster that does not exist yet.
pub fn resolve(scope: Scope, live: Option<&Settings>) -> Result<Settings> {
    let Spec {
        cluster, network, ..
    } = scope.spec;
    let vip = match live.and_then(|live| live.vip) {
        Some(vip)
            if network.vip_is_default
                && network.cidr.contains(&vip)
                && !is_a_node(scope.spec, vip) =>
        {
            Some(vip)
        }
        _ => network.vip,
    };
    let kubernetes_version = match (live, &cluster.kubernetes_version) {
        // Only an upgrade moves a running cluster to the version in the config.
        (Some(live), _) => live.kubernetes_version.clone(),
        (None, Some(asked)) => asked.clone(),
        (None, None) => cluster.talos_version.default_kubernetes(),
    };
    let contract = live.map_or(cluster.talos_version.contract(), |live| live.contract);
    if contract > Minor::NEWEST_KNOWN {
        return Err(Error::failed(
            Code::NewerFormat,
            format!("a newer milner gave this cluster the config format of Talos {contract}"),
            "upgrade milner",
        ));
    }
    Ok(Settings {
        endpoint: endpoint(scope, live, vip)?,
        kubernetes_version,
        contract,
        vip,
    })
}

fn is_a_node(spec: &Spec, ip: Ipv4Addr) -> bool {
    spec.nodes.iter().any(|node| node.ip == ip)
}

fn endpoint(scope: Scope, live: Option<&Settings>, vip: Option<Ipv4Addr>) -> Result<Endpoint> {
    let Spec {
        cluster, network, ..
    } = scope.spec;
    let is_served = |ip| Some(ip) == vip || scope.spec.control_planes().any(|node| node.ip == ip);
    if let Some(endpoint) = &cluster.endpoint {
        if let Some(ip) = endpoint.ip()
            && network.cidr.contains(&ip)
            && ip != network.gateway()
            && !is_served(ip)
        {
            return Err(Error::input(
                Code::BadConfig,
                format!(
                    "cluster.endpoint is {endpoint}, but no control plane would answer at {ip}"
                ),
                format!("set network.vip = \"{ip}\", or give a control plane's address"),
            ));
        }
        return Ok(endpoint.clone());
    }
    if let Some(live) = live {
        // Only an edit that takes the endpoint's address away moves it.
        match live.endpoint.ip() {
            Some(ip) if !is_served(ip) && (live.vip == Some(ip) || is_given_up(scope, ip)) => {}
            _ => return Ok(live.endpoint.clone()),
        }
    }
    // Without Talos, a backup still records these settings.
    let first = first_control_plane(scope, live.is_some()).unwrap_or(address_in(network.cidr, 2));
    Ok(Endpoint::at(vip.unwrap_or(first)))
}

/// Whether a control plane that is retired or readdressed has this address.
fn is_given_up(scope: Scope, ip: Ipv4Addr) -> bool {
    let mut retired = scope.status.retired.iter();
    let mut wanted = scope.spec.control_planes();
    retired.any(|node| node.role == Role::ControlPlane && node.ip == Some(ip))
        || wanted.any(|node| scope.status.other_address(&node.name) == Some(ip))
}

/// In a running cluster, one that keeps its disk and its address comes first.
fn first_control_plane(scope: Scope, is_running: bool) -> Option<Ipv4Addr> {
    let status = scope.status;
    for node in scope.spec.control_planes() {
        if is_running
            && status.disk(&node.name).is_present()
            && status.other_address(&node.name).is_none()
        {
            return Some(node.ip);
        }
    }
    Some(scope.spec.control_planes().next()?.ip)
}

/// Where kubeconfig points: the VIP outlives any one control plane.
pub fn server(scope: Scope, settings: &Settings) -> Endpoint {
    match (settings.vip, settings.endpoint.ip()) {
        (Some(vip), Some(ip))
            if scope.spec.cluster.endpoint.is_none() && is_a_node(scope.spec, ip) =>
        {
            Endpoint::at(vip)
        }
        _ => settings.endpoint.clone(),
    }
}

/// Fails if a node installed now would refuse these settings: their format, or their Kubernetes.
pub fn check_installable(scope: Scope, settings: &Settings) -> Result<()> {
    let talos = &scope.spec.cluster.talos_version;
    let contract = settings.contract;
    if talos.minor() < contract {
        return Err(Error::input(
            Code::TalosTooOld,
            format!(
                "cluster.talos_version is {talos}, but the cluster was created with Talos {contract}"
            ),
            format!("set it to {contract} or newer"),
        ));
    }
    talos.check_runs(&settings.kubernetes_version)
}
