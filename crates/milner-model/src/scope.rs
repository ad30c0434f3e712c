//! What a piece of work is about: the spec, what was seen, one host and the selected nodes.

mod machines;

use std::path::PathBuf;

use crate::cluster::{Cluster, Talos};
use crate::host::HostStatus;
use crate::record::Class;
use crate::spec::Host;
use crate::{Node, Role, Spec, Status, names};

/// A view that libraries are given. It cannot change anything, and holds no consent.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub spec: &'a Spec,
    pub status: &'a Status,
    /// The one that the work is on; for work on the whole cluster, the default one.
    pub host: &'a Host,
    /// The nodes, wanted or retired, to act on.
    pub select: &'a [String],
    /// `--role` or `--node` was given.
    pub filtered: bool,
    /// The run is a restore, which takes workers back to an older Talos.
    pub is_restore: bool,
}

impl<'a> Scope<'a> {
    pub fn is_selected(self, name: &str) -> bool {
        self.select.iter().any(|selected| selected == name)
    }

    /// The selected nodes of Talos that the config names.
    pub fn selected(self) -> impl Iterator<Item = &'a Node> {
        self.spec
            .nodes
            .iter()
            .filter(move |node| self.is_selected(&node.name))
    }

    pub fn selected_vms(self) -> impl Iterator<Item = &'a Node> {
        self.spec
            .vms
            .iter()
            .filter(move |vm| self.is_selected(&vm.name))
    }

    pub fn selected_nodes_and_vms(self) -> impl Iterator<Item = &'a Node> {
        self.selected().chain(self.selected_vms())
    }

    /// Whether a wanted or retired node is one of `[vms]`.
    pub fn is_a_vm(self, name: &str) -> bool {
        self.known_with_vms().any(|known| known == (name, Role::Vm))
    }

    /// The same view of another host.
    pub fn on(self, host: &'a Host) -> Self {
        Self { host, ..self }
    }

    /// The view of each host that has answered, with what was seen there.
    pub fn each_host(self) -> impl Iterator<Item = (Self, &'a HostStatus)> {
        let hosts = self.spec.hosts();
        hosts.filter_map(move |host| Some((self.on(host), self.status.host(&host.name)?)))
    }

    /// The nodes and VMs that the config wants on this host.
    pub fn nodes_here(self) -> impl Iterator<Item = &'a Node> {
        let nodes = self.spec.nodes_and_vms();
        nodes.filter(move |node| node.host == self.host.name)
    }

    pub fn selected_here(self) -> impl Iterator<Item = &'a Node> {
        self.nodes_here()
            .filter(move |node| self.is_selected(&node.name))
    }

    /// The host that a node is on now. One that is nowhere counts as being where the config wants it.
    pub fn home_of(self, node: &str) -> &'a Host {
        let seen = self
            .status
            .machines
            .get(node)
            .and_then(|it| it.host.as_ref());
        let name = seen.or(self.spec.node(node).map(|node| &node.host));
        name.and_then(|name| self.spec.host_named(name))
            .unwrap_or(&self.spec.host)
    }

    /// What was seen of that host.
    pub fn seen_home_of(self, node: &str) -> Option<&'a HostStatus> {
        self.status.host(&self.home_of(node).name)
    }

    /// A note, with the name of this host where there are several.
    pub fn about_host(self, note: String) -> String {
        if !self.spec.has_several_hosts() {
            return note;
        }
        format!("on the host {}, {note}", self.host.name)
    }

    /// Nothing is wanted on this host, so only what it holds counts.
    pub fn is_given_up(self) -> bool {
        self.spec.teardown || self.host.is_retired
    }

    pub fn selects_all(self) -> bool {
        self.spec
            .nodes_and_vms()
            .all(|node| self.is_selected(&node.name))
    }

    /// Whether the work is on the whole cluster. A filter never reads as a removal.
    pub fn is_whole(self) -> bool {
        !self.filtered && self.selects_all()
    }

    /// The name and role of every wanted and retired node of Talos.
    pub fn known(self) -> impl Iterator<Item = (&'a str, Role)> {
        self.known_with_vms().filter(|(_, role)| *role != Role::Vm)
    }

    pub fn known_with_vms(self) -> impl Iterator<Item = (&'a str, Role)> {
        let wanted = self
            .spec
            .nodes_and_vms()
            .map(|node| (node.name.as_str(), node.role));
        let retired = self
            .status
            .retired
            .iter()
            .map(|node| (node.name.as_str(), node.role));
        wanted.chain(retired)
    }

    /// The wanted and the retired control planes.
    pub fn control_planes(self) -> impl Iterator<Item = &'a str> {
        self.known()
            .filter(|(_, role)| *role == Role::ControlPlane)
            .map(|(name, _)| name)
    }

    /// Whether a node is known to have no config: it says so, or it has no disk.
    pub fn is_blank(self, cluster: &Cluster, node: &str) -> bool {
        match cluster.nodes.get(node) {
            Some(Talos::Maintenance(_)) => true,
            Some(Talos::Ours(_) | Talos::Foreign) => false,
            _ => self.status.disk(node).is_absent(),
        }
    }

    /// Whether a control plane holds etcd data. One that cannot be reached may.
    pub fn has_data(self, cluster: &Cluster, node: &str) -> Option<bool> {
        if self.is_blank(cluster, node) {
            Some(false)
        } else {
            cluster.etcd(node)?.has_data
        }
    }

    /// The wanted folder of a class of files.
    pub fn folder(self, class: Class) -> PathBuf {
        let inner = match (class, self.spec.cluster.name.as_str()) {
            (Class::Disposable, names::DEFAULT_CLUSTER) => "images/talos-kvm".to_owned(),
            (Class::Disposable, cluster) => format!("images/talos-kvm-{cluster}"),
            (Class::Persistent, cluster) => format!("volumes/{cluster}"),
        };
        self.host.data_root.join(inner)
    }

    /// The folder of the ISO and the system disks.
    pub fn images_dir(self) -> PathBuf {
        self.folder(Class::Disposable)
    }

    /// The folder of the persistent volumes.
    pub fn volumes_dir(self) -> PathBuf {
        self.folder(Class::Persistent)
    }
}
