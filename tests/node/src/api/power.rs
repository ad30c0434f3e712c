//! The calls that end a boot. Each only starts a sequence, and says nothing of how that goes.

use anyhow::{Context, Result, ensure};
use milner_wire::machine::reset_request::Scope;
use milner_wire::machine::{RebootMode, ResetRequest, UpgradeRequest};
use tonic::Status;

use super::{Api, Role, unknown};
use crate::etcd::client::{Client, Member};
use crate::faults::Fault;
use crate::node::images;
use crate::node::reset::{Reset, Wipe};
use crate::node::sequence::Sequence;
use crate::sys;

async fn validate_for_upgrade(etcd: &Client, members: &[Member], is_slow: bool) -> Result<()> {
    ensure!(
        members.len() != 2,
        "etcd member count(2) is insufficient to maintain quorum if upgrade commences"
    );
    for member in members {
        let id = member.id.0;
        ensure!(
            !member.name.is_empty(),
            "etcd member {id:016x} is not started, all members must be running to perform an upgrade"
        );
        let health = async {
            ensure!(!is_slow, "context deadline exceeded");
            etcd.of(member)?.check_quorum().await
        };
        health.await.with_context(|| {
            format!("etcd member {id:016x} is not healthy; all members must be healthy to perform an upgrade")
        })?;
    }
    Ok(())
}

impl Api {
    /// Logs the request, and returns the id under which Talos would publish its events.
    fn actor(&self, what: &str) -> Result<String, Status> {
        let actor = sys::new_uuid().map_err(unknown)?;
        self.node
            .say(&format!("{what} via API received. actor id: {actor}"));
        Ok(actor)
    }

    pub(super) fn begin_reboot(&self, mode: RebootMode) -> Result<String, Status> {
        self.allow(Role::Operator)?;
        // Talos 1.11 takes a mode that it does not know as the default.
        let mode = if mode == RebootMode::Force && self.node.release.minor < 12 {
            RebootMode::Default
        } else {
            mode
        };
        let actor = self.actor("reboot")?;
        self.node
            .update(|state| state.request(Sequence::Reboot(mode)));
        Ok(actor)
    }

    pub(super) fn begin_shutdown(&self, force: bool) -> Result<String, Status> {
        self.allow(Role::Operator)?;
        let actor = self.actor("shutdown")?;
        self.node
            .update(|state| state.take_over(Sequence::Shutdown { force }));
        Ok(actor)
    }

    pub(super) fn begin_reset(&self, request: &ResetRequest) -> Result<String, Status> {
        self.allow(Role::Admin)?;
        if !request.user_disks.is_empty() || request.scope() == Scope::OnlyUser {
            return Err(Status::unimplemented("the stand-in wipes no user disk"));
        }
        let mut wipes = Vec::new();
        for partition in &request.partitions {
            let wipe = match partition.label.as_str() {
                "STATE" => Wipe::State,
                "EPHEMERAL" => Wipe::Ephemeral,
                label => {
                    return Err(Status::unimplemented(format!(
                        "the stand-in cannot wipe {label:?}"
                    )));
                }
            };
            wipes.extend(partition.wipe.then_some(wipe));
        }
        if request.partitions.is_empty() {
            wipes = vec![Wipe::System, Wipe::State, Wipe::Ephemeral];
        }
        let actor = self.actor("reset")?;
        let reset = Reset {
            graceful: request.graceful,
            reboot: request.reboot,
            wipes,
        };
        self.node
            .update(|state| state.request(Sequence::Reset(reset)));
        Ok(actor)
    }

    pub(super) fn begin_rollback(&self) -> Result<(), Status> {
        self.allow(Role::Admin)?;
        self.node.say("rollback via API received");
        let mut outcome = Ok(());
        self.node.update(|state| {
            outcome = state.disk.roll_back();
            if outcome.is_ok() {
                state.take_over(Sequence::Reboot(RebootMode::Default));
            }
        });
        outcome.map_err(unknown)
    }

    pub(super) async fn begin_upgrade(&self, request: UpgradeRequest) -> Result<String, Status> {
        self.allow(Role::Admin)?;
        let (node, mode) = (self.node, request.reboot_mode());
        let UpgradeRequest {
            image,
            preserve,
            stage,
            force,
            ..
        } = request;
        if node.on_iso {
            return Err(Status::failed_precondition("Talos is not installed"));
        }
        node.say(&format!(
            "upgrade request received: staged {stage}, force {force}, reboot mode {}",
            mode.as_str_name()
        ));
        node.say(&format!("validating {image:?}"));
        let installer = images::pull_installer(node, &image).await;
        let installer = installer
            .with_context(|| format!("error validating installer image {image:?}"))
            .map_err(unknown)?;
        let unchecked = force || (preserve && node.release.minor >= 13);
        if !unchecked && node.state().is_control_plane() {
            let reached = self
                .reach(&self.local_etcd(Role::Admin, "upgrade")?, false)
                .await;
            let (etcd, members) = reached.map_err(|status| {
                Status::unknown(format!(
                    "failed to acquire upgrade mutex: {}",
                    status.message()
                ))
            })?;
            validate_for_upgrade(&etcd, &members, node.has_fault(Fault::SlowEtcd))
                .await
                .context("error validating etcd for upgrade")
                .map_err(unknown)?;
        }
        node.update(|state| {
            state.request(Sequence::Upgrade {
                installer,
                staged: stage,
                mode,
            })
        });
        sys::new_uuid().map_err(unknown)
    }
}
