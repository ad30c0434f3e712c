//! What shows that a node's kubelet and control plane have restarted, and run with its config.

use std::time::SystemTime;

use milner_client::kubernetes::PodVersion;
use milner_client::talos::Client;
use milner_client::talos::logs::Log;
use milner_client::{CallResult, Live};
use milner_core::images::Component;
use milner_core::{Node, Role};
use milner_plan::nodes;

use super::Effect;
use crate::run::silence;

const STATIC_PODS: [Component; 3] = [Component::ApiServer, Component::ControllerManager, Component::Scheduler];
/// The controllers that make the kubelet's and the static pods' settings from the config.
const RENDERERS: [&str; 4] = [
    "k8s.KubeletConfigController",
    "k8s.KubeletSpecController",
    "k8s.ControlPlaneStaticPodController",
    "k8s.RenderConfigsStaticPodController",
];
const RECENT_LINES: u32 = 2000;

/// What shows that Talos has begun a restart.
pub struct Marks {
    kubelet: Option<SystemTime>,
    pods: Vec<(Component, PodVersion)>,
}

impl Marks {
    pub async fn read(client: &Client, node: &Node) -> CallResult<Self> {
        let kubelet = client.services().await?.into_iter().find(|it| it.id == "kubelet").and_then(|it| it.changed);
        let mut pods = Vec::new();
        for component in STATIC_PODS.into_iter().filter(|_| node.role == Role::ControlPlane) {
            pods.extend(client.static_pod(component).await?.map(|version| (component, version)));
        }
        Ok(Self { kubelet, pods })
    }

    pub fn show(&self, effect: Effect, before: &Self) -> bool {
        (!effect.kubelet || self.kubelet != before.kubelet) && (!effect.control_plane || self.pods != before.pods)
    }
}

/// Why a node's kubelet and control plane do not run with the config that it has.
pub async fn trouble(live: &Live, node: &Node) -> CallResult<Option<String>> {
    let (name, cluster) = (node.name.as_str(), &live.cluster);
    let Some((facts, client)) = cluster.facts(name).zip(live.client(name)) else {
        return Ok(Some(silence(live, name)));
    };
    let kubelet = client.services().await?.into_iter().find(|service| service.id == "kubelet");
    if !facts.kubelet_running || kubelet.is_none_or(|kubelet| kubelet.healthy != Some(true)) {
        return Ok(Some(nodes::with_causes("its kubelet is not running", cluster, name)));
    }
    let kube_node = cluster.kube_node(name);
    if let Some(trouble) = kube_node.and_then(|it| it.trouble.as_ref()).filter(|it| !nodes::is_about_cni(it)) {
        return Ok(Some(format!("the Node is not Ready: {trouble}")));
    }
    if node.role == Role::Worker {
        return Ok(None);
    }
    if !cluster.is_healthy_member(name) {
        return Ok(Some(nodes::with_causes("etcd is not healthy", cluster, name)));
    }
    if let Some(trouble) = &facts.api_trouble {
        return Ok(Some(format!("the API server is not ready: {trouble}")));
    }
    // Without a Node there is no mirror pod to go by.
    let Some((api, kube_node)) = live.api.as_ref().zip(kube_node) else {
        return Ok(cluster.kubernetes.as_ref().err().map(|why| format!("Kubernetes does not answer: {why}")));
    };
    for (component, version) in Marks::read(client, node).await?.pods {
        if let Some(lag) = api.static_pod_lag(&kube_node.name, component, &version).await? {
            return Ok(Some(lag));
        }
    }
    Ok(None)
}

/// Talos accepts some configs that it then cannot use. The old processes run on, and only this log says so.
pub async fn rendering_failures(client: &Client) -> CallResult<Vec<String>> {
    let log = client.log(Log::Service("controller-runtime", Some(RECENT_LINES))).await?;
    let is_failure = |line: &&str| line.contains("controller failed") && RENDERERS.iter().any(|it| line.contains(it));
    Ok(log.lines().filter(is_failure).map(str::to_owned).collect())
}
