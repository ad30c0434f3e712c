//! Live changes for which Talos restarts the kubelet or the control plane's pods.
//!
//! They go to one node at a time, and only while the nodes that have them already are well. So a bad one breaks one
//! node, however often it is run. Nodes that are not well go first, since the change may be their cure.

use std::time::{Duration, Instant};

use milner_cli::progress;
use milner_model::{Code, Error, Layer, Node, Obstacle, Result, Role, Settings, readiness};
use milner_talos_api::Live;
use milner_talos_api::talos::Apply;

use super::restarts::{Effect, Processes, rendering_failures, trouble};
use crate::attempt::{Attempt, or_wait};
use crate::etcd_data;
use crate::session::Session;

/// Talos reacts to a config within a second. A change that has restarted nothing after this long never will.
const NO_EFFECT_AFTER: Duration = Duration::from_secs(10);

/// Makes a change in the node's turn, and waits for its effect.
pub async fn in_turn(
    session: &Session,
    node: &Node,
    effect: Effect,
    settings: &Settings,
    change: impl Future<Output = Result<Attempt>>,
) -> Result<Attempt> {
    let _turn = session.turn.lock().await;
    let live = session.look_at_all().await?;
    if !etcd_data::exists(session.scope(), &live.cluster) {
        if !etcd_data::unknown_on(session.scope(), &live.cluster).is_empty() {
            return Ok(Attempt::again("a control plane is still booting"));
        }
        // Before the bootstrap there is nothing to keep up, and nothing that could come back.
        return change.await;
    }
    match troubled_peer(session, &live, node, effect, settings).await? {
        Some(obstacle) => Ok(Attempt::Again(obstacle)),
        None => change_and_verify(session, &live, node, effect, change).await,
    }
}

async fn change_and_verify(
    session: &Session,
    live: &Live,
    node: &Node,
    effect: Effect,
    change: impl Future<Output = Result<Attempt>>,
) -> Result<Attempt> {
    let name = &node.name;
    let Some((client, old_config)) = live.client(name).zip(live.config(name)) else {
        return Ok(Attempt::Again(readiness::silence(&live.cluster, name)));
    };
    let before = async {
        Ok((
            Processes::read(client, node).await?,
            rendering_failures(client).await?,
        ))
    };
    let (old_processes, old_failures) = match before.await {
        Ok(before) => before,
        Err(error) => return or_wait(Err(error)),
    };
    if let Attempt::Again(obstacle) = change.await? {
        return Ok(Attempt::Again(obstacle));
    }

    let back = await_effect(session, node, effect, &old_processes)
        .await
        .map_err(|cause| not_back(name, &cause))?;
    let client = back.client(name).unwrap_or(client);
    for failure in rendering_failures(client).await? {
        if !old_failures.contains(&failure) {
            // Left there, it would pass for done, and take the node down at its next boot.
            client.apply(old_config, Apply::Live).await?;
            let failure = milner_diagnose::scrub(&back.secret_values(name).hide(&failure));
            return Err(unusable(name, &failure));
        }
    }
    progress::say(format!("{name}: the change has taken effect"));
    Ok(Attempt::Done)
}

/// Why it is not this node's turn. One that is well waits for every peer. One that is not waits only for
/// those of this run that have the change already, which may be what has broken them.
async fn troubled_peer(
    session: &Session,
    live: &Live,
    node: &Node,
    effect: Effect,
    settings: &Settings,
) -> Result<Option<Obstacle>> {
    let is_well = or_wait(trouble(live, node).await)?.is_none();
    for other in &session.doc.spec.nodes {
        let name = &other.name;
        let is_peer = *name != node.name
            && live.cluster.facts(name).is_some()
            && (effect.kubelet || other.role == Role::ControlPlane);
        if !is_peer {
            continue;
        }
        let counts = is_well
            || (session.doc.is_selected(name) && !awaits_its_turn(session, live, other, settings)?);
        if counts && let Some(trouble) = or_wait(trouble(live, other).await)? {
            let layer = Layer::Other(format!("its turn comes once {name} is well"));
            return Ok(Some(layer.because(trouble)));
        }
    }
    Ok(None)
}

fn awaits_its_turn(
    session: &Session,
    live: &Live,
    node: &Node,
    settings: &Settings,
) -> Result<bool> {
    let rendered = session.renderer()?.render(node, settings)?;
    let wanted = live.at_its_versions(session.scope(), node, settings, &rendered);
    let state = live.compare(node, &wanted);
    Ok(state.is_some_and(|state| Effect::of(node, &state).is_some()))
}

/// Waits for the restart to begin, and then for the node to be well. Returns the look that shows it so.
async fn await_effect(
    session: &Session,
    node: &Node,
    effect: Effect,
    before: &Processes,
) -> Result<Live> {
    let name = &node.name;
    let began = Instant::now();
    let mut waiter = session.waiter();
    let heartbeat = async |live: &Live| {
        if !effect.kubelet {
            return None;
        }
        let kube_node = live.cluster.kube_node(name)?;
        live.api.as_ref()?.heartbeat(&kube_node.name).await.ok()?
    };
    let old_heartbeat = loop {
        let live = session.look().await?;
        if before.have_restarted(&live, node, effect).await || began.elapsed() > NO_EFFECT_AFTER {
            break heartbeat(&live).await;
        }
        waiter
            .pause_for(name, Obstacle::other("Talos is taking the change"))
            .await?;
    };
    loop {
        let live = session.look().await?;
        let obstacle = match or_wait(trouble(&live, node).await)? {
            Some(trouble) => trouble,
            None if old_heartbeat.is_none() || heartbeat(&live).await > old_heartbeat => {
                return Ok(live);
            }
            None => Obstacle::other("its kubelet has not reached the API server since its restart"),
        };
        waiter.pause_for(name, obstacle).await?;
    }
}

fn not_back(name: &str, cause: &Error) -> Error {
    Error::failed(
        Code::ChangeFailed,
        format!(
            "{name} did not come back from the change to its config, and no further node gets it: {cause}"
        ),
        format!(
            "`just logs {name} kubelet` and `kubectl -n kube-system get pods` show why\n\
             correct the patch or take it out; `just up` then mends this node first"
        ),
    )
}

fn unusable(name: &str, failure: &str) -> Error {
    Error::failed(
        Code::ChangeFailed,
        format!(
            "Talos accepted the change to {name} and cannot use it, so the node has its old config back:\n  {failure}"
        ),
        "correct the patch, then run `just up`; no further node has got it",
    )
}
