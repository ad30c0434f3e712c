//! `milner-talos bootstrap`. Talos checks only the called node's own data, so the guard against a second cluster is here.

use milner_client::{Failure, Live};
use milner_core::{Error, Result};
use milner_ladder::Rung;
use milner_plan::{nodes, quorum};

use crate::run::{Run, silence, unconfigured};

impl Run<'_> {
    pub async fn bootstrap(&self) -> Result<()> {
        if self.restore_instead().await? {
            return Ok(());
        }
        let doc = &self.doc;
        let Some(first) =
            doc.control_planes().next().filter(|_| doc.control_planes().any(|node| doc.is_selected(&node.name)))
        else {
            return Ok(());
        };
        let first = first.name.as_str();
        let (mut patience, mut accepted) = (self.patience(), false);
        loop {
            let live = self.look().await?;
            let data: Vec<_> =
                quorum::control_planes(doc).map(|name| (name, quorum::has_data(doc, &live.cluster, name))).collect();
            if data.iter().any(|(_, has_data)| *has_data == Some(true)) {
                return Ok(());
            }
            self.show(&live, Rung::Configured);
            let must_be_configured = |name: &&String| doc.is_selected(name) || *name == first;
            Error::gather(live.maintenance.keys().filter(must_be_configured).map(|name| unconfigured(name)))?;
            let unsure: Vec<&str> =
                data.iter().filter(|(_, has_data)| has_data.is_none()).map(|(name, _)| *name).collect();
            // One that is running may yet show data, which settles it.
            if unsure.iter().all(|name| self.not_running(name).is_some()) {
                self.check_running(unsure.iter().copied(), "it may hold etcd data, so no new cluster is started")?;
                self.check_running([first], "only it may start the cluster")?;
            }
            let obstacles = match (unsure.is_empty(), accepted) {
                (false, _) => unsure
                    .into_iter()
                    .map(|name| (name, format!("{}; bootstrap waits for every control plane", silence(&live, name))))
                    .collect(),
                (true, true) => vec![(first, nodes::with_causes("etcd is starting", &live.cluster, first))],
                (true, false) => {
                    let outcome = self.call(first, &live).await?;
                    accepted = outcome.is_ok();
                    outcome.err().map(|obstacle| (first, obstacle)).into_iter().collect()
                }
            };
            patience.pause(obstacles).await?;
        }
    }

    /// The inner error is a reason to try again. A call whose fate is unknown is repeated on the same node.
    async fn call(&self, first: &str, live: &Live) -> Result<Result<(), String>> {
        crate::restore::check_none_is_pending(&self.doc)?;
        let everyone = self.look_at_all().await?;
        let joined_before =
            |name: &String| everyone.cluster.facts(name).is_some_and(|facts| facts.has_joined == Some(true));
        let change = quorum::bootstrap(&self.doc, everyone.cluster.nodes.keys().any(joined_before));
        self.input.require(&self.doc, [&change])?;
        let Some(client) = live.client(first) else {
            return Ok(Err(silence(live, first)));
        };
        match client.bootstrap().await {
            Ok(()) => {
                self.did(change);
                Ok(Ok(()))
            }
            Err(error)
                if error.failure == Failure::AlreadyExists || error.detail.contains("data directory is not empty") =>
            {
                Ok(Ok(()))
            }
            Err(error) if error.is_transient() => Ok(Err(format!("etcd cannot be bootstrapped yet: {}", error.detail))),
            Err(error) => Err(error.into()),
        }
    }
}
