//! The JSON document that flows through the pipe.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use ipnet::Ipv4Net;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::labels::Labels;
use crate::{
    Accel, Arch, Boot, Change, Endpoint, Error, KubernetesVersion, Mac, Patch, Result, Role, Size, Step, TalosVersion,
    names,
};

pub const API_VERSION: &str = "milner/v1";
pub const KIND: &str = "Cluster";

/// Fields that this release does not know. They pass through untouched.
pub type Extra = serde_json::Map<String, serde_json::Value>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Document {
    #[serde(rename = "apiVersion")]
    pub api_version: String,
    pub kind: String,
    /// The config file, its local file if there is one, and the patches, manifests, schematic and CA that they name.
    #[serde(default)]
    pub files: Vec<PathBuf>,
    /// Each `--set`, as it was typed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sets: Vec<String>,
    pub cluster: Cluster,
    pub host: Host,
    pub image: Image,
    pub network: Network,
    #[serde(default)]
    pub backup: Backup,
    /// Always the whole cluster, control planes first.
    pub nodes: Vec<Node>,
    /// The nodes, wanted or retired, to act on.
    pub select: Vec<String>,
    /// `--role` or `--node` was given, so a plan removes no node.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub filtered: bool,
    /// Nodes that milner owns and the config no longer names.
    #[serde(default)]
    pub retired: Vec<Retired>,
    /// The changes that are not safe and may be made.
    #[serde(default)]
    pub approved: Vec<Change>,
    /// What a plan would do, or what the stages so far did.
    #[serde(default)]
    pub changes: Vec<Change>,
    /// A plan's steps, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Step>,
    /// What a plan has to say besides its changes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// What the config asks for and no step of a plan can bring about.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unmet: Vec<crate::Finding>,
    /// Only the cluster's name and the URI count; `nodes` is empty.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub teardown: bool,
    #[serde(flatten)]
    pub extra: Extra,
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
    /// Files and folders of Kubernetes objects, which become inline manifests.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub manifests: Vec<PathBuf>,
    /// What the running cluster has. Added by `milner-state`, where it can tell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub live: Option<crate::Settings>,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Host {
    pub uri: String,
    pub data_root: PathBuf,
    pub arch: Arch,
    pub accel: Accel,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub overcommit: bool,
    /// The pool of the ISO and the system disks.
    pub pool: String,
    /// The pool of the persistent volumes.
    pub volume_pool: String,
    #[serde(flatten)]
    pub extra: Extra,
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
    /// Added by `milner-image fetch`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resolved: Option<ResolvedImage>,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Schematic {
    Id(String),
    File(PathBuf),
}

/// A verified ISO or decompressed disk image on this machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResolvedImage {
    #[serde(default)]
    pub boot: Boot,
    pub schematic_id: String,
    pub version: TalosVersion,
    pub arch: Arch,
    pub path: PathBuf,
    pub bytes: u64,
    pub sha256: String,
    /// The checks that the file passed.
    pub checks: Vec<String>,
    #[serde(flatten)]
    pub extra: Extra,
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
    #[serde(flatten)]
    pub extra: Extra,
}

impl Network {
    /// The host's own address on the bridge.
    pub fn gateway(&self) -> Ipv4Addr {
        address_in(self.cidr, 1)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Backup {
    /// Only where the config sets it: see [`Document::backup_dir`].
    pub dir: Option<PathBuf>,
    pub keep: u32,
    /// Public age keys.
    pub recipients: Vec<String>,
    #[serde(flatten)]
    pub extra: Extra,
}

impl Default for Backup {
    fn default() -> Self {
        Self { dir: None, keep: 10, recipients: Vec::new(), extra: Extra::new() }
    }
}

/// Address number `index` of a subnet; beyond its end if the subnet is too small.
pub fn address_in(cidr: Ipv4Net, index: u32) -> Ipv4Addr {
    u32::from(cidr.network()).saturating_add(index).into()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Node {
    pub name: String,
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
    /// Persistent volumes by name; `names::volume_serial` gives each one's serial.
    #[serde(default)]
    pub volumes: BTreeMap<String, Size>,
    /// The cluster's, the role's and the node's, in that order.
    #[serde(default)]
    pub patches: Vec<Patch>,
    /// Added by the tools that talk to libvirt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vm: Option<Vm>,
    #[serde(flatten)]
    pub extra: Extra,
}

impl Node {
    /// Its name in Talos, etcd and Kubernetes. Talos takes what follows a dot for the domain.
    pub fn hostname(&self) -> &str {
        let full = self.full_hostname();
        full.split_once('.').map_or(full, |(host, _)| host)
    }

    /// The hostname for its machine config, with any domain.
    pub fn full_hostname(&self) -> &str {
        self.hostname.as_deref().unwrap_or(&self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Retired {
    pub name: String,
    pub role: Role,
    /// Unknown once only its disk is left.
    pub ip: Option<Ipv4Addr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vm: Option<Vm>,
    #[serde(flatten)]
    pub extra: Extra,
}

/// What libvirt says of a node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Vm {
    /// `null` when libvirt cannot be reached.
    pub state: Option<VmState>,
    /// Whether it has a system disk, and so may hold a config and etcd data.
    pub has_disk: Option<bool>,
    /// The address that it runs at, where that is not the wanted one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<Ipv4Addr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum VmState {
    Absent,
    Stopped,
    Paused,
    Running,
}

crate::display_as_serialized!(VmState);

impl Document {
    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| node.name == name)
    }

    pub fn is_selected(&self, name: &str) -> bool {
        self.select.iter().any(|selected| selected == name)
    }

    /// The selected nodes that the config names.
    pub fn selected(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| self.is_selected(&node.name))
    }

    pub fn selects_all(&self) -> bool {
        self.selected().count() == self.nodes.len()
    }

    pub fn control_planes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.role == Role::ControlPlane)
    }

    pub fn has_workers(&self) -> bool {
        self.nodes.iter().any(|node| node.role == Role::Worker)
    }

    /// The name and role of every wanted and retired node.
    pub fn known(&self) -> impl Iterator<Item = (&str, Role)> {
        let wanted = self.nodes.iter().map(|node| (node.name.as_str(), node.role));
        wanted.chain(self.retired.iter().map(|node| (node.name.as_str(), node.role)))
    }

    /// The full name of a node given with or without the cluster prefix.
    pub fn full_name(&self, name: &str) -> Result<String> {
        let prefixed = format!("{}-{name}", self.cluster.name);
        let known = |name: &&str| self.known().any(|(known, _)| known == *name);
        [name, &prefixed].into_iter().find(known).map(str::to_owned).ok_or_else(|| {
            let all: Vec<_> = self.known().map(|(name, _)| name).collect();
            Error::input(
                "unknown-node",
                format!("cluster {} has no node {name:?}", self.cluster.name),
                format!("its nodes are {}", all.join(", ")),
            )
        })
    }

    /// Applies `--node`, which replaces the selection, and then `--role`, which narrows it.
    pub fn narrow(&mut self, role: Option<Role>, nodes: &[String]) -> Result<()> {
        let given = if nodes.is_empty() { &self.select } else { nodes };
        let given = given.iter().map(|name| self.full_name(name)).collect::<Result<Vec<_>>>()?;
        self.filtered |= role.is_some() || !nodes.is_empty();
        self.select = self
            .known()
            .filter(|(name, its)| given.iter().any(|n| n == name) && role.is_none_or(|role| role == *its))
            .map(|(name, _)| name.to_owned())
            .collect();
        Ok(())
    }

    /// The one node that a verb such as `console` acts on.
    pub fn only_selected(&self) -> Result<&Node> {
        match self.selected().collect::<Vec<_>>()[..] {
            [node] => Ok(node),
            _ => Err(Error::input("usage", "this needs exactly one node", "name it with --node, such as --node cp-1")),
        }
    }

    /// The folder of the ISO and the system disks.
    pub fn images_dir(&self) -> PathBuf {
        match self.cluster.name.as_str() {
            names::DEFAULT_CLUSTER => self.host.data_root.join("images/talos-kvm"),
            name => self.host.data_root.join(format!("images/talos-kvm-{name}")),
        }
    }

    /// The folder of the persistent volumes.
    pub fn volumes_dir(&self) -> PathBuf {
        self.host.data_root.join("volumes").join(&self.cluster.name)
    }

    /// The folder of the backups.
    pub fn backup_dir(&self) -> PathBuf {
        self.backup.dir.clone().unwrap_or_else(|| self.cluster.secrets_dir.join("backups"))
    }

    /// A virsh command for the user to paste. It always carries the URI.
    pub fn virsh(&self, arguments: impl std::fmt::Display) -> String {
        format!("`virsh -c {} {arguments}`", names::shell_word(&self.host.uri))
    }

    /// Records a change that was made, and tells the user.
    pub fn did(&mut self, change: Change) {
        crate::progress::say(&change);
        self.changes.push(change);
    }
}
