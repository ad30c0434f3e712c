//! The settings that a cluster should have. A default never changes a running cluster.

use std::net::Ipv4Addr;

use milner_core::{Document, Endpoint, Error, KubernetesVersion, Result, Role, Settings};

/// `live` is `None` for a cluster that does not exist yet.
pub fn resolve(doc: &Document, live: Option<&Settings>, default_kubernetes: KubernetesVersion) -> Result<Settings> {
    let is_free = |ip: &Ipv4Addr| doc.network.cidr.contains(ip) && doc.nodes.iter().all(|node| node.ip != *ip);
    let kept_vip = live.and_then(|live| live.vip).filter(|vip| doc.network.vip_is_default && is_free(vip));
    let vip = kept_vip.or(doc.network.vip);

    // Only an upgrade moves a running cluster to the version in the config.
    let running = live.map(|live| &live.kubernetes_version);
    let kubernetes_version = running.or(doc.cluster.kubernetes_version.as_ref()).cloned().unwrap_or(default_kubernetes);
    Ok(Settings {
        endpoint: endpoint(doc, live, vip)?,
        kubernetes_version,
        contract: live.map_or(doc.cluster.talos_version.minor(), |live| live.contract),
        vip,
    })
}

fn endpoint(doc: &Document, live: Option<&Settings>, vip: Option<Ipv4Addr>) -> Result<Endpoint> {
    let is_served = |ip: Ipv4Addr| Some(ip) == vip || doc.control_planes().any(|node| node.ip == ip);
    if let Some(endpoint) = &doc.cluster.endpoint {
        return match endpoint.ip() {
            Some(ip) if doc.network.cidr.contains(&ip) && ip != doc.network.gateway() && !is_served(ip) => {
                Err(Error::input(
                    "bad-config",
                    format!("cluster.endpoint is {endpoint}, but no control plane would answer at {ip}"),
                    format!("set network.vip = \"{ip}\", or give a control plane's address"),
                ))
            }
            _ => Ok(endpoint.clone()),
        };
    }
    if let Some(live) = live {
        // Only an edit that takes the endpoint's address away moves it.
        let retired = doc.retired.iter().filter(|node| node.role == Role::ControlPlane).filter_map(|node| node.ip);
        let readdressed = doc.control_planes().filter_map(|node| node.vm.as_ref()?.address);
        let mut given_up = retired.chain(readdressed).chain(live.vip).filter(|ip| !is_served(*ip));
        if !given_up.any(|ip| Some(ip) == live.endpoint.ip()) {
            return Ok(live.endpoint.clone());
        }
    }
    let stays = |node: &&milner_core::Node| {
        node.vm.as_ref().is_some_and(|vm| vm.has_disk == Some(true) && vm.address.is_none())
    };
    let first = doc.control_planes().find(|node| live.is_some() && stays(node)).or(doc.control_planes().next());
    let address = vip.or(first.map(|node| node.ip));
    address.map(Endpoint::at).ok_or_else(|| Error::input("bad-document", "the cluster has no control plane", "add one"))
}

/// Where kubeconfig points: the VIP outlives any one control plane.
pub fn server(doc: &Document, settings: &Settings) -> Endpoint {
    let is_a_node = |ip| doc.nodes.iter().any(|node| node.ip == ip);
    match settings.vip {
        Some(vip) if doc.cluster.endpoint.is_none() && settings.endpoint.ip().is_some_and(is_a_node) => {
            Endpoint::at(vip)
        }
        _ => settings.endpoint.clone(),
    }
}

/// A node refuses a config whose format is newer than itself.
pub fn check_contract(doc: &Document, settings: &Settings) -> Result<()> {
    if doc.cluster.talos_version.minor() >= settings.contract {
        return Ok(());
    }
    Err(Error::input(
        "talos-too-old",
        format!(
            "cluster.talos_version is {}, but the cluster was created with Talos {}",
            doc.cluster.talos_version, settings.contract
        ),
        format!("set it to {} or newer", settings.contract),
    ))
}
