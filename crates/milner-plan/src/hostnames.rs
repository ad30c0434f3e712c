//! Which node a name in etcd or Kubernetes stands for. An adopted node's hostname is not its VM's name.

use std::net::Ipv4Addr;

use milner_core::{Document, Error, Node, Result};

use crate::Cluster;

/// The wanted or retired node that goes by this name.
pub fn by_name<'a>(doc: &'a Document, name: &str) -> Option<&'a str> {
    let by_hostname = doc.nodes.iter().find(|node| node.hostname() == name).map(|node| node.name.as_str());
    by_hostname.or_else(|| doc.known().map(|(known, _)| known).find(|known| *known == name))
}

/// The node at this address, unless its Talos says that it has another name.
pub fn by_address<'a>(doc: &'a Document, cluster: &Cluster, name: &str, ip: Ipv4Addr) -> Option<&'a str> {
    let retired = doc.retired.iter().find(|node| node.ip == Some(ip)).map(|node| &node.name);
    let runs_at = |node: &&Node| node.vm.as_ref().and_then(|vm| vm.address).unwrap_or(node.ip) == ip;
    let holder = retired.or_else(|| Some(&doc.nodes.iter().find(runs_at)?.name))?;
    let present = cluster.facts(holder).and_then(|facts| facts.hostname.as_deref());
    present.is_none_or(|present| same_host(present, name)).then_some(holder)
}

/// Talos drops the domain from a hostname, and Kubernetes takes it in lower case.
fn same_host(one: &str, other: &str) -> bool {
    let host = |name: &str| name.split('.').next().map(str::to_lowercase);
    host(one) == host(other)
}

/// Under a new hostname an installed node would register as a second Node, and lose its local volumes.
pub(crate) fn check_kept(cluster: &Cluster, node: &Node) -> Result<()> {
    let Some(facts) = cluster.facts(&node.name) else {
        return Ok(());
    };
    match facts.hostname.as_ref().or_else(|| Some(&cluster.kube_node(&node.name)?.name)) {
        Some(present) if !same_host(present, node.hostname()) => Err(Error::input(
            "hostname-changed",
            format!("{} has the hostname {present}, and cannot take {} while it runs", node.name, node.hostname()),
            format!("set its `hostname` to \"{present}\"; or `just rebuild {}` installs it anew", node.name),
        )),
        _ => Ok(()),
    }
}
