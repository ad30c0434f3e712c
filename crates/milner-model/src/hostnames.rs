//! Which node a name in etcd or Kubernetes stands for. An adopted node's hostname is not its VM's name.

use std::net::Ipv4Addr;

use crate::cluster::Cluster;
use crate::{Code, Error, Node, Result, Scope};

/// The wanted or retired node that goes by this name.
pub fn by_name<'a>(scope: Scope<'a>, name: &str) -> Option<&'a str> {
    if let Some(node) = scope.spec.nodes.iter().find(|node| node.hostname() == name) {
        return Some(&node.name);
    }
    let (known, _) = scope.known().find(|(known, _)| *known == name)?;
    Some(known)
}

/// The node at this address, unless its Talos says that it has another name.
pub fn by_address<'a>(
    scope: Scope<'a>,
    cluster: &Cluster,
    name: &str,
    ip: Ipv4Addr,
) -> Option<&'a str> {
    let runs_at = |node: &&Node| scope.status.address_of(node) == ip;
    let holder = match scope.status.retired.iter().find(|node| node.ip == Some(ip)) {
        Some(retired) => &retired.name,
        None => &scope.spec.nodes.iter().find(runs_at)?.name,
    };
    match cluster
        .facts(holder)
        .and_then(|facts| facts.hostname.as_ref())
    {
        Some(present) if !same_host(present, name) => None,
        _ => Some(holder),
    }
}

/// Talos drops the domain from a hostname, and Kubernetes takes it in lower case.
fn same_host(one: &str, other: &str) -> bool {
    let host = |name: &str| name.split('.').next().map(str::to_lowercase);
    host(one) == host(other)
}

/// Under a new hostname an installed node would register as a second Node, and lose its local volumes.
pub fn check_kept(cluster: &Cluster, node: &Node) -> Result<()> {
    let name = &node.name;
    let wanted = node.hostname();
    match present_hostname(cluster, name) {
        Some(present) if !same_host(present, wanted) => Err(Error::input(
            Code::HostnameChanged,
            format!("{name} has the hostname {present}, and cannot take {wanted} while it runs"),
            format!(
                "set its `hostname` to \"{present}\"; or `just rebuild {name}` installs it anew"
            ),
        )),
        _ => Ok(()),
    }
}

/// Of a node that answers. Kubernetes tells while its Talos cannot yet.
fn present_hostname<'a>(cluster: &'a Cluster, node: &str) -> Option<&'a str> {
    match &cluster.facts(node)?.hostname {
        Some(hostname) => Some(hostname),
        None => Some(&cluster.kube_node(node)?.name),
    }
}
