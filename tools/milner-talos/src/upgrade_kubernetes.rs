//! `milner-talos upgrade-kubernetes`. It walks through every part each time, so an interrupted run resumes.

use futures::future::try_join_all;
use milner_client::talos::Apply;
use milner_client::{CallResult, Failure, Live};
use milner_core::images::Component;
use milner_core::pipe::{Input, Output};
use milner_core::{Action, Change, Error, Impact, Resource, Result, progress};
use milner_plan::upgrades::{KubernetesUpgrade, Replacement};

use crate::run::Run;
use crate::upgrade::health::or_wait;

#[derive(clap::Args)]
pub struct Options {}

const KUBERNETES: &str = "Kubernetes";

pub fn run(input: &Input, _options: &Options) -> Result<Output> {
    Run::locked(input, async |run| {
        if !run.doc.selects_all() {
            return Err(Error::input(
                "usage",
                "Kubernetes is upgraded on every node or none",
                "leave out --node and --role",
            ));
        }
        let (live, left) = run.upgrades_left().await?;
        let Some(upgrade) = &left.kubernetes else {
            return Ok(());
        };
        left.kubernetes_must_wait.map_or(Ok(()), Err)?;
        let change = upgrade.change(&run.doc);
        run.input.require(&run.doc, [&change])?;
        run.pull_images(&live, upgrade).await?;
        run.roll_out(upgrade).await.map_err(|cause| halted(upgrade, &cause))?;
        run.did(change);
        Ok(())
    })
}

impl Run<'_> {
    /// Before anything changes, so that a version that does not exist costs nothing.
    async fn pull_images(&self, live: &Live, upgrade: &KubernetesUpgrade) -> Result<()> {
        progress::say(format!("pulling the images of Kubernetes {}", upgrade.to));
        let pulls = live.cluster.nodes.keys().filter_map(|name| Some((name, live.client(name)?))).map(
            async |(name, client)| {
                for it in upgrade.replacements.iter().filter(|it| it.node == *name && it.from != it.to) {
                    self.pull(name, async || client.pull_component(it.component, &it.to, self.input.timeout).await)
                        .await?;
                }
                Result::<()>::Ok(())
            },
        );
        try_join_all(pulls).await.map(drop).map_err(|cause| {
            let hint = "check that kubernetes_version names a release, and that the nodes can reach their registries";
            Error::failed("upgrade-failed", format!("Kubernetes was not upgraded to {}: {cause}", upgrade.to), hint)
        })
    }

    async fn roll_out(&self, upgrade: &KubernetesUpgrade) -> Result<()> {
        self.mark(true).await?;
        for replacement in &upgrade.replacements {
            self.until_done(&replacement.node, async |live| self.replace(live, replacement).await).await?;
        }
        self.update_manifests(upgrade).await?;
        self.mark(false).await
    }

    /// Tries `part` whenever every node is ready, until it has nothing left to wait for.
    async fn until_done(
        &self,
        subject: &str,
        mut part: impl AsyncFnMut(&Live) -> CallResult<Option<String>>,
    ) -> Result<()> {
        let mut patience = self.patience();
        loop {
            let live = self.look_at_all().await?;
            let mut obstacles = self.unready(&live);
            if obstacles.is_empty() {
                let Some(obstacle) = or_wait(part(&live).await)? else { return Ok(()) };
                obstacles.push((subject, obstacle));
            }
            patience.pause(obstacles).await?;
        }
    }

    /// The nodes' configs do not show whether the last component has started, or the manifests were applied.
    async fn mark(&self, upgrading: bool) -> Result<()> {
        self.until_done(KUBERNETES, async |live| {
            let (Some(api), Ok(kubernetes)) = (&live.api, &live.cluster.kubernetes) else { return Ok(no_answer()) };
            for node in kubernetes.nodes.values().filter(|node| node.upgrading != upgrading) {
                api.mark_upgrading(&node.name, upgrading).await?;
            }
            Ok(None)
        })
        .await
    }

    async fn replace(
        &self,
        live: &Live,
        Replacement { node, component, from, to }: &Replacement,
    ) -> CallResult<Option<String>> {
        let (Some(api), Some(client), Some(facts)) = (&live.api, live.client(node), live.cluster.facts(node)) else {
            return Ok(no_answer());
        };
        if facts.images.components.get(component) != Some(to)
            && let Some(config) = live.with_image(node, *component, to)
        {
            client.apply(&config, Apply::Live).await?;
            self.did(
                Change::new(Action::Update, Resource::MachineConfig, node)
                    .field(component, from, to)
                    .impact(Impact::Restart),
            );
        }
        match component {
            // It is a DaemonSet, which the manifests replace.
            Component::Proxy => Ok(None),
            Component::Kubelet => {
                let reported = live.cluster.kube_node(node).and_then(|it| it.version.as_ref()?.parse().ok());
                Ok((reported != to.kubernetes_version()).then(|| format!("its kubelet does not run {to} yet")))
            }
            // The nodes were last seen ready before the change.
            _ if facts.images.components.get(component) != Some(to) => {
                Ok(Some(format!("{component} does not run {to} yet")))
            }
            _ => api.static_pod_trouble(live.cluster.kube_name(node), *component, to).await,
        }
    }

    async fn update_manifests(&self, upgrade: &KubernetesUpgrade) -> Result<()> {
        let proxy = upgrade.replacements.iter().find(|it| it.component == Component::Proxy);
        let source = proxy.map(|it| &it.node).or(self.doc.control_planes().next().map(|node| &node.name));
        let mut rollouts = Vec::new();
        self.until_done(KUBERNETES, async |live| {
            let (Some(api), Some(client)) = (&live.api, source.and_then(|name| live.client(name))) else {
                return Ok(no_answer());
            };
            let manifests = client.manifests().await?;
            if manifests.is_empty() || manifests.proxy_image().zip(proxy).is_some_and(|(image, it)| image != it.to.0) {
                return Ok(Some("Talos has not rendered the new manifests yet".into()));
            }
            match api.apply_manifests(&manifests).await {
                // A kind is unknown for a moment after its definition is applied.
                Err(error) if error.failure == Failure::NotFound => return Ok(Some(error.to_string())),
                outcome => rollouts = outcome?,
            }
            Ok(None)
        })
        .await?;
        self.did(
            Change::new(Action::Update, Resource::Cluster, &self.doc.cluster.name).note("its bootstrap manifests"),
        );
        self.until_done(KUBERNETES, async |live| {
            let Some(api) = &live.api else { return Ok(no_answer()) };
            Ok(try_join_all(rollouts.iter().map(|it| api.rollout_trouble(it))).await?.into_iter().flatten().next())
        })
        .await
    }
}

fn no_answer() -> Option<String> {
    Some("it does not answer".into())
}

fn halted(upgrade: &KubernetesUpgrade, cause: &Error) -> Error {
    Error::failed(
        "upgrade-failed",
        format!("the upgrade of Kubernetes to {} stops here, and what comes later is not touched: {cause}", upgrade.to),
        "`kubectl -n kube-system get pods` and `just logs NODE kubelet` show why; a patch may set a flag that this \
         release has dropped\n`just up` applies a corrected patch and carries on from here",
    )
}
