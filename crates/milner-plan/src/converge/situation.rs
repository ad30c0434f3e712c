//! What the parts of a plan are worked out from, and the questions that they share.

use milner_model::host::{Domain, Hardware};
use milner_model::{Cluster, HostStatus, Node, Request, Result, Role, Scope, Settings};

use super::wipes::Wipes;
use crate::{domains, network, placement, pools};

pub struct Situation<'a> {
    pub scope: Scope<'a>,
    /// Those that answer, once the wiped nodes are gone.
    hosts: Vec<(Scope<'a>, HostStatus)>,
    pub cluster: &'a Cluster,
    pub request: &'a Request,
    pub wipes: Wipes,
    /// Those that the cluster has once the plan is done.
    pub settings: Settings,
}

impl<'a> Situation<'a> {
    pub fn new(
        scope: Scope<'a>,
        cluster: &'a Cluster,
        request: &'a Request,
        leaving: &[String],
    ) -> Result<Self> {
        let wipes = Wipes::find(scope, cluster, request, leaving)?;
        let mut hosts = Vec::new();
        for (here, seen) in scope.each_host() {
            let mut host = seen.clone();
            let strays = wipes
                .strays
                .iter()
                .filter(|name| placement::is_a_stray(here, name));
            for name in wipes.names().chain(strays) {
                domains::check_no_volume_overlay(here, seen, name)?;
                host.erase(name);
            }
            hosts.push((here, host));
        }
        let settings = wipes.settings_after(scope, cluster)?;
        Ok(Self {
            scope,
            hosts,
            cluster,
            request,
            wipes,
            settings,
        })
    }

    pub fn each_host(&self) -> impl Iterator<Item = (Scope<'_>, &HostStatus)> {
        self.hosts.iter().map(|(here, host)| (*here, host))
    }

    /// A node's VM, on whichever host it is.
    pub fn domain(&self, node: &str) -> Option<&Domain> {
        self.each_host().find_map(|(_, host)| host.own_domain(node))
    }

    /// The same as it runs now; `None` if it is off or absent.
    pub fn running(&self, node: &str) -> Option<&Hardware> {
        self.domain(node)?.live.as_ref()
    }

    /// Whether the node is, or will be, without a system disk.
    pub fn is_new(&self, node: &str) -> bool {
        !placement::is_out_of_reach(self.scope, node)
            && !self.each_host().any(|(_, host)| host.has_disk(node))
    }

    /// A run for some VMs alone leaves Talos as it is, even where that is yet to be set up.
    pub fn concerns_talos(&self) -> bool {
        self.scope.selected().next().is_some()
    }

    pub fn hides_files(&self) -> bool {
        self.each_host()
            .any(|(here, host)| pools::hides_files(here, host))
    }

    /// Whether etcd has quorum, and the plan keeps that cluster.
    pub fn is_serving(&self) -> bool {
        !self.wipes.loses_cluster && self.cluster.members().is_some()
    }

    /// Whether a restart would take something away. A worker that answers counts while Kubernetes does not.
    pub fn is_up(&self, node: &Node) -> bool {
        let cluster = self.cluster;
        self.is_serving()
            && match node.role {
                Role::ControlPlane => {
                    cluster.is_healthy_member(&node.name) || cluster.is_learner(node)
                }
                Role::Worker if cluster.kubernetes.is_err() => cluster.facts(&node.name).is_some(),
                Role::Worker => cluster.is_alive(&node.name),
                Role::Vm => false,
            }
    }

    /// Whether this node wants another running node's address, or has one that such a node wants. They restart together.
    pub fn trades_addresses(&self, node: &Node) -> bool {
        let waits_for_node = |other| self.holder_of_address(other) == Some(&node.name);
        self.holder_of_address(node).is_some() || self.scope.selected().any(waits_for_node)
    }

    /// Only for a node that is running itself.
    fn holder_of_address(&self, node: &Node) -> Option<&str> {
        self.running(&node.name)?;
        self.each_host()
            .find_map(|(_, host)| network::holder_of_address(host, node))
    }

    /// Whether a restart gives memory or CPUs back to the host.
    pub fn shrinks(&self, node: &Node) -> bool {
        let live = self.running(&node.name);
        live.is_some_and(|live| (node.memory, node.vcpus) < (live.memory, live.vcpus))
    }

    pub fn endpoint_moves(&self) -> bool {
        let live = self.cluster.settings.as_ref();
        self.is_serving() && live.is_some_and(|live| live.endpoint != self.settings.endpoint)
    }
}
