//! The little that this tool asks of a node's Talos.

use std::time::Duration;

use milner_client::talos::{Probe, Stage, probe};
use milner_core::Result;
use milner_machine::Secrets;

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

impl Session<'_> {
    fn ask(&self, node: &str, if_ours: impl AsyncFnOnce(milner_client::talos::Client) -> Result<()>) -> Answer {
        let ask = async {
            let Some(ip) = self.host.running(node).and(self.host.address_of(node)) else {
                return Ok(Answer::Other);
            };
            let identity = Secrets::load(&self.secrets_dir())?.map(|it| it.talos_admin()).transpose()?;
            match probe(ip, identity.as_ref(), LIMIT).await {
                Probe::Ours(client) => if_ours(client.with_timeout(LIMIT)).await.map(|()| Answer::Ours),
                Probe::Maintenance(_) => Ok(Answer::Maintenance),
                _ => Ok(Answer::Other),
            }
        };
        milner_client::block_on(ask).unwrap_or(Answer::Other)
    }

    pub fn answer_of(&self, node: &str) -> Answer {
        self.ask(node, async |_| Ok(()))
    }

    /// Does nothing to a node that is shutting down already.
    pub fn ask_to_shut_down(&self, node: &str) {
        self.ask(node, async |client| {
            if matches!(client.status().await?.stage, Stage::Booting | Stage::Running) {
                milner_core::progress::say(format!("{node}: the power button has no effect, so Talos is asked"));
                client.shut_down().await?;
            }
            Ok(())
        });
    }
}
