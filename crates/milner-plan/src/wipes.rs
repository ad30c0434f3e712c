//! Which system disks a plan deletes, and whether etcd can spare them.

use std::collections::BTreeMap;

use milner_core::{Document, Error, Result, Role, VmState, names};

use crate::cluster::Cluster;
use crate::host::Host;
use crate::plan::Request;
use crate::quorum::{self, Voters};
use crate::rebuild::{self, Reason};
use crate::{domains, nodes};

pub(crate) struct Wipes {
    pub rebuilds: BTreeMap<String, Reason>,
    /// Workers, then control planes that are down, then the others.
    pub removals: Vec<String>,
    /// No control plane keeps its etcd data.
    pub loses_cluster: bool,
    /// Only retired control planes keep it, so they must outlast the joins.
    pub hands_over: bool,
    pub voters: Voters,
}

impl Wipes {
    pub fn find(doc: &Document, host: &Host, cluster: &Cluster, request: Request) -> Result<Self> {
        let has_disk = |name: &str| host.vm(name).has_disk == Some(true);
        let reason = |node: &milner_core::Node| {
            let asked = request == Request::Rebuild && doc.is_selected(&node.name) && has_disk(&node.name);
            rebuild::reason(doc, host, node)
                .or(nodes::is_evicted(cluster, node).then_some(Reason::Evicted))
                .or(asked.then_some(Reason::Asked))
        };
        let mut rebuilds: BTreeMap<String, Reason> =
            doc.nodes.iter().filter_map(|node| Some((node.name.clone(), reason(node)?))).collect();

        let reasons: Vec<Reason> = doc.control_planes().filter_map(|node| rebuilds.get(&node.name).copied()).collect();
        let changes_ground = reasons.iter().any(|reason| match reason {
            Reason::Address { from, .. } => !doc.network.cidr.contains(from),
            reason => matches!(reason, Reason::Arch { .. }),
        });
        let keeps_data =
            |name: &&str| !rebuilds.contains_key(*name) && quorum::has_data(doc, cluster, name) != Some(false);
        let keepers: Vec<&str> = quorum::control_planes(doc).filter(keeps_data).collect();
        let loses_cluster = changes_ground || (keepers.is_empty() && !reasons.is_empty());
        let hands_over = !loses_cluster && !keepers.is_empty() && keepers.iter().all(|name| doc.node(name).is_none());

        // Workers find their control planes by address, so they cannot follow a new cluster elsewhere.
        if changes_ground || (loses_cluster && reasons.iter().any(|reason| matches!(reason, Reason::Address { .. }))) {
            for node in doc.nodes.iter().filter(|node| has_disk(&node.name)) {
                rebuilds.entry(node.name.clone()).or_insert(Reason::ClusterMoves);
            }
        }
        let left_out = rebuilds.iter().find(|(name, _)| !doc.is_selected(name));
        if let Some((name, reason)) = left_out.filter(|_| loses_cluster) {
            let message = format!("{name} must be rebuilt too ({reason}), and is not selected");
            return Err(Error::failed("needs-whole-plan", message, "`just up` plans for every node"));
        }
        rebuilds.retain(|name, _| doc.is_selected(name));

        let lost: Vec<&str> =
            rebuilds.iter().filter(|(_, it)| **it == Reason::DiskLost).map(|(name, _)| name.as_str()).collect();
        let voters =
            Voters::new(doc, cluster, &lost, |name| will_be_up(doc, host, cluster, name, rebuilds.contains_key(name)));
        let mut removals: Vec<_> = doc.retired.iter().filter(|_| request == Request::Whole).collect();
        removals.sort_by_key(|node| (node.role == Role::ControlPlane, voters.is_up(&node.name)));
        let removals = removals.into_iter().map(|node| node.name.clone()).collect();

        let wipes = Self { rebuilds, removals, loses_cluster, hands_over, voters };
        if !loses_cluster {
            wipes.check_quorum(doc, host)?;
        }
        Ok(wipes)
    }

    /// The rebuilds, those of members that are down first.
    pub fn rebuilds_in_order(&self) -> Vec<&str> {
        let mut names: Vec<&str> = self.rebuilds.keys().map(String::as_str).collect();
        names.sort_by_key(|name| self.voters.is_up(name));
        names
    }

    /// Walks through the changes to etcd's membership in the order of the steps.
    fn check_quorum(&self, doc: &Document, host: &Host) -> Result<()> {
        let mut voters = self.voters.clone();
        let remove_retired = |voters: &mut Voters| self.removals.iter().try_for_each(|name| voters.remove(name));
        if self.hands_over {
            voters.check_can_grow()?;
        } else {
            remove_retired(&mut voters)?;
        }
        for name in self
            .rebuilds_in_order()
            .into_iter()
            .filter(|name| names::role_of(&host.cluster, name) == Role::ControlPlane)
        {
            voters.remove(name)?;
            voters.add(name);
        }
        if self.hands_over {
            doc.control_planes().for_each(|node| voters.add(&node.name));
            remove_retired(&mut voters)?;
        }
        Ok(())
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.removals.iter().chain(self.rebuilds.keys())
    }
}

/// Whether a control plane can be counted on once stopped VMs are started and reconnected.
fn will_be_up(doc: &Document, host: &Host, cluster: &Cluster, name: &str, is_rebuilt: bool) -> bool {
    if cluster.facts(name).is_some() {
        return true;
    }

    match host.own_domain(name).filter(|domain| domain.state == VmState::Running) {
        // After a host reboot they are all still booting. The step itself checks again.
        Some(domain) => {
            domains::is_cut_off(doc, domain) || quorum::control_planes(doc).all(|it| cluster.facts(it).is_none())
        }
        None => !is_rebuilt && doc.node(name).is_some() && doc.is_selected(name),
    }
}
