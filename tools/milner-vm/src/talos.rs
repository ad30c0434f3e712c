//! The little that this tool asks of a node's Talos.

use std::time::Duration;

use milner_cli::progress;
use milner_model::Result;
use milner_talos_api::block_on;
use milner_talos_api::talos::{Probe, probe};
use milner_talos_config::Secrets;

use crate::session::Session;

const LIMIT: Duration = Duration::from_secs(5);

/// How a node answers.
#[derive(Clone, Copy, PartialEq)]
pub enum Answer {
    /// To the secrets in the secrets folder.
    Ours,
    /// It has no config, and so no disk in use.
    Maintenance,
    Other,
}

impl Session {
    pub fn answer_of(&self, node: &str) -> Answer {
        match block_on(self.probe(node)) {
            Ok(Some(Probe::Ours(_))) => Answer::Ours,
            Ok(Some(Probe::Maintenance(_))) => Answer::Maintenance,
            _ => Answer::Other,
        }
    }

    /// Does nothing to a node that is shutting down already. The caller sees whether it had an effect.
    pub fn ask_to_shut_down(&self, node: &str) {
        let _ = block_on(async {
            let Some(Probe::Ours(client)) = self.probe(node).await? else {
                return Ok(());
            };
            let client = client.with_timeout(LIMIT);
            if client.status().await?.stage.is_up() {
                progress::say(format!(
                    "{node}: the power button has no effect, so Talos is asked"
                ));
                client.shut_down().await?;
            }
            Ok(())
        });
    }

    /// A node whose VM is off is not dialled.
    async fn probe(&self, node: &str) -> Result<Option<Probe>> {
        let home = self.doc.scope().seen_home_of(node);
        let Some(ip) = home.and_then(|host| host.running(node).and(host.address_of(node))) else {
            return Ok(None);
        };
        let secrets = Secrets::load(&self.doc.spec.cluster.secrets_dir)?;
        let identity = secrets.as_ref().map(Secrets::talos_admin).transpose()?;
        Ok(Some(probe(ip, identity.as_ref(), LIMIT).await))
    }
}
