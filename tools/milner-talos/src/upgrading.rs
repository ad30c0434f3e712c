//! What both upgrades share: the check before they start and between nodes, and the pulling of images.

use std::time::Duration;

use milner_cli::{board, progress};
use milner_model::cluster::Cluster;
use milner_model::{Code, Error, Obstacle, Result, Spec, settings};
use milner_plan::upgrades::{self, Upgrades};
use milner_talos_api::{CallResult, Failure, Live};

use crate::restoring;
use crate::session::Session;

/// How long a cluster that was healthy a moment ago gets to be so again.
const RECOVERY_LIMIT: Duration = Duration::from_secs(120);

/// Each node that is not ready, selected or not, with the reason.
pub fn unready<'a>(spec: &'a Spec, cluster: &Cluster) -> Vec<(&'a str, Obstacle)> {
    let mut unready = Vec::new();
    for node in &spec.nodes {
        if let Some(obstacle) = upgrades::obstacle(cluster, node) {
            unready.push((node.name.as_str(), obstacle));
        }
    }
    unready
}

/// Looks until every node is ready, and works out from that look what is left to upgrade.
pub async fn find_left(session: &mut Session) -> Result<(Live, Upgrades)> {
    session.secrets()?;
    let names = session.doc.spec.nodes.iter().map(|node| &node.name);
    session.check_running(names, "an upgrade needs every node")?;
    let live = await_all_ready(session).await?;
    session.follow_the_cluster(&live);

    let scope = session.scope();
    let settings = settings::resolve(scope, live.cluster.settings.as_ref())?;
    let images = live.wanted_images(scope, &session.renderer()?, &settings)?;
    let kubernetes = &settings.kubernetes_version;
    let left = upgrades::find(scope, &live.cluster, &images, kubernetes, |_| false)?;
    // In a recipe, the plan has said this.
    if session.doc.run.approved.is_empty() && left.talos.is_empty() && left.kubernetes.is_none() {
        for note in &left.notes {
            progress::say(format!("Note: {note}."));
        }
        left.unmet.iter().for_each(progress::finding);
    }
    Ok((live, left))
}

async fn await_all_ready(session: &Session) -> Result<Live> {
    let mut waiter = session.short_waiter(RECOVERY_LIMIT);
    loop {
        let live = session.look_at_all().await?;
        let mut unready = unready(&session.doc.spec, &live.cluster);
        unready.retain(|(name, _)| !restoring::is_to_go_back(&session.doc, &live.cluster, name));
        if unready.is_empty() {
            return Ok(live);
        }
        if let Err(cause) = waiter.pause(unready).await {
            let message = format!("nothing is upgraded while a node is not ready: {cause}");
            let hint = "`just doctor` says what is wrong; mend or remove the node, and `just up` carries on";
            return Err(Error::failed(Code::Unhealthy, message, hint));
        }
    }
}

/// Tries until the registry answers. Talos does that by itself only before 1.14.
pub async fn pull<T>(
    session: &Session,
    node: &str,
    call: impl AsyncFn() -> CallResult<T>,
) -> Result<T> {
    let mut waiter = session.waiter();
    board::waits_for(node, "pulling an image");
    loop {
        match call().await {
            Err(error) if error.is_transient() || error.failure == Failure::Other => {
                waiter.pause_for(node, Obstacle::other(error)).await?;
            }
            outcome => return Ok(outcome?),
        }
    }
}
