//! What comes before a node goes down: a settled etcd, the eviction of its pods, and another leader.

use std::time::Duration;

use milner_cli::progress;
use milner_model::cluster::Cluster;
use milner_model::{Action, Change, Impact, Layer, Resource, Result, Scope};
use milner_plan::quorum::Voters;
use milner_talos_api::Live;
use milner_talos_api::kubernetes::Budgets;

use crate::session::Session;

/// How long etcd and the API get to settle, after an election or a changed config.
const SETTLE_LIMIT: Duration = Duration::from_secs(60);

/// etcd's voters, of which the healthy ones count as up.
pub fn voters(scope: Scope, cluster: &Cluster) -> Voters {
    Voters::new(scope, cluster, &[], |name| cluster.is_healthy_member(name))
}

/// Looks until etcd can bear `loss` for all of these nodes, and the API answers.
///
/// `loss` is [`Voters::stop`] or [`Voters::remove`]. Only members that answer are waited for.
pub async fn settled(
    session: &Session,
    loss: fn(&mut Voters, &str) -> Result<()>,
    names: &[impl AsRef<str>],
) -> Result<Live> {
    let mut waiter = session.short_waiter(SETTLE_LIMIT);
    let mut looked_twice = false;
    loop {
        let live = session.look_at_all().await?;
        let cluster = &live.cluster;
        // One missed answer must not cost a live node its drain, nor a healthy cluster a refusal.
        let seems_dead = |name: &String| cluster.facts(name).is_none() && !session.is_off(name);
        if !looked_twice && cluster.nodes.keys().any(seems_dead) {
            looked_twice = true;
            continue;
        }

        let before = voters(session.scope(), cluster);
        let mut after = before.clone();
        if let Err(refusal) = names
            .iter()
            .try_for_each(|name| loss(&mut after, name.as_ref()))
        {
            let mut settling = Vec::new();
            for name in before.down().chain(before.learners()) {
                if cluster.facts(name).is_some() {
                    settling.push((name, Layer::Etcd.into()));
                }
            }
            if settling.is_empty() || waiter.pause(settling).await.is_err() {
                return Err(refusal);
            }
        } else if let Err(reason) = &cluster.kubernetes
            && cluster.members().is_some()
        {
            let pause = waiter.pause_for("the cluster", Layer::Kubernetes.because(reason));
            // The restart may be the very thing that repairs the API server.
            if pause.await.is_err() {
                return Ok(live);
            }
        } else {
            return Ok(live);
        }
    }
}

/// Evicts a live node's pods. If that fails, the node is left as it was.
pub async fn evict(session: &Session, live: &Live, name: &str) -> Result<()> {
    drain(session, live, name, Budgets::Respect).await
}

/// The same for a node that keeps running. Pods with nowhere to go are stopped as a shutdown would
/// stop them: no disruption budget could ever allow it.
pub async fn clear(session: &Session, live: &Live, name: &str) -> Result<()> {
    if live.cluster.has_room_besides(name) {
        return evict(session, live, name).await;
    }
    drain(session, live, name, Budgets::Ignore).await
}

async fn drain(session: &Session, live: &Live, name: &str, budgets: Budgets) -> Result<()> {
    let Some(api) = &live.api else { return Ok(()) };
    if !live.cluster.is_alive(name) {
        return Ok(());
    }
    let limit =
        Duration::from_secs(session.doc.spec.cluster.drain_seconds).min(session.input.timeout);
    let kube_name = live.cluster.kube_name(name);
    warn_of_bare_pods(live, name).await;
    let drained = api.drain(kube_name, budgets, limit, |pods| {
        let pods: Vec<_> = pods.iter().map(ToString::to_string).collect();
        progress::say(format!("draining {name}: {}", pods.join(", ")));
    });
    if let Err(error) = drained.await {
        let _ = api.uncordon(kube_name).await;
        return Err(error);
    }
    session.did(Change::new(Action::Drain, Resource::Node, name).impact(Impact::Restart));
    Ok(())
}

/// Spares the others an election timeout. If it fails, they elect a leader anyway.
pub async fn forfeit_leadership(live: &Live, name: &str) {
    if let Some(members) = live.cluster.members()
        && members.len() > 1
        && live.cluster.is_healthy_member(name)
        && let Some(client) = live.client(name)
    {
        let _ = client.etcd_forfeit_leadership().await;
    }
}

pub async fn warn_of_bare_pods(live: &Live, name: &str) {
    let Some(api) = &live.api else { return };
    match api.bare_pods(live.cluster.kube_name(name)).await {
        Ok(pods) if pods.is_empty() => {}
        Ok(pods) => progress::warn(format!(
            "{name}: no controller will bring back {}",
            pods.join(", ")
        )),
        Err(error) => progress::warn(format!(
            "{name}: pods that have no controller will not come back; {error}"
        )),
    }
}
