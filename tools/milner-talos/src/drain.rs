//! `milner-talos drain`.

use std::time::Duration;

use milner_client::Live;
use milner_core::{Action, Change, Impact, Resource, Result, progress};
use milner_plan::quorum::Voters;
use milner_plan::{domains, rebuild};

use crate::patience::Patience;
use crate::run::Run;

/// How long etcd and the API get to settle, after an election or a changed config.
const SETTLE_LIMIT: Duration = Duration::from_secs(60);

impl Run<'_> {
    pub async fn drain(&self) -> Result<()> {
        let doc = &self.doc;
        for name in &doc.select {
            if ![domains::replace(name), rebuild::removal(doc, name)]
                .iter()
                .any(|it| it.impact != Impact::Safe && self.input.allows(doc, it))
            {
                self.input.require(doc, [&domains::restart(name)])?;
            }
        }
        self.secrets()?;
        let live = self.settled(|mut voters| doc.select.iter().try_for_each(|name| voters.stop(name))).await?;
        for name in &doc.select {
            let has_room =
                live.cluster.nodes.keys().any(|other| !doc.is_selected(other) && live.cluster.takes_pods(other));
            if has_room {
                self.evict(&live, name).await?;
            } else if live.cluster.is_alive(name) {
                progress::say(format!("{name}: its pods have nowhere to go, so they are shut down with it"));
                name_bare_pods(&live, name).await;
            }
            self.hand_over(&live, name).await;
        }
        Ok(())
    }

    /// Looks until `check` accepts etcd's voters and the API answers. Only members that answer are waited for.
    pub async fn settled(&self, check: impl Fn(Voters) -> Result<()>) -> Result<Live> {
        let mut patience = Patience::new(self.input.timeout.min(SETTLE_LIMIT));
        let mut looked_twice = false;
        loop {
            let live = self.look_at_all().await?;
            let cluster = &live.cluster;
            let voters = Voters::new(&self.doc, cluster, &[], |name| cluster.is_healthy_member(name));
            let settling = voters.down().filter(|name| cluster.facts(name).is_some());
            let settling: Vec<_> = settling.map(|name| (name, "etcd is not healthy".to_owned())).collect();
            // One missed answer must not cost a live node its drain, nor a healthy cluster a refusal.
            let seems_dead = |name: &String| cluster.facts(name).is_none() && self.not_running(name).is_none();
            if !looked_twice && cluster.nodes.keys().any(seems_dead) {
                looked_twice = true;
                continue;
            }
            match (check(voters.clone()), &cluster.kubernetes) {
                (Err(refusal), _) if settling.is_empty() => return Err(refusal),
                (Err(refusal), _) => patience.pause(settling).await.map_err(|_| refusal)?,
                (Ok(()), Err(reason)) if cluster.members().is_some() => {
                    // The restart may be the very thing that repairs the API server.
                    if patience.pause([("Kubernetes", format!("it does not answer: {reason}"))]).await.is_err() {
                        return Ok(live);
                    }
                }
                (Ok(()), _) => return Ok(live),
            }
        }
    }

    /// Evicts a live node's pods. If that fails, the node is left as it was.
    pub async fn evict(&self, live: &Live, name: &str) -> Result<()> {
        let Some(api) = live.api.as_ref().filter(|_| live.cluster.is_alive(name)) else {
            return Ok(());
        };
        let limit = self.input.timeout.min(Duration::from_secs(self.doc.cluster.drain_seconds));
        let kube_name = live.cluster.kube_name(name);
        name_bare_pods(live, name).await;
        let drained = api.drain(kube_name, limit, |pods| {
            progress::say(format!(
                "draining {name}: {}",
                pods.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
            ));
        });
        if let Err(error) = drained.await {
            let _ = api.uncordon(kube_name).await;
            return Err(error);
        }
        self.did(Change::new(Action::Drain, Resource::Node, name).impact(Impact::Restart));
        Ok(())
    }

    /// Spares the others an election timeout. If it fails, they elect a leader anyway.
    pub async fn hand_over(&self, live: &Live, name: &str) {
        let has_peers = live.cluster.members().is_some_and(|members| members.len() > 1);
        if let Some(client) = live.client(name).filter(|_| has_peers && live.cluster.is_healthy_member(name)) {
            let _ = client.etcd_forfeit_leadership().await;
        }
    }
}

async fn name_bare_pods(live: &Live, name: &str) {
    let Some(api) = &live.api else { return };
    match api.bare_pods(live.cluster.kube_name(name)).await {
        Ok(pods) if pods.is_empty() => {}
        Ok(pods) => progress::warn(format!("{name}: no controller will bring back {}", pods.join(", "))),
        Err(error) => progress::warn(format!("{name}: pods that have no controller will not come back; {error}")),
    }
}
