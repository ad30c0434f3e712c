//! `milner-talos wait`.

use std::collections::BTreeSet;

use milner_client::kubernetes::Api;
use milner_client::{CallResult, Live, Renderer};
use milner_core::{Error, Node, Result, Role, labels, progress};
use milner_plan::{nodes, settings};

use crate::run::{Run, unconfigured};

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
        loop {
            let live = self.look().await?;
            let mut obstacles = Vec::new();
            for node in self.doc.selected() {
                self.check_hope(&live, node)?;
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
                    None => transient(self.finish(&live, node).await)?,
                };
                obstacles.extend(obstacle.map(|obstacle| (node.name.as_str(), obstacle)));
            }
            if obstacles.is_empty() {
                obstacles.extend(self.server_trouble(&live).await?.map(|trouble| ("the endpoint", trouble)));
            }
            if obstacles.is_empty() {
                self.doc.selected().for_each(|node| progress::say(format!("{} is ready", node.name)));
                return Ok(());
            }
            patience.pause(obstacles).await?;
        }
    }

    /// Fails at once where no amount of waiting would help.
    fn check_hope(&self, live: &Live, node: &Node) -> Result<()> {
        let name = &node.name;
        if live.maintenance.contains_key(name) {
            return Err(unconfigured(name));
        }
        if nodes::is_evicted(&live.cluster, node) || nodes::has_left_etcd(&live.cluster, node) {
            return Err(Error::failed(
                "not-a-member",
                format!("{name} is no longer a member of etcd"),
                "`just up` plans its return",
            ));
        }
        let mut waiting = live.cluster.facts(name).into_iter().flat_map(|facts| &facts.waiting);
        match waiting
            .find(|(service, message)| service.starts_with("ext-") && message.contains("extension service config"))
        {
            Some((service, message)) if live.cluster.is_alive(name) => Err(Error::failed(
                "extension-waiting",
                format!("{name} cannot finish booting, and would reboot every 70 minutes: {service}: {message}"),
                "add the extension's ExtensionServiceConfig to `patches`, then run `just up`",
            )),
            _ => Ok(()),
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
        let relabelled = nodes::label_changes(&live.cluster, node);
        if !relabelled.is_empty() && api.set_labels(&node.name, &labels::restricted(&node.labels)).await? {
            relabelled.into_iter().for_each(|change| self.did(change));
        }
        if live.cluster.kube_node(&node.name).is_some_and(|it| it.cordoned_by_us) && api.uncordon(&node.name).await? {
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

/// An error that may pass is an obstacle; any other ends the wait.
fn transient(outcome: CallResult<()>) -> Result<Option<String>> {
    match outcome {
        Ok(()) => Ok(None),
        Err(error) if error.is_transient() => Ok(Some(error.to_string())),
        Err(error) => Err(error.into()),
    }
}
