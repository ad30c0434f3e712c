//! `milner-talos bootstrap`: starts etcd on the first control plane.
//!
//! Talos checks only the called node's own data, so the guard against a second cluster is here.

mod recover;

use milner_diagnose::talos;
use milner_model::{Error, Layer, Result, readiness};
use milner_plan::quorum;
use milner_talos_api::{Failure, Live};

use crate::attempt::Attempt;
use crate::session::Session;
use crate::{etcd_data, journal};

pub async fn run(session: &mut Session) -> Result<()> {
    let doc = &session.doc;
    let Some(first) = doc.spec.control_planes().next() else {
        return Ok(());
    };
    if let Some(restore) = &doc.run.restore {
        return recover::run(session, restore, &first.name).await;
    }
    if doc
        .spec
        .control_planes()
        .any(|node| doc.is_selected(&node.name))
    {
        start_empty(session, &first.name).await?;
    }
    Ok(())
}

/// Ends once a control plane shows etcd data. `first` is called only while it is certain that none has any.
async fn start_empty(session: &Session, first: &str) -> Result<()> {
    let mut waiter = session.waiter();
    let mut is_accepted = false;
    loop {
        let live = session.look().await?;
        let cluster = &live.cluster;
        if etcd_data::exists(session.scope(), cluster) {
            return Ok(());
        }
        session.show(&live);
        check_configured(session, &live, first)?;

        let unsure = etcd_data::unknown_on(session.scope(), cluster);
        if !unsure.is_empty() {
            // One that is running may yet show data, which settles it.
            session.check_any_running(
                &unsure,
                "it may hold etcd data, so no new cluster is started",
            )?;
            waiter.pause_for_answers(&unsure, cluster).await?;
            continue;
        }
        session.check_running([first], "only it may start the cluster")?;
        if is_accepted {
            let starting = Layer::Other("etcd is starting".into()).on(cluster, first);
            waiter.pause_for(first, starting).await?;
        } else {
            let attempt = bootstrap(session, &live, first).await?;
            is_accepted = matches!(attempt, Attempt::Done);
            waiter.pause_after(first, attempt).await?;
        }
    }
}

/// A node that was given its config and is in maintenance mode has failed to install.
fn check_configured(session: &Session, live: &Live, first: &str) -> Result<()> {
    let mut errors = Vec::new();
    for name in live.maintenance.keys() {
        if name == first || session.doc.is_selected(name) {
            errors.push(talos::unconfigured(name).into());
        }
    }
    Error::gather(errors)
}

/// A call whose fate is unknown is repeated on the same node.
async fn bootstrap(session: &Session, live: &Live, first: &str) -> Result<Attempt> {
    journal::check_absent(&session.doc.spec)?;
    let everyone = session.look_at_all().await?.cluster;
    let mut facts = everyone
        .nodes
        .keys()
        .filter_map(|name| everyone.facts(name));
    let replaces_a_cluster = facts.any(|facts| facts.has_joined == Some(true));
    let change = quorum::bootstrap(session.scope(), replaces_a_cluster);
    session.require([&change])?;

    let Some(client) = live.client(first) else {
        return Ok(Attempt::Again(readiness::silence(&live.cluster, first)));
    };
    let Err(error) = client.bootstrap().await else {
        session.did(change);
        return Ok(Attempt::Done);
    };
    if error.failure == Failure::AlreadyExists
        || error.detail.contains("data directory is not empty")
    {
        Ok(Attempt::Done)
    } else if error.is_transient() {
        let layer = Layer::Other("etcd cannot be bootstrapped yet".into());
        Ok(Attempt::Again(layer.because(error.detail)))
    } else {
        Err(error.into())
    }
}
