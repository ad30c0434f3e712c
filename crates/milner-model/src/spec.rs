//! What is wanted: the config, with every default filled in.

mod apps;
mod host;
mod publish;
mod system;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::path::PathBuf;

pub use apps::{Chart, ChartSource, Storage};
use host::default_host;
pub use host::{DEFAULT_HOST, Host};
use ipnet::Ipv4Net;
pub use publish::{Destination, KUBERNETES, NodePort, Published, ServicePort, TALOS};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use system::{Checksum, CloudImage, CloudInit, ImageSource, System};

use crate::backup::Keep;
use crate::labels::Labels;
use crate::{
    Arch, Boot, Endpoint, KubernetesVersion, Mac, Patch, Role, Size, Taint, TalosVersion, names,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Spec {
    /// The config file, its local file if there is one, and the patches, manifests, values, schematic and CA that they name.
    #[serde(default)]
    pub files: Vec<PathBuf>,
    /// Each `--set`, as it was typed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sets: Vec<String>,
    pub cluster: Cluster,
    /// That of every node which names no other.
    pub host: Host,
    #[serde(rename = "hosts", default, skip_serializing_if = "Vec::is_empty")]
    pub other_hosts: Vec<Host>,
    pub image: Image,
    pub network: Network,
    #[serde(default)]
    pub backup: Backup,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub storage: Option<Storage>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub charts: Vec<Chart>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub publish: Vec<Published>,
    /// Those of Talos: always the whole cluster, control planes first.
    pub nodes: Vec<Node>,
    /// The nodes of `[vms]`, by group and number. All that is about hosts counts them, and nothing about Talos.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub vms: Vec<Node>,
    /// The cluster is to go. Only its name and the URI count, and `nodes` is empty.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub teardown: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cluster {
    pub name: String,
    pub talos_version: TalosVersion,
    /// The config does not set `talos_version`, so a running cluster keeps the one it has.
    #[serde(default)]
    pub talos_version_is_default: bool,
    /// Only where the config sets it.
    pub kubernetes_version: Option<KubernetesVersion>,
    /// Only where the config sets it.
    pub endpoint: Option<Endpoint>,
    pub secrets_dir: PathBuf,
    pub drain_seconds: u64,
    /// Files and folders of Kubernetes objects.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub manifests: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Image {
    #[serde(default)]
    pub boot: Boot,
    /// Without a final slash.
    pub factory: String,
    /// PEM certificates that the Factory's may be signed by, besides the system's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca: Option<PathBuf>,
    #[serde(default)]
    pub extensions: Vec<String>,
    #[serde(default)]
    pub kernel_args: Vec<String>,
    /// Used instead of `extensions` and `kernel_args`.
    pub schematic: Option<Schematic>,
    /// The pinned hash of the ISO or the decompressed disk image, in lower-case hex.
    pub sha256: Option<String>,
    /// A local ISO, used instead of a download.
    pub iso: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Schematic {
    Id(String),
    File(PathBuf),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Network {
    pub name: String,
    pub bridge: String,
    #[schemars(with = "String")]
    pub cidr: Ipv4Net,
    pub vip: Option<Ipv4Addr>,
    /// The config does not set `vip`, so a running cluster keeps the one it has.
    #[serde(default)]
    pub vip_is_default: bool,
    /// The link between the hosts may run over a path that is not encrypted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub trusted_lan: bool,
    /// Under which the nodes resolve each other's names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
    /// No address is reserved, and so none is leased.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub no_dhcp: bool,
}

impl Network {
    /// The first host's own address on the bridge.
    pub fn gateway(&self) -> Ipv4Addr {
        address_in(self.cidr, 1)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Backup {
    /// Only where the config sets it: see [`Spec::backup_dir`].
    pub dir: Option<PathBuf>,
    /// As restic takes it. Without one, the volumes go into the folder of the archives.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repository: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password_file: Option<PathBuf>,
    pub keep: Keep,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_age_seconds: Option<u64>,
    /// Public age keys.
    pub recipients: Vec<String>,
}

impl Default for Backup {
    fn default() -> Self {
        Self {
            dir: None,
            repository: None,
            password_file: None,
            keep: Keep::Last(10),
            max_age_seconds: None,
            recipients: Vec::new(),
        }
    }
}

/// Address number `index` of a subnet; beyond its end if the subnet is too small.
pub fn address_in(cidr: Ipv4Net, index: u32) -> Ipv4Addr {
    u32::from(cidr.network()).saturating_add(index).into()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Node {
    pub name: String,
    /// The name of the host that it runs on.
    #[serde(default = "default_host")]
    pub host: String,
    #[serde(default)]
    pub system: System,
    pub role: Role,
    pub ip: Ipv4Addr,
    pub mac: Mac,
    /// Only where the config sets it: see [`Node::hostname`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hostname: Option<String>,
    pub memory: Size,
    pub vcpus: u32,
    pub disk: Size,
    #[serde(default)]
    pub labels: Labels,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
    /// Persistent volumes by name. See [`Node::serial_of`].
    #[serde(default)]
    pub volumes: BTreeMap<String, Size>,
    /// Those of them that stay blank disks.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub raw_volumes: BTreeSet<String>,
    /// The cluster's, the role's and the node's, in that order.
    #[serde(default)]
    pub patches: Vec<Patch>,
}

impl Node {
    /// `None` for a node of Talos.
    pub fn cloud_init(&self) -> Option<&CloudInit> {
        match &self.system {
            System::Talos => None,
            System::CloudInit(it) => Some(it),
        }
    }

    /// The volumes that its system formats and mounts.
    pub fn mounted_volumes(&self) -> impl Iterator<Item = &String> + Clone {
        self.volumes
            .keys()
            .filter(|name| !self.raw_volumes.contains(*name))
    }

    /// The guest finds the volume at `/dev/disk/by-id/virtio-<serial>`.
    pub fn serial_of(&self, volume: &str) -> String {
        if self.raw_volumes.contains(volume) {
            names::raw_serial(volume)
        } else {
            names::volume_serial(volume)
        }
    }

    /// Its name in Talos, etcd and Kubernetes. Talos takes what follows a dot for the domain.
    pub fn hostname(&self) -> &str {
        let full = self.full_hostname();
        full.split_once('.').map_or(full, |(host, _)| host)
    }

    /// The names of the files of its system disk, its volumes and its seed.
    pub fn disk_files(&self) -> impl Iterator<Item = String> {
        let seed = self.cloud_init().map(|_| names::seed(&self.name));
        std::iter::once(names::system_disk(&self.name))
            .chain(self.volume_files())
            .chain(seed)
    }

    pub fn volume_files(&self) -> impl Iterator<Item = String> {
        let volumes = self.volumes.keys();
        volumes.map(|volume| names::volume_file(&self.name, volume))
    }

    /// The hostname for its machine config, with any domain.
    pub fn full_hostname(&self) -> &str {
        self.hostname.as_deref().unwrap_or(&self.name)
    }
}

impl Spec {
    pub fn nodes_and_vms(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().chain(&self.vms)
    }

    pub fn has_talos(&self) -> bool {
        !self.nodes.is_empty()
    }

    /// Of either system.
    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes_and_vms().find(|node| node.name == name)
    }

    /// The default one first.
    pub fn hosts(&self) -> impl Iterator<Item = &Host> {
        std::iter::once(&self.host).chain(&self.other_hosts)
    }

    pub fn hosts_mut(&mut self) -> impl Iterator<Item = &mut Host> {
        std::iter::once(&mut self.host).chain(&mut self.other_hosts)
    }

    pub fn host_named(&self, name: &str) -> Option<&Host> {
        self.hosts().find(|host| host.name == name)
    }

    /// Where the config wants a node.
    pub fn host_of(&self, node: &Node) -> &Host {
        self.host_named(&node.host).unwrap_or(&self.host)
    }

    pub fn has_several_hosts(&self) -> bool {
        !self.other_hosts.is_empty()
    }

    /// Otherwise this machine has no route to the nodes.
    pub fn has_this_machine_as_host(&self) -> bool {
        self.hosts().any(|host| host.remote().is_none())
    }

    /// Those that need an image of Talos, each once and the default host's first.
    pub fn architectures(&self) -> Vec<Arch> {
        let mut all = Vec::new();
        for host in self
            .hosts()
            .filter(|host| !host.is_retired && self.has_talos())
        {
            if !all.contains(&host.arch) {
                all.push(host.arch);
            }
        }
        all
    }

    /// The node that the config gives a volume to, by the name of the volume's file.
    pub fn node_with_volume(&self, file: &str) -> Option<&Node> {
        let mut nodes = self.nodes_and_vms();
        nodes.find(|node| node.volume_files().any(|own| own == file))
    }

    pub fn control_planes(&self) -> impl Iterator<Item = &Node> {
        self.nodes
            .iter()
            .filter(|node| node.role == Role::ControlPlane)
    }

    /// Each as `<node>-<volume>`.
    pub fn volume_names(&self) -> Vec<String> {
        let mut all = Vec::new();
        for node in self.nodes_and_vms() {
            all.extend(
                node.volumes
                    .keys()
                    .map(|volume| format!("{}-{volume}", node.name)),
            );
        }
        all
    }

    /// Whether the config puts anything into Kubernetes.
    pub fn has_apps(&self) -> bool {
        self.may_supply_cni() || self.storage.is_some()
    }

    /// Whether it has manifests or charts, of which one may be a network plugin.
    pub fn may_supply_cni(&self) -> bool {
        !self.cluster.manifests.is_empty() || !self.charts.is_empty()
    }

    /// The host's address on which the APIs are published.
    pub fn api_address(&self) -> Option<Ipv4Addr> {
        let api = self.publish.iter().find(|port| port.is_api())?;
        Some(*api.listen.ip())
    }

    pub fn publishes_a_service(&self) -> bool {
        let is_service = |port: &Published| matches!(port.to, Destination::Service(_));
        self.publish.iter().any(is_service)
    }

    pub fn has_workers(&self) -> bool {
        self.nodes.iter().any(|node| node.role == Role::Worker)
    }

    /// The folder of the backups.
    pub fn backup_dir(&self) -> PathBuf {
        self.backup
            .dir
            .clone()
            .unwrap_or_else(|| self.cluster.secrets_dir.join("backups"))
    }
}
