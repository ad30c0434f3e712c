//! What shows that a node's kubelet and control plane have restarted, and run with its config.

use std::time::SystemTime;

use milner_model::configs::ConfigState;
use milner_model::images::Component;
use milner_model::{Layer, Node, Obstacle, Restarts, Role, readiness};
use milner_talos_api::kubernetes::PodVersion;
use milner_talos_api::talos::logs::Log;
use milner_talos_api::talos::{Client, Service};
use milner_talos_api::{CallResult, Live};

const STATIC_PODS: [Component; 3] = [
    Component::ApiServer,
    Component::ControllerManager,
    Component::Scheduler,
];
/// The controllers that make the kubelet's and the static pods' settings from the config.
const RENDERERS: [&str; 4] = [
    "k8s.KubeletConfigController",
    "k8s.KubeletSpecController",
    "k8s.ControlPlaneStaticPodController",
    "k8s.RenderConfigsStaticPodController",
];
const RECENT_LINES: u32 = 2000;

/// What a change restarts on one node.
#[derive(Clone, Copy)]
pub struct Effect {
    pub kubelet: bool,
    control_plane: bool,
}

impl Effect {
    /// `None` if nothing restarts, or nothing before a reboot.
    pub fn of(node: &Node, state: &ConfigState) -> Option<Self> {
        let kubelet = state.restarts(Restarts::Kubelet);
        let control_plane =
            node.role == Role::ControlPlane && state.restarts(Restarts::ControlPlane);
        ((kubelet || control_plane) && !state.needs_reboot()).then_some(Self {
            kubelet,
            control_plane,
        })
    }
}

/// What changes when Talos restarts a node's kubelet or its control plane.
pub struct Processes {
    /// When the kubelet's service last changed its state.
    kubelet: Option<SystemTime>,
    pods: Vec<(Component, PodVersion)>,
}

impl Processes {
    pub async fn read(client: &Client, node: &Node) -> CallResult<Self> {
        let kubelet = kubelet(client).await?.and_then(|service| service.changed);
        let mut pods = Vec::new();
        if node.role == Role::ControlPlane {
            for component in STATIC_PODS {
                if let Some(version) = client.static_pod(component).await? {
                    pods.push((component, version));
                }
            }
        }
        Ok(Self { kubelet, pods })
    }

    /// Whether the node shows that all of `effect` has begun since these were read.
    pub async fn have_restarted(&self, live: &Live, node: &Node, effect: Effect) -> bool {
        let Some(client) = live.client(&node.name) else {
            return false;
        };
        let Ok(now) = Self::read(client, node).await else {
            return false;
        };
        (!effect.kubelet || now.kubelet != self.kubelet)
            && (!effect.control_plane || now.pods != self.pods)
    }
}

async fn kubelet(client: &Client) -> CallResult<Option<Service>> {
    let services = client.services().await?;
    Ok(services.into_iter().find(|service| service.id == "kubelet"))
}

/// Why a node's kubelet and control plane do not run with the config that it has.
pub async fn trouble(live: &Live, node: &Node) -> CallResult<Option<Obstacle>> {
    let name = &node.name;
    let cluster = &live.cluster;
    let Some((facts, client)) = cluster.facts(name).zip(live.client(name)) else {
        return Ok(Some(readiness::silence(cluster, name)));
    };
    let kubelet = kubelet(client).await?;
    if !facts.kubelet_running || kubelet.is_none_or(|kubelet| kubelet.healthy != Some(true)) {
        return Ok(Some(
            Layer::Other("its kubelet is not running".into()).on(cluster, name),
        ));
    }
    let kube_node = cluster.kube_node(name);
    if let Some(kube_node) = kube_node
        && let Some(trouble) = &kube_node.trouble
        && !readiness::is_about_cni(trouble)
    {
        return Ok(Some(Layer::Node.because(trouble)));
    }
    if node.role == Role::Worker {
        return Ok(None);
    }
    if !cluster.is_healthy_member(name) {
        return Ok(Some(Layer::Etcd.on(cluster, name)));
    }
    if let Some(trouble) = &facts.api_trouble {
        return Ok(Some(Layer::ApiServer.because(trouble)));
    }
    // Without a Node there is no mirror pod to go by.
    let Some((api, kube_node)) = live.api.as_ref().zip(kube_node) else {
        let reason = cluster.kubernetes.as_ref().err();
        return Ok(reason.map(|reason| Layer::Kubernetes.because(reason)));
    };
    for (component, version) in Processes::read(client, node).await?.pods {
        if let Some(lag) = api
            .static_pod_lag(&kube_node.name, component, &version)
            .await?
        {
            return Ok(Some(Obstacle::other(lag)));
        }
    }
    Ok(None)
}

/// Talos accepts some configs that it then cannot use. The old processes run on, and only this log says so.
pub async fn rendering_failures(client: &Client) -> CallResult<Vec<String>> {
    let log = client
        .log(Log::Service("controller-runtime", Some(RECENT_LINES)))
        .await?;
    let is_failure = |line: &&str| {
        line.contains("controller failed") && RENDERERS.iter().any(|name| line.contains(name))
    };
    Ok(log.lines().filter(is_failure).map(str::to_owned).collect())
}
