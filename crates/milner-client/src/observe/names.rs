//! etcd's members and Kubernetes' Nodes, under the names that the config has for their nodes.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddrV4};

use milner_core::Document;
use milner_plan::cluster::{Cluster, KubeNode, Kubernetes, Member};
use milner_plan::hostnames;

use super::CALL_LIMIT;
use crate::CallResult;
use crate::kubernetes::{Api, NodeSummary};
use crate::talos::EtcdMember;

pub fn member(doc: &Document, cluster: &Cluster, member: EtcdMember) -> Member {
    let peer = |url: &String| url.split_once("://")?.1.parse::<SocketAddrV4>().ok();
    let ip = member.peer_urls.iter().find_map(peer).map(|address| *address.ip());
    let by_address = || hostnames::by_address(doc, cluster, &member.name, ip.filter(|_| !member.name.is_empty())?);
    let name = hostnames::by_name(doc, &member.name).or_else(by_address).unwrap_or(&member.name).to_owned();
    Member { id: member.id, name, ip, learner: member.learner }
}

pub async fn kubernetes(doc: &Document, cluster: &Cluster, api: &Api) -> CallResult<Kubernetes> {
    let mut summaries = api.clone().with_timeout(CALL_LIMIT).nodes().await?;
    // Of two Nodes that may stand for one node, the one with its hostname counts, and then the one that is Ready.
    summaries.sort_by_key(|it| {
        let has_hostname = doc.nodes.iter().any(|node| node.hostname() == it.name);
        (!has_hostname, hostnames::by_name(doc, &it.name).is_none(), !it.ready)
    });
    let mut nodes = BTreeMap::new();
    for node in summaries {
        let ours = hostnames::by_name(doc, &node.name).or_else(|| match node.internal_ip? {
            IpAddr::V4(ip) => hostnames::by_address(doc, cluster, &node.name, ip),
            IpAddr::V6(_) => None,
        });
        let key = ours.filter(|ours| !nodes.contains_key(*ours)).unwrap_or(&node.name).to_owned();
        nodes.entry(key).or_insert_with(|| kube_node(node));
    }
    Ok(Kubernetes { nodes, volumes: None })
}

fn kube_node(node: NodeSummary) -> KubeNode {
    KubeNode {
        name: node.name,
        trouble: node.reason,
        takes_pods: !node.unschedulable && !node.tainted,
        cordoned_by_us: node.cordoned_by_us,
        cordoned_by_talos: node.cordoned_by_talos,
        installed: node.installed,
        upgrading: node.upgrading,
        boot_id: node.boot_id,
        version: node.kubelet_version,
        labels: node.labels,
        our_labels: node.our_labels,
    }
}
