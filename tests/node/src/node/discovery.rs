//! Cluster discovery. A shared folder stands in for the public service.

use std::fs::{self, DirEntry};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Node, State};
use crate::config::sections;
use crate::faults::Fault;
use crate::kube::client::Client;
use crate::sys;

const API_SERVERS: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes";

sections! {
    struct EndpointSlice {
        endpoints: Option<Vec<Endpoint>>,
    }
    struct Endpoint {
        addresses: Vec<String>,
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Member {
    /// The cluster's id and secret: members see each other only if both agree.
    cluster: (String, String),
    pub ip: Ipv4Addr,
    pub hostname: String,
    pub control_plane: bool,
}

fn own_entry(node: &Node, state: &State) -> Option<Member> {
    let (host, config) = (node.host(state)?, state.config.as_ref()?);
    let discovery = &config.cluster.discovery;
    (discovery.enabled && !discovery.registries.service.disabled && !node.on_iso).then(|| Member {
        cluster: (config.cluster.id.clone(), config.cluster.secret.clone()),
        ip: host.ip,
        hostname: host.name,
        control_plane: config.is_control_plane(),
    })
}

/// Where a domain's entry is. Two hosts may each have a domain of that name.
pub fn entry_path(domain: &str) -> PathBuf {
    Path::new(sys::DISCOVERY).join(format!("{domain}@{}", sys::host_name()))
}

/// Whether an entry has reached this host. One that is cut off knows only what it had learned by then.
fn is_known(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy().into_owned();
    let domain = name.split('@').next().unwrap_or_default();
    let written = entry.metadata().and_then(|file| file.modified());
    let is_too_new = |cut| written.is_ok_and(|written| written > cut);
    !Fault::NoDiscovery.is_set(domain) && !sys::cut_off_since().is_some_and(is_too_new)
}

pub async fn run(node: &Node) {
    let path = entry_path(&node.domain.name);
    let announce = async |entry: Option<Member>| -> Result<()> {
        while sys::cut_off_since().is_some() {
            sys::pause(100).await;
        }
        match entry {
            Some(entry) => sys::replace(&path, serde_json::to_vec(&entry)?),
            None => sys::remove(&path),
        }
    };
    node.keep("discovery", |state| Some(own_entry(node, state)), announce)
        .await;
}

/// The members that this node can see, itself included.
pub fn members(node: &Node) -> Vec<Member> {
    let cut_off = node.has_fault(Fault::NoDiscovery) || node.has_fault(Fault::NoDns);
    let Some(own) = own_entry(node, &node.state()).filter(|_| !cut_off) else {
        return Vec::new();
    };
    (fs::read_dir(sys::DISCOVERY).into_iter().flatten().flatten())
        .filter(is_known)
        .filter_map(|entry| serde_json::from_slice::<Member>(&fs::read(entry.path()).ok()?).ok())
        .filter(|member| member.cluster == own.cluster)
        .collect()
}

/// Where control planes may be: the endpoint's host, then the discovered ones.
pub fn control_planes(node: &Node) -> Vec<String> {
    let mut hosts = Vec::from_iter(node.config().and_then(|config| config.endpoint_host()));
    for member in members(node).iter().filter(|member| member.control_plane) {
        if !hosts.contains(&member.ip.to_string()) {
            hosts.push(member.ip.to_string());
        }
    }
    hosts
}

async fn api_servers(node: &Node) -> Option<Vec<String>> {
    let cluster = &node.config()?.cluster;
    let api = Client::admin(&cluster.ca, &cluster.control_plane.endpoint).ok()?;
    let slice = api.get::<EndpointSlice>(API_SERVERS).await.ok()??;
    Some(
        slice
            .endpoints?
            .into_iter()
            .flat_map(|endpoint| endpoint.addresses)
            .collect(),
    )
}

/// Where a control plane looks for etcd. Without discovery it still learns of the API servers from
/// the cluster's endpoint, which it needs behind a VIP: etcd's certificate does not name that.
pub async fn etcd_hosts(node: &Node) -> Vec<String> {
    if members(node).is_empty()
        && let Some(found) = api_servers(node).await
    {
        node.update(|state| state.api_servers = found);
    }
    let mut hosts = control_planes(node);
    hosts.extend(node.state().api_servers.iter().cloned());
    hosts
}
