//! The outcome of one look at the cluster: what it said, the connections, and the machine configs.

use std::collections::BTreeMap;

use milner_model::cluster::Cluster;
use milner_model::configs::ConfigState;
use milner_model::images::{Component, ImageRef, Images};
use milner_model::{Node, Result, Scope, Settings};
use milner_redact::Mask;
use milner_talos_config::{ETCD_SUBNETS, MachineConfig, Renderer, diff};

use crate::kubernetes::Api;
use crate::talos::logs::Log;
use crate::talos::{Client, MaintenanceClient};

/// How much of a service's log can explain what it waits for now.
const RECENT_LINES: u32 = 40;

pub struct Live {
    pub cluster: Cluster,
    pub maintenance: BTreeMap<String, MaintenanceClient>,
    /// The first API server that is ready, with wanted control planes before retired ones.
    pub api: Option<Api>,
    pub(crate) seen: BTreeMap<String, Seen>,
}

/// What is kept of a node of ours, beside its facts.
pub(crate) struct Seen {
    pub client: Client,
    pub config: MachineConfig,
    /// The config for the next boot, where that is another.
    pub staged: Option<MachineConfig>,
    pub etcd_running: bool,
}

impl Live {
    pub fn client(&self, node: &str) -> Option<&Client> {
        Some(&self.seen.get(node)?.client)
    }

    /// Adds the PersistentVolumes, which only a plan that wipes a disk needs.
    pub async fn with_volumes(mut self) -> Self {
        let (Some(api), Ok(kubernetes)) = (&self.api, &mut self.cluster.kubernetes) else {
            return self;
        };
        kubernetes.volumes = api.persistent_volumes().await.ok();
        for volume in kubernetes.volumes.iter_mut().flatten() {
            for name in &mut volume.nodes {
                let mut nodes = kubernetes.nodes.iter();
                if let Some((ours, _)) = nodes.find(|(_, node)| node.name == *name) {
                    name.clone_from(ours);
                }
            }
        }
        self
    }

    /// The config that a node has in use.
    pub fn config(&self, node: &str) -> Option<&MachineConfig> {
        Some(&self.seen.get(node)?.config)
    }

    /// The configs in use of the control planes that may hold a cluster.
    pub fn member_configs(&self, scope: Scope) -> Vec<&MachineConfig> {
        let mut configs = Vec::new();
        for name in scope.control_planes() {
            if scope.has_data(&self.cluster, name) != Some(false) {
                configs.extend(self.config(name));
            }
        }
        configs
    }

    /// `None` unless the node has shown its config.
    pub fn compare(&self, node: &Node, wanted: &MachineConfig) -> Option<ConfigState> {
        let seen = self.seen.get(&node.name)?;
        let version = &self.cluster.facts(&node.name)?.version;
        let stale_staged = match &seen.staged {
            Some(staged) => !diff(staged, wanted, version).is_empty(),
            None => false,
        };
        let mut differences = diff(&seen.config, wanted, version);
        // etcd reads its subnets at boot, and a first pin to the address that it has can wait for one.
        let mut members = self.cluster.members().into_iter().flatten();
        if members.any(|member| member.ip == Some(node.ip)) && wanted.pins_etcd_to(node.ip) {
            for difference in &mut differences {
                difference.reboot &= difference.path != ETCD_SUBNETS || difference.from.is_some();
            }
        }
        Some(ConfigState {
            differences,
            stale_staged,
            refusal: None,
        })
    }

    /// Renders the nodes that have shown a config, with the Kubernetes that the config asks for.
    pub fn wanted_images(
        &self,
        scope: Scope,
        renderer: &Renderer,
        settings: &Settings,
    ) -> Result<BTreeMap<String, Images>> {
        let mut settings = settings.clone();
        if let Some(wanted) = &scope.spec.cluster.kubernetes_version {
            settings.kubernetes_version = wanted.clone();
        }
        let mut images = BTreeMap::new();
        for node in &scope.spec.nodes {
            if !self.seen.contains_key(&node.name) {
                continue;
            }
            match renderer.render(node, &settings) {
                Ok(config) => {
                    images.insert(node.name.clone(), config.images());
                }
                Err(error) if scope.is_selected(&node.name) => return Err(error),
                Err(_) => {}
            }
        }
        Ok(images)
    }

    /// The config to apply to a node: `wanted`, with Kubernetes' components at the versions that they have there.
    pub fn at_its_versions(
        &self,
        scope: Scope,
        node: &Node,
        settings: &Settings,
        wanted: &MachineConfig,
    ) -> MachineConfig {
        let mut config = wanted.clone();
        if let Some(seen) = self.seen.get(&node.name) {
            let mut versions = Vec::from_iter(&scope.spec.cluster.kubernetes_version);
            versions.push(&settings.kubernetes_version);
            config.keep_versions(&seen.config, &versions);
            config.keep_spelling(&seen.config);
        }
        config
    }

    /// A node's own config, with one image replaced.
    pub fn with_image(
        &self,
        node: &str,
        component: Component,
        image: &ImageRef,
    ) -> Option<MachineConfig> {
        let mut config = self.seen.get(node)?.config.clone();
        config.set_image(component, image);
        Some(config)
    }

    /// Hides the secrets of the node's config in its logs.
    pub fn secret_values(&self, node: &str) -> Mask {
        let secrets = self.seen.get(node).map(|seen| seen.config.named_secrets());
        Mask::new(secrets.unwrap_or_default())
    }

    /// The kernel's log, then the last lines of the kubelet's and etcd's, each after its name. What cannot be read
    /// is left out.
    pub async fn recent_logs(&self, node: &str) -> String {
        let Some(client) = self.client(node) else {
            return String::new();
        };
        let service = async |id: &str| -> String {
            let log = client
                .log(Log::Service(id, Some(RECENT_LINES)))
                .await
                .unwrap_or_default();
            log.lines().map(|line| format!("{id}: {line}\n")).collect()
        };
        let (kernel, kubelet, etcd) =
            tokio::join!(client.log(Log::Kernel), service("kubelet"), service("etcd"));
        self.secret_values(node)
            .hide(&[kernel.unwrap_or_default(), kubelet, etcd].concat())
    }
}
