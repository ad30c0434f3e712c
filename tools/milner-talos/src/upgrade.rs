//! `milner-talos upgrade`: upgrades Talos, one node at a time.
//!
//! Each part looks before it acts, so an interrupted run resumes.

use std::fmt::Display;

use milner_cli::{board, progress};
use milner_model::cluster::{Facts, Stage};
use milner_model::{Code, Error, Node, Obstacle, Readiness, Result, readiness};
use milner_plan::quorum::Voters;
use milner_plan::upgrades::TalosUpgrade;
use milner_plan::{nodes, upgrades};
use milner_talos_api::talos::Client;
use milner_talos_api::talos::upgrade::Pulled;
use milner_talos_api::{CallResult, Failure, Live};

use crate::attempt::{Attempt, or_wait};
use crate::session::Session;
use crate::{disruption, upgrading};

pub async fn run(session: &mut Session) -> Result<()> {
    loop {
        let (live, left) = upgrading::find_left(session).await?;
        let Some(next) = left.talos.first() else {
            return Ok(());
        };
        if let Some(refusal) = left.talos_must_wait {
            return Err(refusal);
        }
        let changes: Vec<_> = left.talos.iter().map(TalosUpgrade::change).collect();
        session.require(&changes)?;
        upgrade_node(session, &live, next).await?;
        if left.talos.len() == 1 {
            return Ok(());
        }
    }
}

async fn upgrade_node(session: &Session, live: &Live, upgrade: &TalosUpgrade) -> Result<()> {
    let name = &upgrade.node;
    let cluster = &live.cluster;
    let (Some(node), Some(client), Some(before)) = (
        session.doc.spec.node(name),
        live.client(name),
        cluster.facts(name),
    ) else {
        return Err(not_begun(
            upgrade,
            readiness::silence(cluster, name),
            Cause::Node,
        ));
    };
    disruption::voters(session.scope(), cluster).stop(name)?;

    // A second install would replace the running system, which is the one to fall back on.
    let is_installed = cluster
        .kube_node(name)
        .is_some_and(|node| node.installed.as_ref() == Some(&upgrade.image));
    let mut pulled = None;
    if !upgrade.is_legacy() && !is_installed {
        pulled = Some(pull_installer(session, client, upgrade).await?);
    }
    if cluster.has_room_besides(name) {
        disruption::evict(session, live, name).await?;
    }
    if let Err(error) = install_and_reboot(session, live, client, upgrade, pulled).await {
        if let Some(api) = &live.api {
            let _ = api.uncordon(cluster.kube_name(name)).await;
        }
        return Err(error);
    }

    let after = await_return(session, node, before)
        .await
        .map_err(|cause| not_back(upgrade, &cause))?;
    if !upgrade.has_reached(&after) {
        return Err(fell_back(upgrade, &after));
    }
    session.did(upgrade.change());
    Ok(())
}

async fn pull_installer(
    session: &Session,
    client: &Client,
    upgrade: &TalosUpgrade,
) -> Result<Pulled> {
    let TalosUpgrade { node, image, .. } = upgrade;
    progress::say(format!("{node}: pulling {image}"));
    let call = || client.pull_installer(image, session.input.timeout);
    upgrading::pull(session, node, call)
        .await
        .map_err(|cause| not_begun(upgrade, cause, Cause::Pull))
}

/// Ends once the node is on its way to a reboot into the new system.
async fn install_and_reboot(
    session: &Session,
    live: &Live,
    client: &Client,
    upgrade: &TalosUpgrade,
    pulled: Option<Pulled>,
) -> Result<()> {
    let TalosUpgrade {
        node, image, to, ..
    } = upgrade;
    let limit = session.input.timeout;
    let announce = || {
        board::talos_reports(node, Some(Readiness::Installing));
        progress::say(format!("{node}: installing {image}"));
    };
    if upgrade.is_legacy() {
        disruption::forfeit_leadership(live, node).await;
        announce();
        // Talos checks every member of etcd once, and one slow answer is enough for it to refuse.
        let call = || client.upgrade(image, limit);
        return call_until_accepted(session, upgrade, Cause::Pull, call).await;
    }
    if let Some(pulled) = &pulled {
        announce();
        // The installer of a run that was killed goes on to its end.
        let call = || client.install_upgrade(pulled, limit);
        call_until_accepted(session, upgrade, Cause::Installer, call).await?;
        if let Some(api) = &live.api {
            // Without the mark, an interrupted run only installs once more.
            let _ = api
                .mark_installed(live.cluster.kube_name(node), Some(image))
                .await;
        }
    }
    // Minutes have passed since the last look, and only the legacy call checks etcd on the node.
    let now = disruption::settled(session, Voters::stop, &[node]).await?;
    progress::say(format!("{node}: rebooting into Talos {to}"));
    disruption::forfeit_leadership(&now, node).await;
    Ok(client.reboot().await?)
}

/// Repeats a call for as long as Talos refuses it for now. `cause` is that of any other refusal.
async fn call_until_accepted(
    session: &Session,
    upgrade: &TalosUpgrade,
    cause: Cause,
    call: impl AsyncFn() -> CallResult<()>,
) -> Result<()> {
    let mut waiter = session.waiter();
    while let Err(error) = call().await {
        let cause = match error.failure {
            Failure::Unreachable | Failure::Timeout => Cause::Node,
            _ if error.detail.contains("etcd") || error.detail.contains("upgrade mutex") => {
                Cause::Etcd
            }
            _ => cause,
        };
        if error.failure != Failure::NotNow {
            return Err(not_begun(upgrade, error, cause));
        }
        let pause = waiter.pause_for(&upgrade.node, Obstacle::other(error.detail));
        pause
            .await
            .map_err(|timeout| not_begun(upgrade, timeout, cause))?;
    }
    Ok(())
}

/// Waits until the node has booted again and is ready, whichever system it runs, and lifts our cordon.
async fn await_return(session: &Session, node: &Node, before: &Facts) -> Result<Facts> {
    let name = &node.name;
    let mut waiter = session.waiter();
    loop {
        let live = session.look().await?;
        session.show(&live);
        let obstacle = match live.cluster.facts(name) {
            Some(facts) if facts.boot_id.is_some() && facts.boot_id != before.boot_id => {
                match or_wait(uncordon_if_ready(session, &live, node).await)? {
                    Attempt::Done => return Ok(facts.clone()),
                    Attempt::Again(obstacle) => obstacle,
                }
            }
            Some(facts) if facts.stage == Stage::Running => {
                Obstacle::other("it has not rebooted yet")
            }
            _ => readiness::silence(&live.cluster, name),
        };
        waiter.pause_for(name, obstacle).await?;
    }
}

async fn uncordon_if_ready(session: &Session, live: &Live, node: &Node) -> CallResult<Attempt> {
    if let Some(obstacle) = upgrades::obstacle(&live.cluster, node) {
        return Ok(Attempt::Again(obstacle));
    }
    if let Some(api) = &live.api {
        let name = live.cluster.kube_name(&node.name);
        api.mark_installed(name, None).await?;
        if api.uncordon(name).await? {
            session.did(nodes::uncordon(node));
        }
    }
    Ok(Attempt::Done)
}

fn halted(message: String, hint: String) -> Error {
    Error::failed(
        Code::UpgradeFailed,
        format!("{message}\nthe upgrade stops here, and no further node is touched"),
        hint,
    )
}

/// What keeps an upgrade from beginning.
#[derive(Clone, Copy)]
enum Cause {
    Node,
    Pull,
    Etcd,
    Installer,
}

fn not_begun(upgrade: &TalosUpgrade, error: impl Display, cause: Cause) -> Error {
    let TalosUpgrade { node, from, to, .. } = upgrade;
    let fix = match cause {
        Cause::Node => format!("`just doctor` says why {node} does not answer"),
        Cause::Pull => {
            "check that the image exists, and that the node can reach the Image Factory".into()
        }
        Cause::Etcd => {
            "every member of etcd must be healthy; `just health` names the one that is not".into()
        }
        Cause::Installer => {
            format!("`just logs {node}` shows what the installer said; its old system is untouched")
        }
    };
    halted(
        format!("{node} was not upgraded to Talos {to}: {error}"),
        format!("{fix}\n`just up` tries again; to give up, set the config back to Talos {from}"),
    )
}

fn not_back(upgrade: &TalosUpgrade, cause: &Error) -> Error {
    let TalosUpgrade { node, to, .. } = upgrade;
    halted(
        format!("{node} did not come back from its upgrade to Talos {to}: {cause}"),
        format!(
            "`just doctor` and `just console {node} --log` show how far it got, and `just up` carries on once it is back\n\
             `talosctl rollback` starts its previous system, and `just rebuild {node}` installs it anew"
        ),
    )
}

fn fell_back(upgrade: &TalosUpgrade, after: &Facts) -> Error {
    let TalosUpgrade {
        node, from, image, ..
    } = upgrade;
    halted(
        format!(
            "{node} came back with its old system, Talos {}: {image} failed to install or to boot",
            after.version
        ),
        format!(
            "`just console {node} --log` shows why, and `just up` tries again; to give up, set the config back to Talos {from}"
        ),
    )
}
