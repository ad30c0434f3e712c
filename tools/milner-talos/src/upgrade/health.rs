//! What both upgrades share: the check before they start and between nodes, and the pulling of images.

use std::time::Duration;

use milner_client::{CallResult, Failure, Live, Renderer};
use milner_core::{Error, Result, progress};
use milner_plan::upgrades::{self, Upgrades};

use crate::patience::Patience;
use crate::run::Run;

/// How long a cluster that was healthy a moment ago gets to be so again.
const RECOVERY_LIMIT: Duration = Duration::from_secs(120);

impl Run<'_> {
    /// Each node that is not ready, selected or not, with the reason.
    pub fn unready(&self, live: &Live) -> Vec<(&str, String)> {
        self.doc
            .nodes
            .iter()
            .filter_map(|node| Some((node.name.as_str(), upgrades::obstacle(&live.cluster, node)?)))
            .collect()
    }

    /// Looks until every node is ready, and works out from that look what is left to upgrade.
    pub async fn upgrades_left(&mut self) -> Result<(Live, Upgrades)> {
        self.secrets()?;
        self.check_running(self.doc.nodes.iter().map(|node| node.name.as_str()), "an upgrade needs every node")?;
        let live = self.all_ready().await?;
        upgrades::follow_cluster(&mut self.doc, &live.cluster, None);
        let doc = &self.doc;
        let settings = Renderer::settings(doc, live.cluster.settings.as_ref())?;
        let goal = live.goal(doc, Some(&Renderer::new(doc, self.secrets()?)?), &settings)?;
        let left = upgrades::find(doc, &live.cluster, &goal, &settings.kubernetes_version, |_| false)?;
        // In a recipe, the plan has said this.
        if doc.approved.is_empty() && left.talos.is_empty() && left.kubernetes.is_none() {
            left.notes.iter().for_each(|note| progress::say(format!("Note: {note}.")));
            left.unmet.iter().for_each(progress::finding);
        }
        Ok((live, left))
    }

    /// Tries until the registry answers. Talos does that by itself only before 1.14.
    pub async fn pull<T>(&self, node: &str, attempt: impl AsyncFn() -> CallResult<T>) -> Result<T> {
        let mut patience = self.patience();
        loop {
            match attempt().await {
                Err(error) if error.is_transient() || error.failure == Failure::Other => {
                    patience.pause([(node, error.to_string())]).await?;
                }
                outcome => return Ok(outcome?),
            }
        }
    }

    async fn all_ready(&self) -> Result<Live> {
        let mut patience = Patience::new(self.input.timeout.min(RECOVERY_LIMIT));
        loop {
            let live = self.look_at_all().await?;
            let unready = self.unready(&live);
            if unready.is_empty() {
                return Ok(live);
            }
            patience.pause(unready).await.map_err(|cause| {
                let hint = "`just doctor` says what is wrong; mend or remove the node, and `just up` carries on";
                Error::failed("unhealthy", format!("nothing is upgraded while a node is not ready: {cause}"), hint)
            })?;
        }
    }
}

/// An error that may pass is a reason to wait; any other ends the upgrade.
pub fn or_wait(outcome: CallResult<Option<String>>) -> Result<Option<String>> {
    match outcome {
        Err(error) if error.is_transient() => Ok(Some(error.to_string())),
        other => Ok(other?),
    }
}
