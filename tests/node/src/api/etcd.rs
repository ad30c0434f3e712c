//! Bootstrap and the etcd calls.

use std::time::Duration;

use anyhow::Context;
use milner_wire::machine::{BootstrapRequest, EtcdMember, EtcdMemberStatus};
use tonic::Status;

use super::{Api, Role, unknown};
use crate::etcd::client::{Client, Id, Member};
use crate::etcd::{MEMBER_NOT_FOUND, has_data, leave};
use crate::node::{Bootstrap, Phase, discovery};
use crate::sys;

pub fn is_unreachable(error: &anyhow::Error) -> bool {
    error.downcast_ref::<reqwest::Error>().is_some()
}

impl Api {
    pub(super) async fn bootstrap_etcd(&self, request: BootstrapRequest) -> Result<(), Status> {
        self.allow(Role::Admin)?;
        let node = self.node;
        node.say("bootstrap request received");
        if !node.state().started {
            return Err(Status::failed_precondition(
                "bootstrap is not available yet",
            ));
        }
        self.require_control_plane("bootstrap")
            .map_err(|status| match node.release.minor {
                ..13 => Status::failed_precondition(
                    "bootstrap can only be performed on a control plane node",
                ),
                _ => status,
            })?;
        let in_sync = async {
            while !node.time_is_in_sync() {
                sys::pause(50).await;
            }
        };
        let in_sync = tokio::time::timeout(Duration::from_secs(5), in_sync).await;
        in_sync.map_err(|_| Status::failed_precondition("time is not in sync yet"))?;
        // The only guard against a second cluster, and it is local.
        if has_data(node) {
            return Err(Status::already_exists("etcd data directory is not empty"));
        }
        node.update(|state| {
            state.disk.history.bootstraps += 1;
            let (recover, skip_hash_check) =
                (request.recover_etcd, request.recover_skip_hash_check);
            state.bootstrap = Some(Bootstrap {
                number: state.disk.history.bootstraps,
                recover,
                skip_hash_check,
            });
            state.left_etcd = false;
        });
        node.set_service("etcd", Phase::Finished, None, "Bootstrap requested");
        node.set_service("etcd", Phase::Starting, None, "Starting service");
        Ok(())
    }

    pub(super) fn local_etcd(&self, needed: Role, what: &str) -> Result<Client, Status> {
        self.allow(needed)?;
        self.require_control_plane(what)?;
        self.node
            .config()
            .context("no config")
            .and_then(|config| Client::local(&config.cluster.etcd.ca))
            .map_err(unknown)
    }

    /// A member that has a leader: the local one, or else any. Like Talos's own client, this waits
    /// for as long as none can be reached, so a call without a deadline hangs.
    pub(super) async fn reach(
        &self,
        local: &Client,
        only_local: bool,
    ) -> Result<(Client, Vec<Member>), Status> {
        loop {
            let error = match local.members().await {
                Ok(members) => return Ok((local.clone(), members)),
                Err(error) => error,
            };
            if !only_local
                && let Ok(found) = local.find(&discovery::etcd_hosts(self.node).await).await
            {
                return Ok(found);
            }
            if !is_unreachable(&error) {
                return Err(unknown(error));
            }
            sys::pause(100).await;
        }
    }

    pub(super) async fn etcd_members(&self, query_local: bool) -> Result<Vec<EtcdMember>, Status> {
        let (_, members) = self
            .reach(&self.local_etcd(Role::Reader, "member list")?, query_local)
            .await?;
        let member = |Member {
                          id,
                          name,
                          peer_urls,
                          client_urls,
                          is_learner,
                      }| EtcdMember {
            id: id.0,
            hostname: name,
            peer_urls,
            client_urls,
            is_learner,
        };
        Ok(members.into_iter().map(member).collect())
    }

    pub(super) async fn etcd_member_status(&self) -> Result<EtcdMemberStatus, Status> {
        let local = self.local_etcd(Role::Reader, "etcd status")?;
        let status = loop {
            match local.status().await {
                Err(error) if is_unreachable(&error) => sys::pause(100).await,
                outcome => {
                    break outcome
                        .context("failed to query etcd status")
                        .map_err(unknown)?;
                }
            }
        };
        Ok(EtcdMemberStatus {
            protocol_version: status.version,
            db_size: status.db_size.0.cast_signed(),
            db_size_in_use: status.db_size_in_use.0.cast_signed(),
            leader: status.leader.0,
            raft_index: status.raft_index.0,
            raft_term: status.raft_term.0,
            raft_applied_index: status.raft_applied_index.0,
            errors: status.errors,
            is_learner: status.is_learner,
            member_id: status.header.member_id.0,
        })
    }

    pub(super) async fn remove_member(&self, id: u64) -> Result<(), Status> {
        let (etcd, _) = self
            .reach(&self.local_etcd(Role::Admin, "etcd remove member")?, false)
            .await?;
        etcd.remove(Id(id))
            .await
            .map_err(|error| match error.to_string().as_str() {
                MEMBER_NOT_FOUND => {
                    Status::not_found(format!("failed to remove member {id}: {MEMBER_NOT_FOUND}"))
                }
                _ => unknown(error.context("failed to remove member")),
            })
    }

    async fn own_id(&self, local: &Client) -> Result<Id, Status> {
        Ok(local
            .status()
            .await
            .context("failed to get the local etcd member")
            .map_err(unknown)?
            .header
            .member_id)
    }

    pub(super) async fn leave_etcd(&self) -> Result<(), Status> {
        let local = self.local_etcd(Role::Admin, "etcd leave")?;
        leave(self.node, &local).await.map_err(unknown)
    }

    /// Returns the new leader's name, or nothing if this member did not lead.
    pub(super) async fn forfeit_leadership(&self) -> Result<String, Status> {
        let local = self.local_etcd(Role::Admin, "etcd forfeit leadership")?;
        let own = self.own_id(&local).await?;
        let (_, members) = self.reach(&local, false).await?;
        let handover = async {
            let next = members
                .iter()
                .find(|member| member.id != own)
                .context("cannot forfeit leadership, only one member")?;
            if local.status().await?.leader != own {
                return Ok(String::new());
            }
            local.move_leader(next.id).await.map(|()| next.name.clone())
        };
        handover
            .await
            .context("failed to forfeit leadership")
            .map_err(unknown)
    }
}
