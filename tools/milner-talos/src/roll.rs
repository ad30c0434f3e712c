//! Live changes for which Talos restarts the kubelet or the control plane's pods.
//!
//! They go to one node at a time, and only while the nodes that have them already are well. So a bad one breaks one
//! node, however often it is run. Nodes that are not well go first, since the change may be their cure.

mod signs;

use std::time::{Duration, Instant};

use milner_client::talos::{Apply, Client};
use milner_client::{CallResult, Live, Renderer};
use milner_core::{Error, Node, Restarts, Result, Role, Settings, progress};
use milner_plan::nodes::ConfigState;
use milner_plan::quorum;
use signs::{Marks, rendering_failures, trouble};

use crate::run::{Run, silence};
use crate::upgrade::health::or_wait;

/// Talos reacts to a config within a second. A change that has restarted nothing after this long never will.
const NO_EFFECT_AFTER: Duration = Duration::from_secs(10);

/// What a change restarts on one node.
#[derive(Clone, Copy)]
pub struct Effect {
    kubelet: bool,
    control_plane: bool,
}

impl Effect {
    /// `None` if nothing restarts, or nothing before a reboot.
    pub fn of(node: &Node, state: &ConfigState) -> Option<Self> {
        let kubelet = state.restarts(Restarts::Kubelet);
        let control_plane = node.role == Role::ControlPlane && state.restarts(Restarts::ControlPlane);
        ((kubelet || control_plane) && !state.needs_reboot()).then_some(Self { kubelet, control_plane })
    }
}

/// A node as it was just before its change.
struct Before {
    marks: Marks,
    failures: Vec<String>,
}

impl Before {
    async fn read(client: &Client, node: &Node) -> CallResult<Self> {
        Ok(Self { marks: Marks::read(client, node).await?, failures: rendering_failures(client).await? })
    }
}

impl Run<'_> {
    /// Makes a change in the node's turn, and waits for its effect. The inner errors are reasons to try again.
    pub async fn roll(
        &self,
        node: &Node,
        effect: Effect,
        settings: &Settings,
        change: impl AsyncFnOnce() -> Result<Result<(), String>>,
    ) -> Result<Result<(), String>> {
        let _turn = self.turn.lock().await;
        let (name, live) = (node.name.as_str(), self.look_at_all().await?);
        let has_data = |name| quorum::has_data(&self.doc, &live.cluster, name);
        let data: Vec<_> = quorum::control_planes(&self.doc).map(has_data).collect();
        match (data.contains(&Some(true)), data.contains(&None)) {
            (true, _) => {}
            (false, true) => return Ok(Err("a control plane is still booting".into())),
            // Before the bootstrap there is nothing to keep up, and nothing that could come back.
            (false, false) => return change().await,
        }
        if let Some(obstacle) = self.troubled_peer(&live, node, effect, settings).await? {
            return Ok(Err(obstacle));
        }
        let Some((client, old_config)) = live.client(name).zip(live.config(name)) else {
            return Ok(Err(silence(&live, name)));
        };
        let before = match Before::read(client, node).await {
            Err(error) if error.is_transient() => return Ok(Err(error.to_string())),
            before => before?,
        };
        if let Err(obstacle) = change().await? {
            return Ok(Err(obstacle));
        }

        let back = self.await_effect(node, effect, &before.marks).await.map_err(|cause| not_back(name, &cause))?;
        let failures = rendering_failures(back.client(name).unwrap_or(client)).await?;
        if let Some(failure) = failures.iter().find(|line| !before.failures.contains(line)) {
            // Left there, it would pass for done, and take the node down at its next boot.
            back.client(name).unwrap_or(client).apply(old_config, Apply::Live).await?;
            return Err(unusable(name, &milner_ladder::scrub(&back.secret_values(name).hide(failure))));
        }
        progress::say(format!("{name}: the change has taken effect"));
        Ok(Ok(()))
    }

    /// Why it is not this node's turn. One that is well waits for every peer. One that is not waits only for
    /// those of this run that have the change already, which may be what has broken them.
    async fn troubled_peer(
        &self,
        live: &Live,
        node: &Node,
        effect: Effect,
        settings: &Settings,
    ) -> Result<Option<String>> {
        let is_well = or_wait(trouble(live, node).await)?.is_none();
        let is_peer = |other: &&Node| {
            other.name != node.name
                && live.cluster.facts(&other.name).is_some()
                && (effect.kubelet || other.role == Role::ControlPlane)
        };
        for peer in self.doc.nodes.iter().filter(is_peer) {
            let counts =
                is_well || (self.doc.is_selected(&peer.name) && !self.awaits_its_turn(live, peer, settings)?);
            if counts && let Some(trouble) = or_wait(trouble(live, peer).await)? {
                return Ok(Some(format!("its turn comes once {} is well ({trouble})", peer.name)));
            }
        }
        Ok(None)
    }

    fn awaits_its_turn(&self, live: &Live, node: &Node, settings: &Settings) -> Result<bool> {
        let wanted = Renderer::new(&self.doc, self.secrets()?)?.render(node, settings)?;
        let state = live.compare(node, &live.at_its_versions(&self.doc, node, settings, &wanted));
        Ok(state.is_some_and(|state| Effect::of(node, &state).is_some()))
    }

    /// Returns the look that shows the node back.
    async fn await_effect(&self, node: &Node, effect: Effect, before: &Marks) -> Result<Live> {
        let (name, began, mut patience) = (node.name.as_str(), Instant::now(), self.patience());
        let heartbeat = async |live: &Live| {
            live.api.as_ref().filter(|_| effect.kubelet)?.heartbeat(&live.cluster.kube_node(name)?.name).await.ok()?
        };
        let old_heartbeat = loop {
            let live = self.look().await?;
            let marks = async { Marks::read(live.client(name)?, node).await.ok() };
            if marks.await.is_some_and(|now| now.show(effect, before)) || began.elapsed() > NO_EFFECT_AFTER {
                break heartbeat(&live).await;
            }
            patience.pause([(name, "Talos is taking the change".to_owned())]).await?;
        };
        loop {
            let live = self.look().await?;
            let obstacle = match or_wait(trouble(&live, node).await)? {
                Some(trouble) => trouble,
                None if old_heartbeat.is_none() => return Ok(live),
                None if heartbeat(&live).await > old_heartbeat => return Ok(live),
                None => "its kubelet has not reached the API server since its restart".into(),
            };
            patience.pause([(name, obstacle)]).await?;
        }
    }
}

const FAILED: &str = "change-failed";

fn not_back(name: &str, cause: &Error) -> Error {
    Error::failed(
        FAILED,
        format!("{name} did not come back from the change to its config, and no further node gets it: {cause}"),
        format!(
            "`just logs {name} kubelet` and `kubectl -n kube-system get pods` show why\n\
             correct the patch or take it out; `just up` then mends this node first"
        ),
    )
}

fn unusable(name: &str, failure: &str) -> Error {
    Error::failed(
        FAILED,
        format!(
            "Talos accepted the change to {name} and cannot use it, so the node has its old config back:\n  {failure}"
        ),
        "correct the patch, then run `just up`; no further node has got it",
    )
}
