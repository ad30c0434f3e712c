//! Which system disks a plan deletes, and whether etcd can spare them.

use std::collections::BTreeMap;

use milner_model::{
    Cluster, Code, Error, Node, Request, Result, Role, Scope, Settings, VmState, names, settings,
};

use crate::op::{Op, Planned};
use crate::quorum::Voters;
use crate::rebuild::Reason;
use crate::{domains, placement, rebuild};

const REMOVAL: &str =
    "drain it, then delete its Node, VM, system disk and reservation; volumes stay";

const VM_REMOVAL: &str = "delete its VM and its system disk; volumes stay";

/// By the node's name.
type Rebuilds = BTreeMap<String, Reason>;

pub struct Wipes {
    /// The wanted nodes that get a new system disk.
    pub rebuilds: Rebuilds,
    /// The retired nodes: workers, then control planes that are down, then the others. Last come those that leave
    /// their host and cannot start on the next yet.
    pub removals: Vec<String>,
    /// The nodes that have an old copy on another host than their own.
    pub strays: Vec<String>,
    /// No control plane keeps its etcd data.
    pub loses_cluster: bool,
    /// Only retired control planes keep it, so they must outlast the joins.
    pub hands_over: bool,
    pub voters: Voters,
}

/// Whether a plan removes what the config no longer names. Only an `up` of the whole cluster does.
pub fn prunes(scope: Scope, request: &Request) -> bool {
    *request == Request::Up && scope.is_whole()
}

impl Wipes {
    pub fn find(
        scope: Scope,
        cluster: &Cluster,
        request: &Request,
        leaving: &[String],
    ) -> Result<Self> {
        let mut rebuilds = own_reasons(scope, cluster, request);
        let fate = Fate::of_etcd(scope, cluster, &rebuilds);
        // Workers find their control planes by address, so they cannot follow a new cluster elsewhere.
        if fate.starts_elsewhere {
            for node in &scope.spec.nodes {
                if has_disk(scope, &node.name) {
                    rebuilds
                        .entry(node.name.clone())
                        .or_insert(Reason::ClusterMoves);
                }
            }
        }
        if fate.is_lost {
            check_all_selected(scope, &rebuilds, leaving)?;
        }
        rebuilds.retain(|name, _| scope.is_selected(name));

        let voters = voters(scope, cluster, &rebuilds);
        let mut retired = Vec::new();
        if prunes(scope, request) {
            retired.clone_from(&scope.status.retired);
        }
        retired.sort_by_key(|node| (node.role == Role::ControlPlane, voters.is_up(&node.name)));

        let mut strays = scope.select.to_vec();
        strays.retain(|name| {
            scope
                .each_host()
                .any(|(here, _)| placement::is_a_stray(here, name))
        });
        let retired = retired.into_iter().map(|node| node.name);
        let wipes = Self {
            strays,
            rebuilds,
            removals: retired.chain(leaving.iter().cloned()).collect(),
            loses_cluster: fate.is_lost,
            hands_over: fate.is_handed_over,
            voters,
        };
        if !wipes.loses_cluster {
            wipes.check_quorum(scope, cluster)?;
        }
        Ok(wipes)
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.removals.iter().chain(self.rebuilds.keys())
    }

    /// The rebuilds, those of members that are down first.
    pub fn rebuilds_in_order(&self) -> Vec<&str> {
        let mut names: Vec<&str> = self.rebuilds.keys().map(String::as_str).collect();
        names.sort_by_key(|name| self.voters.is_up(name));
        names
    }

    pub fn planned(&self, scope: Scope) -> Vec<Planned> {
        let mut planned = Vec::new();
        for (here, _) in scope.each_host() {
            for name in self
                .strays
                .iter()
                .filter(|name| placement::is_a_stray(here, name))
            {
                planned.push(Op::Remove.on(name, placement::stray_removal(here, name)));
            }
        }
        for name in &self.removals {
            let note = if scope.is_a_vm(name) {
                VM_REMOVAL
            } else {
                REMOVAL
            };
            planned.push(Op::Remove.on(name, rebuild::removal(scope, name).note(note)));
        }
        for (name, reason) in &self.rebuilds {
            planned.push(Op::Rebuild.on(name, rebuild::removal(scope, name).note(reason)));
        }
        planned
    }

    /// The running cluster's settings outlive it on any node that keeps its config.
    pub fn settings_after(&self, scope: Scope, cluster: &Cluster) -> Result<Settings> {
        let survives =
            |node: &str| cluster.facts(node).is_some() && self.names().all(|name| name != node);
        let are_kept = !self.loses_cluster || scope.known().any(|(name, _)| survives(name));
        settings::resolve(scope, cluster.settings.as_ref().filter(|_| are_kept))
    }

    /// Walks through the changes to etcd's membership in the order of the steps.
    fn check_quorum(&self, scope: Scope, cluster: &Cluster) -> Result<()> {
        let mut voters = self.voters.clone();
        if self.hands_over {
            voters.check_can_grow()?;
        } else {
            self.remove_retired(&mut voters)?;
        }
        for name in self.rebuilds_in_order() {
            if names::role_of(&scope.spec.cluster.name, name) == Role::ControlPlane {
                voters.remove(name)?;
                voters.add(scope, name)?;
            }
        }
        let has_data = |name| scope.has_data(cluster, name);
        let has_cluster = scope
            .control_planes()
            .any(|name| has_data(name) == Some(true));
        for Node { name, .. } in scope.spec.control_planes() {
            let joins = has_cluster && scope.is_selected(name) && has_data(name) == Some(false);
            if self.hands_over || joins {
                voters.add(scope, name)?;
            }
        }
        if self.hands_over {
            self.remove_retired(&mut voters)?;
        }
        Ok(())
    }

    fn remove_retired(&self, voters: &mut Voters) -> Result<()> {
        self.removals
            .iter()
            .try_for_each(|name| voters.remove(name))
    }
}

/// The nodes, selected or not, that must be rebuilt whatever becomes of the others.
fn own_reasons(scope: Scope, cluster: &Cluster, request: &Request) -> Rebuilds {
    let mut rebuilds = Rebuilds::new();
    for node in scope.spec.nodes_and_vms() {
        let name = &node.name;
        let is_asked =
            *request == Request::Rebuild && scope.is_selected(name) && has_disk(scope, name);
        let reason = on_its_host(scope, node)
            .or(cluster.is_evicted(node).then_some(Reason::Evicted))
            .or(is_asked.then_some(Reason::Asked));
        if let Some(reason) = reason {
            rebuilds.insert(name.clone(), reason);
        }
    }
    rebuilds
}

/// One whose host does not answer may have.
fn has_disk(scope: Scope, node: &str) -> bool {
    scope
        .seen_home_of(node)
        .is_none_or(|host| host.has_disk(node))
}

fn on_its_host(scope: Scope, node: &Node) -> Option<Reason> {
    if placement::is_out_of_reach(scope, &node.name) {
        return None;
    }
    if placement::former_host(scope, node).is_some() {
        return Some(Reason::Host);
    }
    let here = scope.on(scope.spec.host_of(node));
    rebuild::reason(here, scope.status.host(&node.host)?, node)
}

/// What the rebuilds of control planes do to the cluster's state.
struct Fate {
    is_lost: bool,
    /// It is lost, and the next cluster has other addresses or another architecture.
    starts_elsewhere: bool,
    is_handed_over: bool,
}

impl Fate {
    fn of_etcd(scope: Scope, cluster: &Cluster, rebuilds: &Rebuilds) -> Self {
        let mut rebuilds_any = false;
        let mut readdresses_any = false;
        // Members cannot be replaced one by one across subnets or architectures.
        let mut cannot_roll = false;
        for node in scope.spec.control_planes() {
            let Some(reason) = rebuilds.get(&node.name) else {
                continue;
            };
            rebuilds_any = true;
            match reason {
                Reason::Address { from, .. } => {
                    readdresses_any = true;
                    cannot_roll |= !scope.spec.network.cidr.contains(from);
                }
                Reason::Arch { .. } => cannot_roll = true,
                _ => {}
            }
        }

        let mut keepers = Vec::from_iter(scope.control_planes());
        keepers.retain(|name| {
            !rebuilds.contains_key(*name) && scope.has_data(cluster, name) != Some(false)
        });
        let only_retired_keep_it =
            !keepers.is_empty() && keepers.iter().all(|name| scope.spec.node(name).is_none());
        let is_lost =
            cannot_roll || (rebuilds_any && keepers.is_empty()) || !scope.spec.has_talos();
        Self {
            is_lost,
            starts_elsewhere: cannot_roll || (is_lost && readdresses_any),
            is_handed_over: !is_lost && only_retired_keep_it,
        }
    }
}

fn check_all_selected(scope: Scope, rebuilds: &Rebuilds, leaving: &[String]) -> Result<()> {
    for (name, reason) in rebuilds {
        if !scope.is_selected(name) && !scope.is_a_vm(name) && !leaving.contains(name) {
            return Err(Error::failed(
                Code::NeedsWholePlan,
                format!("{name} must be rebuilt too ({reason}), and is not selected"),
                "`just up` plans for every node",
            ));
        }
    }
    Ok(())
}

/// etcd's members, as they will be once stopped VMs are started and reconnected.
fn voters(scope: Scope, cluster: &Cluster, rebuilds: &Rebuilds) -> Voters {
    let mut lost = Vec::new();
    for (name, reason) in rebuilds {
        if *reason == Reason::DiskLost {
            lost.push(name.as_str());
        }
    }
    // After a host reboot they are all still booting. The step itself checks again.
    let none_answers = scope
        .control_planes()
        .all(|name| cluster.facts(name).is_none());
    let will_be_up = |name: &str| match scope
        .seen_home_of(name)
        .and_then(|host| host.own_domain(name))
    {
        _ if cluster.facts(name).is_some() => true,
        Some(domain) if domain.state == VmState::Running => {
            none_answers || domains::is_cut_off(scope, domain)
        }
        _ => {
            !rebuilds.contains_key(name)
                && scope.spec.node(name).is_some()
                && scope.is_selected(name)
        }
    };
    Voters::new(scope, cluster, &lost, will_be_up)
}
