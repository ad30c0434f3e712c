//! The kubelet and etcd start only once the node has an address that their filters let through.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::{IpNet, Ipv4Net};

use super::{Verdict, network, refuse};
use crate::generate::{Generator, POD_SUBNET, SERVICE_SUBNET};
use crate::{MachineConfig, tailscale};
use milner_model::Role;

pub(crate) const KUBELET_SUBNETS: &str = "machine.kubelet.nodeIP.validSubnets";
pub const ETCD_SUBNETS: &str = "cluster.etcd.advertisedSubnets";
const PODS: &str = "cluster.network.podSubnets";
const SERVICES: &str = "cluster.network.serviceSubnets";
/// Unless told otherwise, Kubernetes gives each Node a part of the pod subnet with this prefix.
const NODE_PREFIX: u8 = 24;

/// Talos takes an address in the pod or the service subnet for one of Kubernetes', and never for the node's.
pub(super) fn check_subnets(config: &MachineConfig, ours: &Generator) -> Verdict {
    let cidr = ours.spec.network.cidr;
    let mut taken = vec![(cidr, "network.cidr".to_owned())];
    for (field, what, default) in [
        (PODS, "pod", POD_SUBNET),
        (SERVICES, "service", SERVICE_SUBNET),
    ] {
        let mut texts = config.texts(field);
        if texts.is_empty() {
            texts.push(default);
        }
        let Some(subnet) = texts.iter().find_map(|text| text.parse::<Ipv4Net>().ok()) else {
            let why =
                format!("it leaves no IPv4 {what} subnet, and the node has only an IPv4 address");
            return refuse(
                field,
                why,
                format!("list one in {field}, such as {default}"),
            );
        };
        if field == SERVICES && texts.first().is_some_and(|first| first.contains(':')) {
            let why =
                "its first service subnet is IPv6, and the API server has only an IPv4 address";
            return refuse(field, why, format!("list {subnet} first"));
        }
        for (other, name) in &taken {
            if other.contains(&subnet) || subnet.contains(other) {
                let why = format!("the {what} subnet {subnet} overlaps {name} {other}");
                let hint =
                    format!("choose another {name}, or set {field} in a patch under [cluster]");
                return refuse(field, why, hint);
            }
        }
        if field == PODS {
            check_room(config, ours, subnet)?;
        }
        taken.push((subnet, "pod subnet".to_owned()));
    }
    Ok(())
}

fn check_room(config: &MachineConfig, ours: &Generator, pods: Ipv4Net) -> Verdict {
    // Another CNI may hand out addresses itself, and an argument may change the prefix.
    let arguments = config.setting("cluster.controllerManager.extraArgs");
    let is_resized =
        arguments.is_some_and(|all| all.entries().iter().any(|(name, _)| name.contains("cidr")));
    if ours.node.role != Role::ControlPlane || !has_flannel(config) || is_resized {
        return Ok(());
    }
    let room = NODE_PREFIX
        .checked_sub(pods.prefix_len())
        .map_or(0, |bits| 1 << bits);
    let nodes = ours.spec.nodes.len();
    if nodes <= room {
        return Ok(());
    }
    let why =
        format!("the pod subnet {pods} has a /{NODE_PREFIX} for only {room} of the {nodes} nodes");
    refuse(
        PODS,
        why,
        format!("choose a larger one, such as {POD_SUBNET}"),
    )
}

pub(super) fn pod_subnet(config: &MachineConfig) -> &str {
    let mut subnets = config.texts(PODS).into_iter();
    subnets
        .find(|text| text.parse::<Ipv4Net>().is_ok())
        .unwrap_or(POD_SUBNET)
}

pub(crate) fn has_flannel(config: &MachineConfig) -> bool {
    !config.lacks_cni() && config.text("cluster.network.cni.name") != Some("custom")
}

pub(super) fn check_filters(config: &MachineConfig, ours: &Generator) -> Verdict {
    let node = ours.node;
    let mut filters = vec![
        (KUBELET_SUBNETS, "the kubelet"),
        ("machine.kubelet.extraArgs.node-ip", "the kubelet"),
    ];
    if node.role == Role::ControlPlane {
        filters.extend(
            [
                ETCD_SUBNETS,
                "cluster.etcd.listenSubnets",
                "cluster.etcd.subnet",
            ]
            .map(|field| (field, "etcd")),
        );
    }
    let mut addresses = vec![node.ip];
    for link in config.interfaces().iter().chain(&config.documents) {
        addresses.extend(network::addresses(link));
        addresses.extend(link.items_at("vlans").iter().flat_map(network::addresses));
    }
    for (field, service) in filters {
        let filter = Vec::from_iter(
            config
                .texts(field)
                .into_iter()
                .flat_map(|text| text.split(',')),
        );
        // To the kubelet, an unspecified address means the default one.
        if filter
            .iter()
            .all(|entry| ["0.0.0.0", "::"].contains(entry) && field.ends_with("node-ip"))
            || addresses.iter().any(|address| passes(*address, &filter))
            || (tailscale::is_configured(config) && filter.iter().any(|entry| is_tailscales(entry)))
        {
            continue;
        }
        let why = format!(
            "its {field} ({}) leaves out the node's address {}, so {service} would not start",
            filter.join(", "),
            node.ip
        );
        let hint = format!(
            "remove that from the patch, or list {} in it",
            ours.spec.network.cidr
        );
        return refuse(field, why, hint);
    }
    Ok(())
}

/// The last entry that holds the address decides. One that starts with `!` excludes it, and so does having none.
fn passes(address: Ipv4Addr, filter: &[&str]) -> bool {
    for entry in filter.iter().rev() {
        match subnet(entry.trim_start_matches('!')) {
            Some(subnet) if subnet.contains(&IpAddr::from(address)) => {
                return !entry.starts_with('!');
            }
            Some(_) => {}
            // Talos names what it cannot read.
            None => return true,
        }
    }
    false
}

fn is_tailscales(entry: &str) -> bool {
    let range = IpNet::from(tailscale::RANGE);
    subnet(entry).is_some_and(|subnet| range.contains(&subnet) || subnet.contains(&range))
}

/// A subnet, or one address.
fn subnet(text: &str) -> Option<IpNet> {
    text.parse()
        .or(text.parse::<IpAddr>().map(IpNet::from))
        .ok()
}
