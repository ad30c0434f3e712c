//! Bootstraps etcd, and lists and changes its members.

use milner_wire::machine;

use super::client::Client;
use super::connection::{WRITE_LIMIT, only};
use crate::call::CallResult;

#[derive(Debug)]
pub struct EtcdMember {
    pub id: u64,
    /// The node's name; empty until the member has started once.
    pub name: String,
    pub peer_urls: Vec<String>,
    pub learner: bool,
}

pub struct EtcdStatus {
    /// It has none without a quorum.
    pub has_leader: bool,
    pub learner: bool,
    pub errors: Vec<String>,
}

impl Client {
    /// Starts a new etcd cluster here. Talos checks only this node's own data first.
    pub async fn bootstrap(&self) -> CallResult<()> {
        let request = machine::BootstrapRequest::default();
        self.write("bootstrap etcd", self.machine().bootstrap(request))
            .await
    }

    /// The members as this node's etcd sees them. It needs a leader, and times out while etcd is down.
    pub async fn etcd_members(&self) -> CallResult<Vec<EtcdMember>> {
        let exchange = async {
            let request = machine::EtcdMemberListRequest { query_local: true };
            let reply = self.machine().etcd_member_list(request).await?;
            only(reply.into_inner().messages)
        };
        let mut members = Vec::new();
        for member in self.read("list the etcd members", exchange).await?.members {
            members.push(EtcdMember {
                id: member.id,
                name: member.hostname,
                peer_urls: member.peer_urls,
                learner: member.is_learner,
            });
        }
        Ok(members)
    }

    pub async fn etcd_status(&self) -> CallResult<EtcdStatus> {
        let exchange = async {
            let reply = self.machine().etcd_status(()).await?;
            only(only(reply.into_inner().messages)?.member_status)
        };
        let status = self.read("read the etcd status", exchange).await?;
        Ok(EtcdStatus {
            has_leader: status.leader != 0,
            learner: status.is_learner,
            errors: status.errors,
        })
    }

    /// Removes this node's member, stops its etcd and deletes its data.
    pub async fn etcd_leave(&self) -> CallResult<()> {
        let request = machine::EtcdLeaveClusterRequest {};
        self.write("leave etcd", self.machine().etcd_leave_cluster(request))
            .await
    }

    /// Returns the new leader's name, if this node led. It fails where there is one member.
    pub async fn etcd_forfeit_leadership(&self) -> CallResult<Option<String>> {
        let exchange = async {
            let request = machine::EtcdForfeitLeadershipRequest {};
            let reply = self.machine().etcd_forfeit_leadership(request).await?;
            Ok(only(reply.into_inner().messages)?.member)
        };
        let action = "hand over etcd's leadership";
        let leader = self.connection.call(action, WRITE_LIMIT, exchange).await?;
        Ok((!leader.is_empty()).then_some(leader))
    }

    /// Removes another member; an unknown id is [`crate::Failure::NotFound`].
    pub async fn etcd_remove_member(&self, member_id: u64) -> CallResult<()> {
        let request = machine::EtcdRemoveMemberByIdRequest { member_id };
        let action = "remove an etcd member";
        self.write(action, self.machine().etcd_remove_member_by_id(request))
            .await
    }
}
