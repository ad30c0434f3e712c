//! `milner-talos drain`: moves the pods off the selected nodes, if etcd can bear their restart.

use milner_cli::progress;
use milner_model::{Impact, Result};
use milner_plan::quorum::Voters;
use milner_plan::{domains, rebuild};

use crate::disruption;
use crate::session::Session;

pub async fn run(session: &mut Session) -> Result<()> {
    let doc = &session.doc;
    if doc.known().all(|(name, _)| !doc.is_selected(name)) {
        return Ok(());
    }
    for name in &doc.run.select {
        require_consent(session, name)?;
    }
    session.secrets()?;
    let live = disruption::settled(session, Voters::stop, &doc.run.select).await?;
    let cluster = &live.cluster;
    let has_room = cluster
        .nodes
        .keys()
        .any(|other| !doc.is_selected(other) && cluster.takes_pods(other));
    for name in &doc.run.select {
        if has_room {
            disruption::evict(session, &live, name).await?;
        } else if cluster.is_alive(name) {
            progress::say(format!(
                "{name}: its pods have nowhere to go, so they are shut down with it"
            ));
            disruption::warn_of_bare_pods(&live, name).await;
        }
        disruption::forfeit_leadership(&live, name).await;
    }
    Ok(())
}

/// Consent to replace or to remove a node covers its drain, as does consent to restart it.
fn require_consent(session: &Session, name: &str) -> Result<()> {
    for change in [
        domains::replace(name),
        rebuild::removal(session.scope(), name),
    ] {
        if change.impact != Impact::Safe && session.input.allows(&session.doc, &change) {
            return Ok(());
        }
    }
    session.require([&domains::restart(name)])
}
