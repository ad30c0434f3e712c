//! The rules that keep etcd whole: one cluster, and a majority of it up.

use std::collections::BTreeSet;

use milner_model::cluster::Cluster;
use milner_model::{Action, Change, Code, Error, Impact, Resource, Result, Scope};

/// Starting an empty cluster under the nodes of an earlier one is a `destroy`.
pub fn bootstrap(scope: Scope, replaces_a_cluster: bool) -> Change {
    let change = Change::new(
        Action::Bootstrap,
        Resource::Cluster,
        &scope.spec.cluster.name,
    );
    if replaces_a_cluster {
        change
            .impact(Impact::Destroy)
            .note("the cluster's state is lost: Kubernetes starts again with no objects")
    } else {
        change
    }
}

/// Refuses control planes that are members of different etcd clusters.
pub fn check_one_cluster(cluster: &Cluster) -> Result<()> {
    let mut lists = cluster.member_lists();
    let Some((first, members)) = lists.next() else {
        return Ok(());
    };
    let ids: Vec<u64> = members.iter().map(|member| member.id).collect();
    for (second, others) in lists {
        if !others.iter().any(|other| ids.contains(&other.id)) {
            return Err(Error::failed(
                Code::SplitBrain,
                format!("{first} and {second} run separate etcd clusters"),
                "stop the one whose data you do not want with virsh, then `just rebuild` it",
            ));
        }
    }
    Ok(())
}

/// The voting members, by node name, and which of them are up.
#[derive(Clone, Debug)]
pub struct Voters {
    all: BTreeSet<String>,
    up: BTreeSet<String>,
}

impl Voters {
    /// Without quorum nobody lists the members, so each control plane that may hold data counts.
    pub fn new(
        scope: Scope,
        cluster: &Cluster,
        lost: &[&str],
        is_up: impl Fn(&str) -> bool,
    ) -> Self {
        let mut all = BTreeSet::new();
        if let Some(members) = cluster.members() {
            for member in members {
                if !member.learner {
                    all.insert(member.name.clone());
                }
            }
        } else {
            for name in scope.control_planes() {
                if lost.contains(&name) || scope.has_data(cluster, name) != Some(false) {
                    all.insert(name.to_owned());
                }
            }
        }
        let mut up = all.clone();
        up.retain(|name| is_up(name));
        Self { all, up }
    }

    pub fn is_up(&self, node: &str) -> bool {
        self.up.contains(node)
    }

    pub fn down(&self) -> impl Iterator<Item = &str> {
        self.all.difference(&self.up).map(String::as_str)
    }

    fn has_quorum(&self) -> bool {
        self.up.len() > self.all.len() / 2
    }

    /// Takes a member out. That needs quorum both before and after.
    pub fn remove(&mut self, node: &str) -> Result<()> {
        if !self.all.contains(node) {
            return Ok(());
        }
        let mut after = self.clone();
        after.all.remove(node);
        after.up.remove(node);
        if !(self.has_quorum() && after.has_quorum()) {
            return Err(self.refusal(format!("take {node} out of etcd")));
        }
        *self = after;
        Ok(())
    }

    pub(crate) fn check_can_grow(&self) -> Result<()> {
        if self.has_quorum() {
            Ok(())
        } else {
            Err(self.refusal("add a control plane".into()))
        }
    }

    pub fn add(&mut self, node: &str) {
        self.all.insert(node.to_owned());
        self.up.insert(node.to_owned());
    }

    /// Whether the API goes down whenever a member restarts.
    pub(crate) fn has_no_spare(&self) -> bool {
        self.all.len() < 3
    }

    /// Refuses a restart that would stop a cluster which could have stayed up.
    pub fn stop(&mut self, node: &str) -> Result<()> {
        let before = self.clone();
        if !self.up.remove(node) || self.has_no_spare() || self.has_quorum() {
            return Ok(());
        }
        Err(before.refusal(format!("restart {node}")))
    }

    fn refusal(&self, action: String) -> Error {
        let down: Vec<&str> = self.down().collect();
        if down.is_empty() {
            let hint = "add another control plane first; `just rebuild` and `just down` give up the cluster's state";
            return Error::failed(
                Code::Quorum,
                format!("cannot {action}: it is the last member, so quorum would be lost"),
                hint,
            );
        }
        Error::failed(
            Code::Quorum,
            format!(
                "cannot {action} and keep quorum: of {} members, {} cannot vote",
                self.all.len(),
                down.join(" and ")
            ),
            "bring them back first: name them in the config and run `just up`\n\
             if their disks are gone, `just restore ARCHIVE` brings the cluster back from a backup; \
             without one, `just down`, then `just up`, starts again and keeps the volumes",
        )
    }
}
