//! What the parts of a node share during one boot.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Arc;

use super::sequence::Sequence;
use super::services::{Phase, Service};
use crate::config::Config;
use crate::config::kubernetes::StaticPod;
use crate::disk::Contents;
use crate::report::{Access, Stage, Volume};

#[derive(Clone, Copy, PartialEq)]
pub struct Bootstrap {
    /// Tells a second request from the first.
    pub number: u32,
    pub recover: bool,
    pub skip_hash_check: bool,
}

/// The Node, as the kubelet last saw it.
#[derive(Clone, Copy, PartialEq)]
pub struct Registration {
    pub ready: bool,
    pub cordoned: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Drain {
    #[default]
    Unwanted,
    Wanted,
    Done,
}

#[derive(Clone, Default, PartialEq)]
pub struct State {
    pub stage: Stage,
    /// Why the boot sequence failed.
    pub failure: Option<String>,
    /// What is ending this boot.
    pub sequence: Option<Sequence>,
    pub drain: Drain,
    /// The sequence has come to where pods and services stop.
    pub stopping: bool,
    pub disk: Contents,
    pub ip: Option<Ipv4Addr>,
    pub api: Access,
    pub dhcp_hostname: Option<String>,
    pub vip: Option<Ipv4Addr>,
    /// The active config. It always has a v1alpha1 document.
    pub config: Option<Arc<Config>>,
    /// The last config applied in this boot, which the next one will use. Talos does not fill this
    /// in from the disk.
    pub saved_config: Option<String>,
    /// The last one that the static pods could be rendered from, while the active one is not such.
    pub last_rendered: Option<Arc<Config>>,
    /// How often each static pod's settings have changed in this boot.
    pub pod_changes: BTreeMap<StaticPod, u32>,
    /// /var is mounted and the container runtime is up.
    pub started: bool,
    /// Files outside /var that this boot has replaced.
    pub overlay: BTreeMap<String, String>,
    pub volumes: BTreeMap<String, Volume>,
    pub volume_errors: BTreeMap<String, String>,
    pub services: BTreeMap<String, Service>,
    pub bootstrap: Option<Bootstrap>,
    pub left_etcd: bool,
    pub kubelet_restarts: u32,
    pub apiserver_ready: bool,
    /// As Kubernetes last listed them.
    pub api_servers: Vec<String>,
    pub registration: Option<Registration>,
    /// Of each Node that the kubelet has had in this boot.
    pub node_uids: BTreeSet<String>,
}

impl State {
    pub fn is_stopping(&self) -> bool {
        self.stopping
    }

    pub fn is_healthy(&self, service: &str) -> bool {
        self.services
            .get(service)
            .is_some_and(|service| service.healthy == Some(true))
    }

    pub fn is_running(&self, service: &str) -> bool {
        self.services
            .get(service)
            .is_some_and(|service| service.phase() == Phase::Running)
    }

    pub fn is_control_plane(&self) -> bool {
        self.config
            .as_ref()
            .is_some_and(|config| config.is_control_plane())
    }

    pub fn has_cni(&self) -> bool {
        self.disk.has_cni
            || self
                .config
                .as_ref()
                .is_some_and(|it| it.talos_brings_a_cni())
    }

    pub fn node_is_ready(&self) -> bool {
        self.registration.is_some_and(|node| node.ready)
    }

    pub fn node_is_cordoned(&self) -> bool {
        self.registration.is_some_and(|node| node.cordoned)
    }

    /// The config that the static pods run with.
    pub fn rendered(&self) -> Option<&Arc<Config>> {
        self.config
            .as_ref()
            .filter(|it| it.denied_api_server_flag().is_none())
            .or(self.last_rendered.as_ref())
    }

    /// Makes `config` the active one.
    pub fn activate(&mut self, config: Config) {
        let rendered = self.rendered().cloned();
        let is_denied = config.denied_api_server_flag().is_some();
        for pod in StaticPod::ALL.into_iter().filter(|_| !is_denied) {
            if rendered
                .as_ref()
                .is_some_and(|old| old.settings_of(pod) != config.settings_of(pod))
            {
                *self.pod_changes.entry(pod).or_default() += 1;
            }
        }
        self.last_rendered = rendered.filter(|_| is_denied);
        self.config = Some(Arc::new(config));
    }

    /// The version of the resource that holds a static pod's settings.
    pub fn config_version(&self, pod: StaticPod) -> String {
        (self.pod_changes.get(&pod).unwrap_or(&0) + 1).to_string()
    }
}
