//! The pods' network: a bridge on each node, and a route to each other node's pods.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::json;
use tokio::sync::Notify;

use super::settings_folder;
use crate::kube::client::{Client, NODES, NodeAddress, NodeObject};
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
        let mut gateways = BTreeMap::new();
        loop {
            changed.notified().await;
            for object in api.list::<NodeObject>(NODES).await? {
                let subnet = object.spec.pod_cidr;
                let Some(NodeAddress { address }) = object.status.addresses.first() else {
                    continue;
                };
                if subnet.is_empty() || gateways.get(&subnet) == Some(address) {
                    continue;
                }
                if object.metadata.name == host.name {
                    configure_bridge(node, &subnet)?;
                } else {
                    sys::run("ip", &["route", "replace", &subnet, "via", address])?;
                }
                gateways.insert(subnet, address.clone());
            }
        }
    };
    tokio::try_join!(api.watch(NODES, "", &changed), follow()).map(drop)
}
