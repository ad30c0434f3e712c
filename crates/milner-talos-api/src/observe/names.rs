//! etcd's members and Kubernetes' Nodes, under the names that the config has for their nodes.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};

use milner_model::cluster::{Cluster, KubeNode, Kubernetes, Member};
use milner_model::{Scope, Taint, hostnames};

use crate::kubernetes::NodeSummary;
use crate::talos::EtcdMember;

pub fn member(scope: Scope<'_>, cluster: &Cluster, member: EtcdMember) -> Member {
    let ip = member.peer_urls.iter().find_map(|url| address_in(url));
    // A member that has never started has no name, and is not matched by its address.
    let address = if member.name.is_empty() { None } else { ip };
    let name = our_name(scope, cluster, &member.name, address).unwrap_or(&member.name);
    Member {
        id: member.id,
        name: name.to_owned(),
        ip,
        learner: member.learner,
    }
}

fn address_in(url: &str) -> Option<Ipv4Addr> {
    let (_, address) = url.split_once("://")?;
    Some(*address.parse::<SocketAddrV4>().ok()?.ip())
}

fn our_name<'a>(
    scope: Scope<'a>,
    cluster: &Cluster,
    name: &str,
    ip: Option<Ipv4Addr>,
) -> Option<&'a str> {
    hostnames::by_name(scope, name).or_else(|| hostnames::by_address(scope, cluster, name, ip?))
}

pub fn kubernetes(scope: Scope<'_>, cluster: &Cluster, mut found: Vec<NodeSummary>) -> Kubernetes {
    // Of two Nodes that may stand for one node, the one with its hostname counts, and then the one
    // that is Ready.
    found.sort_by_key(|node| {
        let mut wanted = scope.spec.nodes.iter();
        let has_hostname = wanted.any(|wanted| wanted.hostname() == node.name);
        let has_name = hostnames::by_name(scope, &node.name).is_some();
        (!has_hostname, !has_name, !node.ready)
    });
    let mut nodes = BTreeMap::new();
    for node in found {
        let ip = match node.internal_ip {
            Some(IpAddr::V4(ip)) => Some(ip),
            _ => None,
        };
        let key = match our_name(scope, cluster, &node.name, ip) {
            Some(ours) if !nodes.contains_key(ours) => ours.to_owned(),
            _ => node.name.clone(),
        };
        nodes.entry(key).or_insert(kube_node(node));
    }
    Kubernetes {
        nodes,
        ..Kubernetes::default()
    }
}

fn kube_node(node: NodeSummary) -> KubeNode {
    let taints = node.taints();
    KubeNode {
        name: node.name,
        trouble: node.reason,
        takes_pods: !node.unschedulable && !taints.iter().any(Taint::repels_pods),
        cordoned_by_us: node.cordoned_by_us,
        cordoned_by_talos: node.cordoned_by_talos,
        installed: node.installed,
        upgrading: node.upgrading,
        boot_id: node.boot_id,
        version: node.kubelet_version,
        labels: node.labels,
        our_labels: node.our_labels,
        taints,
        our_taints: node.our_taints,
    }
}
