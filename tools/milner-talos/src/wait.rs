//! `milner-talos wait`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use milner_client::kubernetes::Api;
use milner_client::{CallResult, Live, Renderer};
use milner_core::{Error, Node, Result, Role, labels, progress};
use milner_ladder::{Rung, talos};
use milner_plan::{nodes, settings};

use crate::run::Run;

/// How long a node that is otherwise ready gets to format and mount a volume.
const MOUNT_LIMIT: Duration = Duration::from_secs(120);
/// The same where Talos has an error for it, which it may get past at its next try.
const FAILED_MOUNT_LIMIT: Duration = Duration::from_secs(10);

impl Run<'_> {
    pub async fn wait(&self) -> Result<()> {
        if self.doc.selected().next().is_none() {
            return Ok(());
        }
        self.secrets()?;
        self.check_running(self.doc.selected().map(|node| node.name.as_str()), "so it cannot become ready")?;
        let mut patience = self.patience();
        // A kubelet seen without a certificate registers by itself; so does one that was just restarted.
        let mut will_register = BTreeSet::new();
        let mut ready_since = BTreeMap::new();
        loop {
            let live = self.look().await?;
            self.show(&live, Rung::NodeReady);
            Error::gather(self.doc.selected().filter_map(|node| talos::fault(&live.cluster, node)).map(Error::from))?;
            let mut obstacles = Vec::new();
            for node in self.doc.selected() {
                if live
                    .cluster
                    .facts(&node.name)
                    .is_some_and(|facts| !facts.kubelet_running || facts.has_joined == Some(false))
                {
                    will_register.insert(&node.name);
                }
                let obstacle = match nodes::obstacle(&live.cluster, node) {
                    Some(obstacle) => {
                        if !will_register.contains(&node.name) && self.register(&live, node).await {
                            will_register.insert(&node.name);
                        }
                        Some(obstacle)
                    }
                    None => {
                        let ready_for = ready_since.entry(&node.name).or_insert_with(Instant::now).elapsed();
                        transient(self.finish(&live, node).await)?.or_else(|| late_volume(&live, node, ready_for))
                    }
                };
                obstacles.extend(obstacle.map(|obstacle| (node.name.as_str(), obstacle)));
            }
            if !obstacles.is_empty() {
                patience.pause_on(&live, self.secrets()?, obstacles).await?;
            } else if let Some(trouble) = self.server_trouble(&live).await? {
                patience.pause([("the endpoint", trouble)]).await?;
            } else {
                self.doc.selected().for_each(|node| announce(&live, node));
                return crate::restore::settle(&self.doc, &live.cluster);
            }
        }
    }

    /// Restarts a kubelet whose Node is gone, and says whether it did.
    async fn register(&self, live: &Live, node: &Node) -> bool {
        let client = live.client(&node.name).filter(|_| nodes::is_unregistered(&live.cluster, node));
        let Some(client) = client else {
            return false;
        };
        client.restart_service("kubelet").await.map(|()| self.did(nodes::register(node))).is_ok()
    }

    /// Sets the labels that a kubelet may not, and lifts our own cordon.
    async fn finish(&self, live: &Live, node: &Node) -> CallResult<()> {
        let Some(api) = &live.api else {
            return Ok(());
        };
        let name = live.cluster.kube_name(&node.name);
        let relabelled = nodes::label_changes(&live.cluster, node);
        if !relabelled.is_empty() && api.set_labels(name, &labels::restricted(&node.labels)).await? {
            relabelled.into_iter().for_each(|change| self.did(change));
        }
        if live.cluster.kube_node(&node.name).is_some_and(|it| it.cordoned_by_us) && api.uncordon(name).await? {
            self.did(nodes::uncordon(node));
        }
        Ok(())
    }

    /// Checks the address in kubeconfig. One outside the subnet is the user's to provide.
    async fn server_trouble(&self, live: &Live) -> Result<Option<String>> {
        let doc = &self.doc;
        let Some(current) =
            live.cluster.settings.as_ref().filter(|_| doc.selected().any(|node| node.role == Role::ControlPlane))
        else {
            return Ok(None);
        };
        let server = settings::server(doc, &Renderer::settings(doc, Some(current))?);
        // Until a control plane has been given the VIP, nobody can answer there.
        if server.ip().is_none() || server.ip() != current.vip {
            return Ok(None);
        }
        let outcome = Api::new(&server.to_string(), self.secrets()?)?.ready().await;
        Ok(outcome.err().map(|error| format!("the VIP does not answer: {error}")))
    }
}

/// A volume that may yet be mounted. One that stays unmounted must not hold up the steps that may cure it.
fn late_volume(live: &Live, node: &Node, ready_for: Duration) -> Option<String> {
    let mut unmounted = live.cluster.facts(&node.name)?.unmounted.iter();
    let (volume, _) =
        unmounted.find(|(_, error)| ready_for < if error.is_some() { FAILED_MOUNT_LIMIT } else { MOUNT_LIMIT })?;
    Some(format!("its volume {volume} is not mounted yet"))
}

fn announce(live: &Live, node: &Node) {
    match talos::caveats(&live.cluster, node).as_slice() {
        [] => progress::say(format!("{} is ready", node.name)),
        caveats => caveats.iter().for_each(progress::finding),
    }
}

/// An error that may pass is an obstacle; any other ends the wait.
fn transient(outcome: CallResult<()>) -> Result<Option<String>> {
    match outcome {
        Ok(()) => Ok(None),
        Err(error) if error.is_transient() => Ok(Some(error.to_string())),
        Err(error) => Err(error.into()),
    }
}
