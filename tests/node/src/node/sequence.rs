//! The sequences that end a boot: reboot, shutdown, reset and the old kind of upgrade.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use milner_wire::machine::RebootMode;
use tokio::time::timeout;

use super::boot::{REPLY_MILLIS, Stop};
use super::files::KUBELET_CERTIFICATE;
use super::images::Installer;
use super::reset::{self, Reset};
use super::state::Drain;
use super::{Node, State, install, relay};
use crate::faults::Fault;
use crate::report::Stage;
use crate::sys;

/// Talos waits a minute for its Node to be cordoned, and then fails.
const CORDON_PATIENCE: Duration = Duration::from_secs(20);
/// Talos waits five minutes for evictions, and then goes on regardless.
const DRAIN_PATIENCE: Duration = Duration::from_secs(10);
/// A forced shutdown does not wait for the cordon, but its pods take longer to stop than that.
const POD_STOP: Duration = Duration::from_millis(500);

#[derive(Clone, PartialEq)]
pub enum Sequence {
    Reboot(RebootMode),
    Shutdown {
        force: bool,
    },
    Reset(Reset),
    Upgrade {
        installer: Installer,
        staged: bool,
        mode: RebootMode,
    },
    /// Another sequence has failed, which Talos answers with a reboot.
    Fatal,
}

impl State {
    /// Starts a sequence, whatever else is running.
    pub fn take_over(&mut self, sequence: Sequence) {
        self.stage = match sequence {
            Sequence::Reboot(_) | Sequence::Fatal => Stage::Rebooting,
            Sequence::Shutdown { .. } => Stage::ShuttingDown,
            Sequence::Reset(_) => Stage::Resetting,
            Sequence::Upgrade { .. } => Stage::Upgrading,
        };
        self.sequence = Some(sequence);
    }

    /// Starts a sequence, unless one that it may not interrupt is running. The caller is never told.
    pub fn request(&mut self, sequence: Sequence) {
        let allowed = match (&self.sequence, &sequence) {
            (None, Sequence::Upgrade { staged: true, .. }) => self.stage == Stage::Running,
            (None, _) => self.stage != Stage::Installing,
            (Some(Sequence::Reboot(_) | Sequence::Reset(_)), Sequence::Reboot(_)) => true,
            _ => false,
        };
        if allowed {
            self.take_over(sequence);
        }
    }

    pub fn wants_cordon(&self) -> bool {
        matches!(
            self.sequence,
            Some(Sequence::Shutdown { .. } | Sequence::Reset(_) | Sequence::Upgrade { .. })
        )
    }
}

/// Logs a failed task as Talos does: the cause is on the task's line, not on the sequence's.
pub async fn report_failure(
    node: &Node,
    sequence: &str,
    task: &str,
    phase: &str,
    error: &anyhow::Error,
) {
    relay::say(node, &format!("task {task} (1/1): failed: {error:#}")).await;
    node.say(&format!("phase {phase}: failed"));
    relay::say(node, &format!("{sequence} sequence: failed")).await;
}

pub(super) async fn drain(node: &Node) -> Result<()> {
    if !node.state().disk.files.contains_key(KUBELET_CERTIFICATE) {
        return Ok(());
    }
    node.say("task cordonAndDrainNode (1/1): waiting for node to be cordoned");
    timeout(CORDON_PATIENCE, node.when(State::node_is_cordoned))
        .await
        .ok()
        .context("context deadline exceeded")?;
    node.update(|state| state.drain = Drain::Wanted);
    if timeout(
        DRAIN_PATIENCE,
        node.when(|state| state.drain == Drain::Done),
    )
    .await
    .is_err()
    {
        node.say("WARNING: failed to evict pod: context deadline exceeded");
    }
    Ok(())
}

pub(super) async fn stop_services(node: &Node, clean: bool) {
    node.update(|state| state.stopping = true);
    if node.state().services.contains_key("kubelet") {
        node.set_finished("kubelet");
    }
    let stopped = node.when(|state| state.vip.is_none() && !state.is_running("etcd"));
    let _ = tokio::join!(
        timeout(Duration::from_secs(3), stopped),
        sys::pause(REPLY_MILLIS)
    );
    node.update(|state| state.disk.note_stop(clean));
}

fn reboot(mode: RebootMode) -> Stop {
    if mode == RebootMode::Default {
        Stop::Kexec
    } else {
        Stop::Powercycle
    }
}

/// A failure while a new system is on trial brings the old one back.
pub(super) async fn give_up(node: &Node) -> Stop {
    if node.is_on_trial() {
        node.say("reverting failed upgrade, switching to the previous system");
        node.update(|state| drop(state.disk.roll_back()));
    }
    stop_services(node, true).await;
    relay::say(node, "rebooting in 10 seconds").await;
    Stop::Powercycle
}

async fn upgrade(node: &Node, installer: &Installer, staged: bool, mode: RebootMode) -> Stop {
    node.say("upgrade sequence: 13 phase(s)");
    if !staged && let Err(error) = drain(node).await {
        report_failure(
            node,
            "upgrade",
            "cordonAndDrainNode",
            "drain (1/13)",
            &error,
        )
        .await;
        node.update(|state| state.disk.history.failed_upgrades += 1);
        return give_up(node).await;
    }
    stop_services(node, true).await;
    node.say(&format!(
        "task upgrade (1/1): performing upgrade via {:?}",
        installer.image
    ));
    install::print(node, install::greeting(installer));
    let outcome = install::upgrade(node, installer, "legacy").await;
    install::print(node, install::farewell(installer, &outcome));
    if outcome.is_err() {
        report_failure(
            node,
            "upgrade",
            "upgrade",
            "upgrade (9/13)",
            &anyhow!(install::INSTALLER_FAILED),
        )
        .await;
        return give_up(node).await;
    }
    node.say("task upgrade (1/1): upgrade successful");
    reboot(mode)
}

async fn shut_down(node: &Node, force: bool) -> Stop {
    let mut clean = true;
    Fault::StallShutdown.becomes(&node.domain.name, false).await;
    if force {
        let _ = timeout(
            POD_STOP,
            node.when(|state| state.registration.is_none_or(|node| node.cordoned)),
        )
        .await;
    } else if let Err(error) = drain(node).await {
        // The machine still powers off, but without stopping its pods.
        report_failure(
            node,
            "shutdown",
            "cordonAndDrainNode",
            "drain (2/12)",
            &error,
        )
        .await;
        clean = false;
    }
    stop_services(node, clean).await;
    Stop::PowerOff
}

async fn carry_out(node: &Node, sequence: &Sequence) -> Stop {
    match sequence {
        Sequence::Reboot(RebootMode::Force) => {
            sys::pause(REPLY_MILLIS).await;
            Stop::Powercycle
        }
        Sequence::Reboot(mode) => {
            stop_services(node, true).await;
            reboot(*mode)
        }
        Sequence::Shutdown { force } => shut_down(node, *force).await,
        Sequence::Reset(request) => reset::run(node, request).await,
        Sequence::Upgrade {
            installer,
            staged,
            mode,
        } => upgrade(node, installer, *staged, *mode).await,
        Sequence::Fatal => give_up(node).await,
    }
}

/// Waits for a sequence, and runs it unless another takes over.
pub async fn run(node: &Node) -> Stop {
    loop {
        let current = node.until(|state| state.sequence.clone()).await;
        tokio::select! {
            stop = carry_out(node, &current) => return stop,
            () = node.when(|state| state.sequence.as_ref() != Some(&current)) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reboot_does_not_interrupt_an_install_or_a_shutdown() {
        let reboot = Sequence::Reboot(RebootMode::Default);
        for (stage, sequence, rebooted) in [
            (Stage::Booting, None, true),
            (Stage::Installing, None, false),
            (
                Stage::ShuttingDown,
                Some(Sequence::Shutdown { force: true }),
                false,
            ),
        ] {
            let mut state = State {
                stage,
                sequence,
                ..State::default()
            };
            state.request(reboot.clone());
            assert_eq!(state.stage == Stage::Rebooting, rebooted, "{stage:?}");
        }
    }
}
