//! The kubelet's pods: nothing runs, but bound pods get a status, and deleted ones go.

use anyhow::Result;
use tokio::sync::Notify;

use super::client::{Client, Condition, Metadata};
use super::pod_status::{self, BACKING_OFF, PULL_FAILED, Progress};
use super::{local_path, mirrors};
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
        host_network: bool,
        restart_policy: String,
        init_containers: Vec<Container>,
        containers: Vec<Container>,
        volumes: Vec<Volume>,
    }
    struct Container {
        name: String,
        image: String,
        args: Vec<String>,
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
        init_container_statuses: Vec<ContainerStatus>,
        container_statuses: Vec<ContainerStatus>,
    }
    struct ContainerStatus {
        state: ContainerState,
    }
    struct ContainerState {
        waiting: Waiting,
    }
    struct Waiting {
        reason: String,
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

    fn waits_because_of(&self, reason: &str) -> bool {
        let status = &self.status;
        let mut all = status
            .init_container_statuses
            .iter()
            .chain(&status.container_statuses);
        all.any(|container| container.state.waiting.reason == reason)
    }

    fn lacks_an_image(&self) -> bool {
        let mut all = self
            .spec
            .init_containers
            .iter()
            .chain(&self.spec.containers);
        all.any(pod_status::lacks_its_image)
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

/// What a Pending pod comes to next, if anything.
fn advance(node: &Node, pod: &Pod) -> Option<Progress> {
    if pod.lacks_an_image() {
        return match (
            pod.waits_because_of(PULL_FAILED),
            pod.waits_because_of(BACKING_OFF),
        ) {
            (_, true) => None,
            (true, _) => Some(Progress::BackingOff),
            _ => Some(Progress::PullFailed),
        };
    }
    if pod.spec.restart_policy == "Always" {
        return Some(Progress::Running { ready: true });
    }
    match local_path::helper::imitate(node, pod) {
        Ok(()) => Some(Progress::Succeeded),
        Err(error) => {
            node.note("helper pod", &error);
            Some(Progress::Failed)
        }
    }
}

async fn tend(node: &Node, api: &Client, host: &Host, pod: &Pod) -> Result<()> {
    // The file that a CNI writes stays when its pod goes.
    if pod.installs_a_cni() && !pod.lacks_an_image() {
        node.update(|state| state.disk.has_cni = true);
    }
    match pod.metadata.deletion_grace_period_seconds {
        Some(1..) => api.delete_now(&pod.path()).await,
        None if pod.status.phase == "Pending" && !pod.is_mirror() => match advance(node, pod) {
            Some(progress) => pod_status::report(api, host, pod, progress).await,
            None => Ok(()),
        },
        _ => Ok(()),
    }
}

/// Under a real kubelet, returns once the node has a CNI.
pub async fn await_cni(node: &Node, api: &Client, name: &str) -> Result<()> {
    while !node.state().has_cni() {
        let pods = on_node(api, name).await?;
        if pods
            .iter()
            .any(|pod| pod.installs_a_cni() && pod.is_ready())
        {
            node.update(|state| state.disk.has_cni = true);
        }
        sys::pause(200).await;
    }
    Ok(())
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
