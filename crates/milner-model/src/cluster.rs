//! What the nodes, etcd and Kubernetes say of themselves.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::Ipv4Addr;

use crate::images::{ImageRef, Images};
use crate::labels::Labels;
use crate::readiness::is_about_cni;
use crate::{Node, Settings, Taint, TalosVersion};

#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    pub has_secrets: bool,
    /// The wanted and retired nodes that were looked at.
    pub nodes: BTreeMap<String, Talos>,
    /// Or why no API server answers.
    pub kubernetes: Result<Kubernetes, String>,
    /// From the first node that has a config, control planes first.
    pub settings: Option<Settings>,
}

#[derive(Clone, Debug, PartialEq)]
#[expect(
    clippy::large_enum_variant,
    reason = "nearly every node is ours, so a box would save nothing"
)]
pub enum Talos {
    /// Why it does not answer, or was not asked.
    Silent(String),
    /// It has no config. Before 1.13 it does not tell its version.
    Maintenance(Option<TalosVersion>),
    /// It has a config, but not from our secrets.
    Foreign,
    Ours(Facts),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts {
    pub version: TalosVersion,
    /// `None` unless it runs an Image Factory's build.
    pub schematic: Option<String>,
    /// Those in its machine config.
    pub images: Images,
    /// The name that it goes by now; `None` if there is no telling yet.
    pub hostname: Option<String>,
    /// Its config turns the default network plugin off.
    pub lacks_cni: bool,
    /// Its config has inline or extra manifests, and only they can bring a network plugin.
    pub has_manifests: bool,
    pub stage: Stage,
    pub boot_id: Option<String>,
    /// The services that are not running, and what each last said.
    pub waiting: BTreeMap<String, String>,
    /// What else keeps Talos from calling itself ready.
    pub unmet: Vec<Condition>,
    /// The persistent volumes that its config has and that are not mounted, each with Talos's error if it has one.
    pub unmounted: BTreeMap<String, Option<String>>,
    /// The labels in its machine config.
    pub labels: Labels,
    pub kubelet_running: bool,
    /// Whether some cluster has given its kubelet a certificate; `None` if there is no telling yet.
    pub has_joined: Option<bool>,
    /// Only on a control plane.
    pub etcd: Option<Etcd>,
    /// Why its API server is not ready, if it has one.
    pub api_trouble: Option<String>,
}

/// Where Talos is in its life, by its own account.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Stage {
    #[default]
    Unknown,
    Booting,
    Installing,
    Maintenance,
    /// The boot has ended.
    Running,
    Rebooting,
    #[strum(to_string = "shutting down")]
    ShuttingDown,
    Resetting,
    Upgrading,
}

impl Stage {
    /// Whether it runs from its disk, and is not on its way down.
    pub fn is_up(self) -> bool {
        matches!(self, Self::Booting | Self::Running)
    }

    pub fn is_installing(self) -> bool {
        matches!(self, Self::Installing | Self::Upgrading)
    }
}

/// One of Talos's own conditions for calling itself ready.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub name: String,
    pub reason: String,
}

impl Condition {
    pub fn is_about_static_pods(&self) -> bool {
        self.name == "staticPods"
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.reason)
    }
}

impl Facts {
    /// Whether one of Kubernetes' own static pods is not ready. Those of `machine.pods` are the user's to judge.
    pub fn lacks_a_component(&self) -> bool {
        let Some(pods) = self
            .unmet
            .iter()
            .find(|condition| condition.is_about_static_pods())
        else {
            return false;
        };
        ["apiserver", "controller-manager", "scheduler"]
            .iter()
            .any(|name| pods.reason.contains(&format!("kube-system/kube-{name}-")))
    }

    /// All that Talos says it is waiting for.
    pub fn causes(&self) -> String {
        let services = self
            .waiting
            .iter()
            .map(|(service, message)| format!("{service}: {message}"));
        let conditions = self.unmet.iter().map(Condition::to_string);
        services.chain(conditions).collect::<Vec<_>>().join("; ")
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Etcd {
    /// `None` if there is no telling yet.
    pub has_data: Option<bool>,
    /// The service has ended, and only a reboot starts it again.
    pub ended: bool,
    /// The members as this one sees them. Known only while it is a voter with a leader.
    pub members: Option<Vec<Member>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub id: u64,
    /// Its node's name in the config, or else etcd's own. Empty until the member has started once.
    pub name: String,
    pub ip: Option<Ipv4Addr>,
    pub learner: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kubernetes {
    /// By the node's name in the config. One that is no node of ours goes by its own.
    pub nodes: BTreeMap<String, KubeNode>,
    /// `None` unless they were asked for, and given.
    pub volumes: Option<Vec<PersistentVolume>>,
    /// `None` unless they were asked for, and given.
    pub deprecated_apis: Option<BTreeSet<DeprecatedApi>>,
}

/// An API that a client has asked for, and that a later Kubernetes no longer serves.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeprecatedApi {
    /// Such as `batch/v1beta1 cronjobs`.
    pub name: String,
    /// The N of Kubernetes 1.N.
    pub removed_in: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct KubeNode {
    /// Its name in Kubernetes, which every call to Kubernetes must use.
    pub name: String,
    /// Why it is not Ready.
    pub trouble: Option<String>,
    /// It is neither cordoned nor tainted.
    pub takes_pods: bool,
    pub cordoned_by_us: bool,
    /// Talos cordons its Node when it shuts down, and lifts that a moment after the boot.
    pub cordoned_by_talos: bool,
    /// The installer that an upgrade has run since the node booted.
    pub installed: Option<ImageRef>,
    /// It carries the mark of an upgrade of Kubernetes that has begun and not ended.
    pub upgrading: bool,
    pub boot_id: Option<String>,
    pub version: Option<String>,
    pub labels: Labels,
    /// The keys that milner set through the API.
    pub our_labels: BTreeSet<String>,
    pub taints: Vec<Taint>,
    /// The IDs of those that milner set.
    pub our_taints: BTreeSet<String>,
}

/// A PersistentVolume whose data may be on a node's own disks.
#[derive(Clone, Debug, PartialEq)]
pub struct PersistentVolume {
    pub name: String,
    /// `namespace/name`.
    pub claim: Option<String>,
    pub storage: Storage,
    /// Empty if it may be on any node.
    pub nodes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Storage {
    /// Of a `local` or `hostPath` volume.
    Folder(String),
    /// Of a CSI volume.
    Driver(String),
}

impl Member {
    pub fn is(&self, name: &str, ip: Option<Ipv4Addr>) -> bool {
        self.name == name || (self.name.is_empty() && self.ip.is_some() && self.ip == ip)
    }
}

impl Cluster {
    pub fn facts(&self, node: &str) -> Option<&Facts> {
        match self.nodes.get(node)? {
            Talos::Ours(facts) => Some(facts),
            _ => None,
        }
    }

    /// Whether it says that it has no config.
    pub fn is_in_maintenance(&self, node: &str) -> bool {
        matches!(self.nodes.get(node), Some(Talos::Maintenance(_)))
    }

    pub fn is_upgrading_kubernetes(&self) -> bool {
        self.kubernetes
            .iter()
            .flat_map(|kubernetes| kubernetes.nodes.values())
            .any(|node| node.upgrading)
    }

    pub fn etcd(&self, node: &str) -> Option<&Etcd> {
        self.facts(node)?.etcd.as_ref()
    }

    pub fn is_healthy_member(&self, node: &str) -> bool {
        self.etcd(node).is_some_and(|etcd| etcd.members.is_some())
    }

    /// Whether it has joined etcd and does not vote yet. Talos promotes it only in the boot in which it joined.
    pub fn is_learner(&self, node: &Node) -> bool {
        let mut members = self.members().into_iter().flatten();
        members.any(|member| member.learner && member.is(&node.name, Some(node.ip)))
    }

    /// Its etcd, where the cluster has quorum and does not list it.
    fn etcd_of_non_member(&self, node: &Node) -> Option<&Etcd> {
        let mut members = self.members()?.iter();
        if self.is_healthy_member(&node.name)
            || members.any(|member| member.is(&node.name, Some(node.ip)))
        {
            return None;
        }
        self.etcd(&node.name)
    }

    /// It left etcd, and joins again when it boots.
    pub fn has_left_etcd(&self, node: &Node) -> bool {
        self.etcd_of_non_member(node)
            .is_some_and(|etcd| etcd.ended && etcd.has_data == Some(false))
    }

    /// It was removed from etcd while it was away, and its old data keeps it out.
    pub fn is_evicted(&self, node: &Node) -> bool {
        self.etcd_of_non_member(node)
            .is_some_and(|etcd| etcd.has_data == Some(true))
    }

    /// Each healthy member's name and its list of members.
    pub fn member_lists(&self) -> impl Iterator<Item = (&str, &[Member])> {
        self.nodes
            .keys()
            .filter_map(|name| Some((name.as_str(), self.etcd(name)?.members.as_deref()?)))
    }

    /// Known only while etcd has quorum.
    pub fn members(&self) -> Option<&[Member]> {
        self.member_lists().next().map(|(_, members)| members)
    }

    pub fn kube_node(&self, node: &str) -> Option<&KubeNode> {
        self.kubernetes.as_ref().ok()?.nodes.get(node)
    }

    /// Those that are not Ready for want of a network plugin, and nothing else.
    pub fn nodes_without_cni(&self) -> impl Iterator<Item = &str> {
        let nodes = self.kubernetes.iter().flat_map(|it| &it.nodes);
        nodes
            .filter(|(_, node)| node.trouble.as_deref().is_some_and(is_about_cni))
            .map(|(name, _)| name.as_str())
    }

    /// What Kubernetes calls a node.
    pub fn kube_name<'a>(&'a self, node: &'a str) -> &'a str {
        self.kube_node(node).map_or(node, |node| &node.name)
    }

    /// Whether it runs pods now. Kubernetes calls a dead node Ready for most of a minute.
    pub fn is_alive(&self, node: &str) -> bool {
        self.facts(node).is_some()
            && self
                .kube_node(node)
                .is_some_and(|node| node.trouble.is_none())
    }

    pub fn takes_pods(&self, node: &str) -> bool {
        self.is_alive(node) && self.kube_node(node).is_some_and(|node| node.takes_pods)
    }

    /// Whether a drain of this node would move its pods rather than only stop them.
    pub fn has_room_besides(&self, node: &str) -> bool {
        self.nodes
            .keys()
            .any(|other| other != node && self.takes_pods(other))
    }
}
