//! `milner-talos deploy`: applies the manifests, the charts and the storage class, and waits for their workloads.

use std::time::Duration;

use milner_apps::{Deploy, Diff, Run, Wanted};
use milner_model::{Change, Layer, Obstacle, Result};
use milner_talos_api::Live;
use milner_talos_api::kubernetes::Api;

use crate::session::Session;
use crate::waiter::Waiter;

impl Run for Session {
    fn require(&self, changes: &[Change]) -> Result<()> {
        Session::require(self, changes)
    }

    fn did(&self, change: Change) {
        Session::did(self, change);
    }
}

pub async fn run(session: &mut Session) -> Result<()> {
    let spec = &session.doc.spec;
    let wanted = Wanted::read(spec)?;
    let (mut live, api) = first_answer(session).await?;
    let diff = Diff::new(&wanted, &api, &live, session.secrets()?).await?;
    let mut deploy = Deploy::begin(diff, session, session.input.timeout).await?;
    // The deploy keeps the time itself, since it knows the causes.
    let mut waiter = Waiter::new(Duration::MAX, None);
    loop {
        let waits = deploy.round(&live).await?;
        if waits.is_empty() {
            return Ok(());
        }
        let obstacles = waits
            .iter()
            .map(|wait| (wait.subject.as_str(), Obstacle::other(&wait.state)));
        waiter.pause(obstacles.collect()).await?;
        if live.cluster.nodes_without_cni().next().is_some() {
            live = session.look_at_all().await?;
        }
    }
}

async fn first_answer(session: &Session) -> Result<(Live, Api)> {
    session.secrets()?;
    let control_planes = Vec::from_iter(session.scope().control_planes());
    session.check_any_running(&control_planes, "so nothing can be deployed")?;
    let mut waiter = session.waiter();
    loop {
        let live = session.look_at_all().await?;
        match (live.api.clone(), &live.cluster.kubernetes) {
            (Some(api), Ok(_)) => return Ok((live, api)),
            (_, reason) => {
                let reason = reason.clone().err().unwrap_or_default();
                waiter
                    .pause_for("the apps", Layer::Kubernetes.because(reason))
                    .await?;
            }
        }
    }
}
