//! The rules that keep etcd whole: one cluster, a majority of it up, and no join that cannot end.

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

pub(crate) fn still_a_learner(node: &str) -> Error {
    Error::failed(
        Code::Quorum,
        format!(
            "{node} is still joining etcd as a learner, and would stay one if it were stopped now"
        ),
        format!(
            "`just up` waits for it; if it never votes, `just rebuild {node}` has it join anew"
        ),
    )
}

/// The voting members, by node name, and which of them are up.
#[derive(Clone, Debug)]
pub struct Voters {
    all: BTreeSet<String>,
    up: BTreeSet<String>,
    /// The wanted nodes that have joined and do not vote yet.
    learners: BTreeSet<String>,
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
        let learners = scope
            .spec
            .control_planes()
            .filter(|node| cluster.is_learner(node));
        let learners = learners.map(|node| node.name.clone()).collect();
        Self { all, up, learners }
    }

    pub fn is_up(&self, node: &str) -> bool {
        self.up.contains(node)
    }

    pub fn down(&self) -> impl Iterator<Item = &str> {
        self.all.difference(&self.up).map(String::as_str)
    }

    pub fn learners(&self) -> impl Iterator<Item = &str> {
        self.learners.iter().map(String::as_str)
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

    /// etcd takes a new member only while it reaches every other. Talos first removes an old one of the same name.
    /// The nodes that `scope` selects do not count, since a plan waits for those.
    pub(crate) fn add(&mut self, scope: Scope, node: &str) -> Result<()> {
        let mut down = Vec::from_iter(self.down().chain(self.learners()));
        down.retain(|other| scope.selected().all(|selected| selected.name != *other));
        if !down.is_empty() {
            return Err(Error::failed(
                Code::Quorum,
                format!(
                    "cannot add {node} to etcd while {} cannot vote: it takes a member only when all others are healthy",
                    down.join(" and ")
                ),
                "bring them back first: `just up` starts a node, and `just replace NODE` restarts a hung one\n\
                 a member that is no node of this cluster goes with `talosctl etcd remove-member`",
            ));
        }
        self.all.insert(node.to_owned());
        self.up.insert(node.to_owned());
        Ok(())
    }

    /// Whether the API goes down whenever a member restarts.
    pub(crate) fn has_no_spare(&self) -> bool {
        self.all.len() < 3
    }

    /// Refuses to restart a learner, or to stop a cluster which could have stayed up.
    pub fn stop(&mut self, node: &str) -> Result<()> {
        if self.learners.contains(node) {
            return Err(still_a_learner(node));
        }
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
