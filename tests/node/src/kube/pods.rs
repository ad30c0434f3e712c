//! The kubelet's pods: nothing runs, but bound pods turn Running and Ready, and deleted ones go.

use anyhow::Result;
use serde_json::json;
use tokio::sync::Notify;

use super::client::{Client, Condition, Metadata};
use super::mirrors;
use crate::config::sections;
use crate::faults::Fault;
use crate::node::{Host, Node};
use crate::sys;

pub const PODS: &str = "/api/v1/pods";
pub const MIRROR: &str = "kubernetes.io/config.mirror";
/// A DaemonSet's pod is taken to install a CNI if its name has one of these, or it mounts `/etc/cni`.
const CNI_NAMES: &[&str] = &["calico", "cilium", "cni", "flannel", "kube-router"];

sections! {
    struct Pod {
        metadata: Metadata,
        spec: Spec,
        status: Status,
    }
    struct Spec {
        node_name: String,
        containers: Vec<Container>,
        volumes: Vec<Volume>,
    }
    struct Container {
        name: String,
        image: String,
    }
    struct Volume {
        host_path: HostPath,
    }
    struct HostPath {
        path: String,
    }
    struct Status {
        phase: String,
        conditions: Vec<Condition>,
    }
}

impl Pod {
    pub fn path(&self) -> String {
        format!(
            "/api/v1/namespaces/{}/pods/{}",
            self.metadata.namespace, self.metadata.name
        )
    }

    pub fn is_mirror(&self) -> bool {
        self.metadata.annotations.contains_key(MIRROR)
    }

    pub fn is_daemon(&self) -> bool {
        self.metadata
            .controller()
            .is_some_and(|owner| owner.kind == "DaemonSet")
    }

    pub fn is_ready(&self) -> bool {
        self.status
            .conditions
            .iter()
            .any(|condition| condition.r#type == "Ready" && condition.status == "True")
    }

    fn installs_a_cni(&self) -> bool {
        let named = CNI_NAMES
            .iter()
            .any(|name| self.metadata.name.contains(name));
        self.is_daemon()
            && (named
                || self
                    .spec
                    .volumes
                    .iter()
                    .any(|it| it.host_path.path.starts_with("/etc/cni")))
    }
}

pub async fn on_node(api: &Client, name: &str) -> Result<Vec<Pod>> {
    api.list(&format!("{PODS}?fieldSelector=spec.nodeName={name}"))
        .await
}

pub async fn report_running(api: &Client, host: &Host, pod: &Pod, ready: bool) -> Result<()> {
    let now = sys::timestamp();
    let conditions = [("PodScheduled", true), ("Initialized", true), ("ContainersReady", ready), ("Ready", ready)].map(
        |(kind, holds)| json!({"type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": now}),
    );
    let containers = Vec::from_iter(pod.spec.containers.iter().map(|Container { name, image }| {
        json!({"name": name, "image": image, "ready": ready, "state": {"running": {"startedAt": now}}})
    }));
    let status = json!({"phase": "Running", "hostIP": host.ip, "conditions": conditions, "containerStatuses": containers});
    api.merge(
        &format!("{}/status", pod.path()),
        &json!({"status": status}),
    )
    .await
}

async fn tend(node: &Node, api: &Client, host: &Host, pod: &Pod) -> Result<()> {
    // The file that a CNI writes stays when its pod goes.
    if pod.installs_a_cni() {
        node.update(|state| state.disk.has_cni = true);
    }
    match pod.metadata.deletion_grace_period_seconds {
        Some(1..) => api.delete_now(&pod.path()).await,
        None if pod.status.phase == "Pending" && !pod.is_mirror() => {
            report_running(api, host, pod, true).await
        }
        _ => Ok(()),
    }
}

/// Ends only with an error.
pub async fn run(node: &Node, api: &Client, host: &Host) -> Result<()> {
    let (selector, changed) = (format!("spec.nodeName={}", host.name), Notify::new());
    let tend_all = async || -> Result<()> {
        loop {
            let wanted = mirrors::wanted(node, &node.state());
            let pods = on_node(api, &host.name).await?;
            for pod in &pods {
                tend(node, api, host, pod).await?;
            }
            let stalled = node.has_fault(Fault::StallComponents);
            // The API server may not yet know the Node that owns a mirror pod.
            if !stalled && let Err(error) = mirrors::sync(api, host, &pods, &wanted).await {
                node.note("kubelet", &error);
                sys::pause(200).await;
                continue;
            }
            tokio::select! {
                () = changed.notified() => {}
                () = node.when(|state| mirrors::wanted(node, state) != wanted) => sys::pause(mirrors::LAG_MILLIS).await,
                () = Fault::StallComponents.becomes(&node.domain.name, false), if stalled => {}
            }
        }
    };
    tokio::try_join!(api.watch(PODS, &selector, &changed), tend_all()).map(drop)
}
