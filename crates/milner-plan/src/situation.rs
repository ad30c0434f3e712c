//! What the parts of a plan are worked out from, and the questions that they share.

use milner_core::{Document, Node, Role, Settings};

use crate::plan::Request;
use crate::wipes::Wipes;
use crate::{Cluster, Host, network};

pub(crate) struct Situation<'a> {
    pub doc: &'a Document,
    /// The host once the wiped nodes are gone.
    pub host: Host,
    pub cluster: &'a Cluster,
    pub request: Request,
    pub wipes: Wipes,
    pub settings: Settings,
}

impl Situation<'_> {
    /// Whether the node is, or will be, without a system disk.
    pub fn is_new(&self, node: &str) -> bool {
        self.host.vm(node).has_disk != Some(true)
    }

    pub fn is_serving(&self) -> bool {
        !self.wipes.loses_cluster && self.cluster.members().is_some()
    }

    /// Whether a restart would take something away. A worker that answers counts while Kubernetes does not.
    pub fn is_up(&self, node: &Node) -> bool {
        let cluster = self.cluster;
        self.is_serving()
            && match node.role {
                Role::ControlPlane => cluster.is_healthy_member(&node.name),
                Role::Worker if cluster.kubernetes.is_err() => cluster.facts(&node.name).is_some(),
                Role::Worker => cluster.is_alive(&node.name),
            }
    }

    /// Whether this node wants another running node's address, or has one that such a node wants. They restart together.
    pub fn trades_addresses(&self, node: &Node) -> bool {
        let holder = |node: &Node| {
            let is_running = self.host.running(&node.name).is_some();
            network::holder_of_address(&self.host, node).filter(|_| is_running)
        };
        holder(node).is_some() || self.doc.selected().any(|other| holder(other) == Some(&node.name))
    }

    pub fn endpoint_moves(&self) -> bool {
        self.is_serving() && self.cluster.settings.as_ref().is_some_and(|live| live.endpoint != self.settings.endpoint)
    }
}
