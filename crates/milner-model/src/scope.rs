//! What a piece of work is about: the spec, what was seen, one host and the selected nodes.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::cluster::{Cluster, Talos};
use crate::host::HostStatus;
use crate::record::Class;
use crate::spec::Host;
use crate::{Machine, Node, Observed, Retired, Role, Spec, Status, Unseen, Vm, names};

/// A view that libraries are given. It cannot change anything, and holds no consent.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub spec: &'a Spec,
    pub status: &'a Status,
    /// As the config wants it.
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

    /// The selected nodes that the config names.
    pub fn selected(self) -> impl Iterator<Item = &'a Node> {
        self.spec
            .nodes
            .iter()
            .filter(move |node| self.is_selected(&node.name))
    }

    pub fn selects_all(self) -> bool {
        self.selected().count() == self.spec.nodes.len()
    }

    /// Whether the work is on the whole cluster. A filter never reads as a removal.
    pub fn is_whole(self) -> bool {
        !self.filtered && self.selects_all()
    }

    /// The name and role of every wanted and retired node.
    pub fn known(self) -> impl Iterator<Item = (&'a str, Role)> {
        let wanted = self
            .spec
            .nodes
            .iter()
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

    /// The status after a look at the host, which tells of each node's machine and of the retired nodes.
    pub fn status_with(self, seen: &HostStatus) -> Status {
        let mut status = Status {
            machines: BTreeMap::new(),
            retired: Vec::new(),
            ..self.status.clone()
        };
        status
            .hosts
            .insert(self.host.name.clone(), Observed::Present(seen.clone()));
        for node in &self.spec.nodes {
            let mut machine = machine(seen, &node.name);
            if let Observed::Present(vm) = &mut machine.vm {
                let is_on = seen.running(&node.name).is_some();
                vm.address = seen
                    .address_of(&node.name)
                    .filter(|address| is_on && *address != node.ip);
                vm.devices = self.status.devices(&node.name);
            }
            status.machines.insert(node.name.clone(), machine);
        }

        // A selected one stays listed when nothing of it is left, so that later stages can finish with it.
        let mut names = seen.node_names();
        let earlier = self.status.retired.iter().map(|node| node.name.clone());
        names.extend(earlier.filter(|name| self.is_selected(name)));
        for name in names
            .into_iter()
            .filter(|name| self.spec.node(name).is_none())
        {
            status.machines.insert(name.clone(), machine(seen, &name));
            let role = names::role_of(&seen.cluster, &name);
            status.retired.push(Retired {
                role,
                ip: seen.address_of(&name),
                name,
            });
        }
        status
    }

    /// The status after a look at the host has failed. No address is dialled then.
    pub fn status_without_host(self, reason: &str) -> Status {
        let unseen = || Unseen::Failed(reason.to_owned());
        let mut status = Status {
            machines: BTreeMap::new(),
            retired: Vec::new(),
            ..self.status.clone()
        };
        status
            .hosts
            .insert(self.host.name.clone(), Observed::Unknown(unseen()));
        for node in &self.spec.nodes {
            let machine = Machine {
                vm: Observed::Unknown(unseen()),
                disk: Observed::Unknown(unseen()),
            };
            status.machines.insert(node.name.clone(), machine);
        }
        status
    }
}

fn machine(host: &HostStatus, node: &str) -> Machine {
    Machine {
        vm: Observed::seen(host.own_domain(node).map(|domain| Vm::new(domain.state))),
        disk: Observed::seen(host.has_disk(node).then_some(())),
    }
}
