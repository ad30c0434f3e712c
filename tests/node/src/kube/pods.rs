//! The kubelet's pods: nothing runs, but bound pods turn Running and Ready, and deleted ones go.

use anyhow::Result;
use serde_json::json;
use tokio::sync::Notify;

use super::client::{Client, Metadata};
use crate::config::sections;
use crate::node::Host;
use crate::sys;

const PODS: &str = "/api/v1/pods";

sections! {
    struct Pod {
        metadata: Metadata,
        spec: Spec,
        status: Status,
    }
    struct Spec {
        containers: Vec<Container>,
    }
    struct Container {
        name: String,
        image: String,
    }
    struct Status {
        phase: String,
    }
}

async fn tend(api: &Client, host: &Host, pod: &Pod) -> Result<()> {
    let path = format!("/api/v1/namespaces/{}/pods/{}", pod.metadata.namespace, pod.metadata.name);
    match pod.metadata.deletion_grace_period_seconds {
        Some(1..) => api.delete_now(&path).await,
        None if pod.status.phase == "Pending" => {
            let now = sys::timestamp();
            let conditions = ["PodScheduled", "Initialized", "ContainersReady", "Ready"]
                .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": now}));
            let containers = Vec::from_iter(pod.spec.containers.iter().map(|Container { name, image }| {
                json!({"name": name, "image": image, "ready": true, "state": {"running": {"startedAt": now}}})
            }));
            let status = json!({"phase": "Running", "hostIP": host.ip, "conditions": conditions, "containerStatuses": containers});
            api.merge(&format!("{path}/status"), &json!({"status": status})).await
        }
        _ => Ok(()),
    }
}

/// Ends only with an error.
pub async fn run(api: &Client, host: &Host) -> Result<()> {
    let (selector, changed) = (format!("spec.nodeName={}", host.name), Notify::new());
    let tend_all = async || -> Result<()> {
        loop {
            changed.notified().await;
            for pod in api.list(&format!("{PODS}?fieldSelector={selector}")).await? {
                tend(api, host, &pod).await?;
            }
        }
    };
    tokio::try_join!(api.watch(PODS, &selector, &changed), tend_all()).map(drop)
}
