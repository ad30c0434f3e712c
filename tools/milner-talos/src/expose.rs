//! `milner-talos expose`: gives each published Service a node port, and finds where every published port leads.

use std::collections::BTreeMap;

use milner_cli::progress;
use milner_model::publishing::Service;
use milner_model::{Action, Result};
use milner_plan::publish::{self, services};
use milner_talos_api::kubernetes::Api;

use crate::session::Session;

pub async fn run(session: &mut Session) -> Result<()> {
    let live = session.look().await?;
    let spec = session.doc.spec.clone();
    let found = match &live.api {
        Some(api) => converge(session, api).await?,
        None if spec.publishes_a_service() => return Err(services::unseen()),
        None => Vec::new(),
    };

    let diff = services::diff(&spec, &found);
    let vip = match &live.cluster.settings {
        Some(running) => running.vip,
        None => spec.network.vip,
    };
    let mut targets = BTreeMap::new();
    for port in &spec.publish {
        // The other ports are published all the same. The next plan fails the run.
        if diff.refuses(&port.name) {
            progress::warn(format!("publish.{} is left as it is", port.name));
        } else if let Some(target) = publish::target(&spec, port, vip, &found) {
            targets.insert(port.name.clone(), target);
        }
    }
    session.doc.run.targets = Some(targets);
    Ok(())
}

/// Returns the Services as they are afterwards.
async fn converge(session: &Session, api: &Api) -> Result<Vec<Service>> {
    let found = api.services().await?;
    let changes = services::diff(&session.doc.spec, &found).changes;
    if changes.is_empty() {
        return Ok(found);
    }
    for (change, service) in changes {
        match change.action {
            Action::Create => api.create_service(&service).await?,
            Action::Delete => api.delete_service(&service).await?,
            _ => api.replace_service(&service).await?,
        }
        session.did(change);
    }
    Ok(api.services().await?)
}
