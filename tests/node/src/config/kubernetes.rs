//! What a config means for Kubernetes: the images, and what runs beside the control plane.

use serde_json::{Value, json};

use super::{Component, Config, sections};
use crate::release::Release;

sections! {
    struct Network {
        cni: Cni,
        pod_subnets: Vec<String>,
    }
    struct Cni {
        name: String,
    }
    struct Addon {
        disabled: bool,
        image: String,
    }
    struct InlineManifest {
        name: String,
        contents: String,
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum StaticPod {
    ApiServer,
    ControllerManager,
    Scheduler,
}

impl StaticPod {
    pub const ALL: [Self; 3] = [Self::ApiServer, Self::ControllerManager, Self::Scheduler];

    pub fn name(self) -> &'static str {
        match self {
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
        }
    }
}

/// An image that the config does not pin is the running release's own, and so moves with Talos.
fn pinned_or(image: &str, repository: &str, release: &Release) -> String {
    if image.is_empty() {
        format!("{repository}:{}", release.kubernetes())
    } else {
        image.to_owned()
    }
}

impl Network {
    pub fn pod_subnet(&self) -> &str {
        self.pod_subnets.first().map_or("10.244.0.0/16", |it| it)
    }
}

impl Config {
    /// Each admission plugin's name and configuration, from v1alpha1 or from documents of their own.
    pub fn admission_plugins(&self) -> Vec<Value> {
        let documents = self.all::<Value>("KubeAdmissionControlConfig");
        let plugins = self.cluster.api_server.admission_control.iter();
        plugins
            .chain(&documents)
            .map(|it| json!({"name": it["name"], "configuration": it["configuration"]}))
            .collect()
    }

    pub fn settings_of(&self, pod: StaticPod) -> &Component {
        match pod {
            StaticPod::ApiServer => &self.cluster.api_server,
            StaticPod::ControllerManager => &self.cluster.controller_manager,
            StaticPod::Scheduler => &self.cluster.scheduler,
        }
    }

    pub fn image_of(&self, pod: StaticPod, release: &Release) -> String {
        pinned_or(
            &self.settings_of(pod).image,
            &format!("registry.k8s.io/{}", pod.name()),
            release,
        )
    }

    pub fn kubelet_image(&self, release: &Release) -> String {
        pinned_or(
            &self.machine.kubelet.image,
            "ghcr.io/siderolabs/kubelet",
            release,
        )
    }

    pub fn proxy_image(&self, release: &Release) -> String {
        pinned_or(
            &self.cluster.proxy.image,
            "registry.k8s.io/kube-proxy",
            release,
        )
    }

    pub fn core_dns_image(&self, release: &Release) -> String {
        match self.cluster.core_dns.image.as_str() {
            "" => format!("registry.k8s.io/coredns/coredns:{}", release.core_dns()),
            pinned => pinned.to_owned(),
        }
    }

    /// Talos accepts such a flag, and then fails to render the pod.
    pub fn denied_api_server_flag(&self) -> Option<&'static str> {
        let is_set = |flag: &&str| {
            self.cluster
                .api_server
                .extra_args
                .0
                .iter()
                .any(|(name, _)| name == flag)
        };
        [
            "etcd-servers",
            "client-ca-file",
            "tls-cert-file",
            "tls-private-key-file",
        ]
        .into_iter()
        .find(is_set)
    }

    /// Flannel, or one from a URL.
    pub fn talos_brings_a_cni(&self) -> bool {
        self.cluster.network.cni.name != "none"
    }
}
