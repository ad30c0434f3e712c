//! `milner-talos upgrade`. Each part looks before it acts, so an interrupted run resumes.

pub mod health;

use milner_client::talos::Client;
use milner_client::talos::upgrade::Pulled;
use milner_client::{CallResult, Failure, Live};
use milner_core::pipe::{Input, Output};
use milner_core::{Error, Node, Result, progress};
use milner_plan::cluster::{Facts, RUNNING};
use milner_plan::nodes;
use milner_plan::quorum::Voters;
use milner_plan::upgrades::{self, TalosUpgrade};

use crate::run::{Run, silence};
use health::or_wait;

#[derive(clap::Args)]
pub struct Options {}

pub fn run(input: &Input, _options: &Options) -> Result<Output> {
    Run::locked(input, async |run| {
        loop {
            let (live, left) = run.upgrades_left().await?;
            let Some(next) = left.talos.first() else {
                return Ok(());
            };
            left.talos_must_wait.map_or(Ok(()), Err)?;
            run.input.require(&run.doc, &left.talos.iter().map(TalosUpgrade::change).collect::<Vec<_>>())?;
            run.upgrade(&live, next).await?;
            if left.talos.len() == 1 {
                return Ok(());
            }
        }
    })
}

impl Run<'_> {
    async fn upgrade(&self, live: &Live, upgrade: &TalosUpgrade) -> Result<()> {
        let (name, cluster) = (upgrade.node.as_str(), &live.cluster);
        let ((node, client), before) = (self.doc.node(name).zip(live.client(name)).zip(cluster.facts(name)))
            .ok_or_else(|| not_begun(upgrade, &silence(live, name), Cause::Node))?;
        Voters::new(&self.doc, cluster, &[], |name| cluster.is_healthy_member(name)).stop(name)?;

        // A second install would replace the running system, which is the one to fall back on.
        let is_installed = cluster.kube_node(name).is_some_and(|it| it.installed.as_ref() == Some(&upgrade.image));
        let pulled = if upgrade.is_legacy() || is_installed {
            None
        } else {
            progress::say(format!("{name}: pulling {}", upgrade.image));
            let pull = self.pull(name, async || client.pull_installer(&upgrade.image, self.input.timeout).await);
            Some(pull.await.map_err(|it| not_begun(upgrade, &it, Cause::Pull))?)
        };
        if cluster.has_room_besides(name) {
            self.evict(live, name).await?;
        }
        if let Err(error) = self.set_off(live, client, upgrade, pulled.as_ref()).await {
            if let Some(api) = &live.api {
                let _ = api.uncordon(cluster.kube_name(name)).await;
            }
            return Err(error);
        }

        let after = self.await_return(node, before).await.map_err(|cause| not_back(upgrade, &cause))?;
        if !upgrade.has_reached(&after) {
            return Err(fell_back(upgrade, &after));
        }
        self.did(upgrade.change());
        Ok(())
    }

    /// Ends once the node is on its way to a reboot into the new system.
    async fn set_off(
        &self,
        live: &Live,
        client: &Client,
        upgrade: &TalosUpgrade,
        pulled: Option<&Pulled>,
    ) -> Result<()> {
        let (name, limit) = (upgrade.node.as_str(), self.input.timeout);
        if upgrade.is_legacy() {
            self.hand_over(live, name).await;
            progress::say(format!("{name}: installing {}", upgrade.image));
            // Talos checks every member of etcd once, and one slow answer is enough for it to refuse.
            return self.once_it_may(upgrade, Cause::Pull, async || client.upgrade(&upgrade.image, limit).await).await;
        }
        if let Some(pulled) = pulled {
            progress::say(format!("{name}: installing {}", upgrade.image));
            // The installer of a run that was killed goes on to its end.
            self.once_it_may(upgrade, Cause::Installer, async || client.install_upgrade(pulled, limit).await).await?;
            if let Some(api) = &live.api {
                // Without the mark, an interrupted run only installs once more.
                let _ = api.mark_installed(live.cluster.kube_name(name), Some(&upgrade.image)).await;
            }
        }
        // Minutes have passed since the last look, and only the legacy call checks etcd on the node.
        let now = self.settled(|mut voters| voters.stop(name)).await?;
        progress::say(format!("{name}: rebooting into Talos {}", upgrade.to));
        self.hand_over(&now, name).await;
        Ok(client.reboot().await?)
    }

    /// Repeats a call for as long as Talos refuses it for now. `cause` is that of any other refusal.
    async fn once_it_may(
        &self,
        upgrade: &TalosUpgrade,
        cause: Cause,
        call: impl AsyncFn() -> CallResult<()>,
    ) -> Result<()> {
        let mut patience = self.patience();
        loop {
            let Err(error) = call().await else { return Ok(()) };
            let cause = match error.failure {
                Failure::Unreachable | Failure::Timeout => Cause::Node,
                _ if error.detail.contains("etcd") || error.detail.contains("upgrade mutex") => Cause::Etcd,
                _ => cause,
            };
            if error.failure != Failure::NotNow {
                return Err(not_begun(upgrade, &error, cause));
            }
            let pause = patience.pause([(upgrade.node.as_str(), error.detail)]);
            pause.await.map_err(|timeout| not_begun(upgrade, &timeout, cause))?;
        }
    }

    /// Waits until the node has booted again and is ready, whichever system it runs, and lifts our cordon.
    async fn await_return(&self, node: &Node, before: &Facts) -> Result<Facts> {
        let name = node.name.as_str();
        let mut patience = self.patience();
        loop {
            let live = self.look().await?;
            let obstacle = match live.cluster.facts(name) {
                Some(facts) if facts.boot_id.is_some() && facts.boot_id != before.boot_id => {
                    let obstacle = match upgrades::obstacle(&live.cluster, node) {
                        None => or_wait(self.release(&live, node).await.map(|()| None))?,
                        obstacle => obstacle,
                    };
                    let Some(obstacle) = obstacle else { return Ok(facts.clone()) };
                    obstacle
                }
                Some(facts) if facts.stage == RUNNING => "it has not rebooted yet".into(),
                _ => silence(&live, name),
            };
            patience.pause([(name, obstacle)]).await?;
        }
    }

    async fn release(&self, live: &Live, node: &Node) -> CallResult<()> {
        if let Some(api) = &live.api {
            let name = live.cluster.kube_name(&node.name);
            api.mark_installed(name, None).await?;
            if api.uncordon(name).await? {
                self.did(nodes::uncordon(node));
            }
        }
        Ok(())
    }
}

fn halted(message: String, hint: String) -> Error {
    Error::failed("upgrade-failed", format!("{message}\nthe upgrade stops here, and no further node is touched"), hint)
}

/// What keeps an upgrade from beginning.
#[derive(Clone, Copy)]
enum Cause {
    Node,
    Pull,
    Etcd,
    Installer,
}

fn not_begun(TalosUpgrade { node, from, to, .. }: &TalosUpgrade, error: &dyn std::fmt::Display, cause: Cause) -> Error {
    let fix = match cause {
        Cause::Node => format!("`just doctor` says why {node} does not answer"),
        Cause::Pull => "check that the image exists, and that the node can reach the Image Factory".into(),
        Cause::Etcd => "every member of etcd must be healthy; `just health` names the one that is not".into(),
        Cause::Installer => format!("`just logs {node}` shows what the installer said; its old system is untouched"),
    };
    halted(
        format!("{node} was not upgraded to Talos {to}: {error}"),
        format!("{fix}\n`just up` tries again; to give up, set the config back to Talos {from}"),
    )
}

fn not_back(TalosUpgrade { node, to, .. }: &TalosUpgrade, cause: &Error) -> Error {
    halted(
        format!("{node} did not come back from its upgrade to Talos {to}: {cause}"),
        format!(
            "`just doctor` and `just console {node} --log` show how far it got, and `just up` carries on once it is back\n\
             `talosctl rollback` starts its previous system, and `just rebuild {node}` installs it anew"
        ),
    )
}

fn fell_back(upgrade: &TalosUpgrade, after: &Facts) -> Error {
    let TalosUpgrade { node, from, image, .. } = upgrade;
    halted(
        format!("{node} came back with its old system, Talos {}: {image} failed to install or to boot", after.version),
        format!(
            "`just console {node} --log` shows why, and `just up` tries again; to give up, set the config back to Talos {from}"
        ),
    )
}
