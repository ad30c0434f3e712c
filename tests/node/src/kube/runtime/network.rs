//! The pods' network: a bridge on each node, and a route to each other node's pods.

use anyhow::Result;
use serde_json::json;
use tokio::sync::Notify;

use super::settings_folder;
use crate::kube::client::{Client, NODES, NodeObject};
use crate::node::{Host, Node};
use crate::sys;

fn configure_bridge(node: &Node, subnet: &str) -> Result<()> {
    let ipam = json!({
        "type": "host-local",
        "subnet": subnet,
        "routes": [{"dst": "0.0.0.0/0"}],
        "dataDir": "/run/cni",
    });
    let bridge = json!({"type": "bridge", "isGateway": true, "hairpinMode": true, "ipam": ipam});
    let ports = json!({"type": "portmap", "capabilities": {"portMappings": true}});
    let list = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge, ports]});
    sys::replace(
        &settings_folder(node, "cni")?.join("pods.conflist"),
        list.to_string(),
    )
}

/// Ends only with an error.
pub async fn run(node: &Node, api: &Client, host: &Host) -> Result<()> {
    node.when(|state| state.has_cni()).await;
    let changed = Notify::new();
    let follow = async || -> Result<()> {
        let mut known = Vec::new();
        loop {
            changed.notified().await;
            for object in api.list::<NodeObject>(NODES).await? {
                let (subnet, addresses) = (object.spec.pod_cidr, object.status.addresses);
                let Some(first) = addresses.into_iter().next().filter(|_| !subnet.is_empty())
                else {
                    continue;
                };
                let route = (subnet, first.address);
                if known.contains(&route) {
                    continue;
                }
                if object.metadata.name == host.name {
                    configure_bridge(node, &route.0)?;
                } else {
                    sys::run("ip", &["route", "replace", &route.0, "via", &route.1])?;
                }
                known.retain(|(subnet, _)| *subnet != route.0);
                known.push(route);
            }
        }
    };
    tokio::try_join!(api.watch(NODES, "", &changed), follow()).map(drop)
}
