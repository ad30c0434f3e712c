//! The drain that Talos itself runs before a shutdown or an old-style upgrade, with the kubelet's rights.

use anyhow::Result;
use serde_json::json;

use super::client::Client;
use super::pods::{self, Pod};
use crate::node::{Drain, Node};
use crate::sys;

/// A pod without a controller is left alone, and so dies with the node.
fn is_evicted(pod: &Pod) -> bool {
    pod.metadata.controller().is_some() && !pod.is_mirror() && !pod.is_daemon()
}

/// Drains when a sequence asks for it. The sequence decides how long to wait.
pub async fn run(node: &Node, api: &Client, name: &str) -> Result<()> {
    node.when(|state| state.drain == Drain::Wanted).await;
    loop {
        let left = Vec::from_iter(
            pods::on_node(api, name)
                .await?
                .into_iter()
                .filter(is_evicted),
        );
        if left.is_empty() {
            node.update(|state| state.drain = Drain::Done);
            return Ok(());
        }
        for pod in left {
            let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.metadata.name}});
            if let Err(error) = api
                .create(&format!("{}/eviction", pod.path()), &eviction)
                .await
            {
                node.note("drain", &error);
            }
        }
        sys::pause(200).await;
    }
}
