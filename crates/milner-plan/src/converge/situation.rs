//! What the parts of a plan are worked out from, and the questions that they share.

use milner_model::{Cluster, HostStatus, Node, Request, Result, Role, Scope, Settings};

use super::wipes::Wipes;
use crate::{domains, network, pools};

pub struct Situation<'a> {
    pub scope: Scope<'a>,
    /// The host once the wiped nodes are gone.
    pub host: HostStatus,
    pub cluster: &'a Cluster,
    pub request: &'a Request,
    pub wipes: Wipes,
    /// Those that the cluster has once the plan is done.
    pub settings: Settings,
}

impl<'a> Situation<'a> {
    pub fn new(
        scope: Scope<'a>,
        seen: &HostStatus,
        cluster: &'a Cluster,
        request: &'a Request,
    ) -> Result<Self> {
        let wipes = Wipes::find(scope, seen, cluster, request)?;
        let mut host = seen.clone();
        for name in wipes.names() {
            domains::check_no_volume_overlay(scope, seen, name)?;
            host.erase(name);
        }
        let settings = wipes.settings_after(scope, cluster)?;
        Ok(Self {
            scope,
            host,
            cluster,
            request,
            wipes,
            settings,
        })
    }

    /// Whether the node is, or will be, without a system disk.
    pub fn is_new(&self, node: &str) -> bool {
        !self.host.has_disk(node)
    }

    pub fn hides_files(&self) -> bool {
        pools::hides_files(self.scope, &self.host)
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
            }
    }

    /// Whether this node wants another running node's address, or has one that such a node wants. They restart together.
    pub fn trades_addresses(&self, node: &Node) -> bool {
        let waits_for_node = |other| self.holder_of_address(other) == Some(&node.name);
        self.holder_of_address(node).is_some() || self.scope.selected().any(waits_for_node)
    }

    /// Only for a node that is running itself.
    fn holder_of_address(&self, node: &Node) -> Option<&str> {
        self.host.running(&node.name)?;
        network::holder_of_address(&self.host, node)
    }

    /// Whether a restart gives memory or CPUs back to the host.
    pub fn shrinks(&self, node: &Node) -> bool {
        let live = self.host.running(&node.name);
        live.is_some_and(|live| (node.memory, node.vcpus) < (live.memory, live.vcpus))
    }

    pub fn endpoint_moves(&self) -> bool {
        let live = self.cluster.settings.as_ref();
        self.is_serving() && live.is_some_and(|live| live.endpoint != self.settings.endpoint)
    }
}
