//! Runs helm for each release that needs it, all at the same time.

use std::time::{Duration, Instant};

use kube::api::PatchParams;
use milner_model::{Action, Code, Error, Result};
use milner_talos_api::kubernetes::marks::MILNER;
use serde_json::json;
use tokio::task::JoinHandle;

use super::Deploy;
use super::wait::{Outlook, Wait};
use crate::diff::{Diff, Install};
use crate::helm::Outcome;
use crate::manifest;
use crate::release::{Release, ReleaseId};
use milner_talos_api::CallResult;

/// Each try that fails may leave a revision behind.
const BETWEEN_TRIES: Duration = Duration::from_secs(4);
/// helm's words for what another chart or a manifest may be about to mend.
const MAY_PASS: [&str; 6] = [
    "no matches for kind",
    "failed calling webhook",
    "invalid ownership metadata",
    "not found",
    "connection refused",
    "the server is currently unable",
];

pub(super) struct Installs<'a>(Vec<(Install<'a>, State)>);

enum State {
    Due,
    Running {
        helm: JoinHandle<Outcome>,
        /// Why the try before this one has failed.
        said_before: Option<String>,
    },
    Failed {
        said: String,
        retry: Option<Instant>,
    },
    Done,
}

impl<'a> Installs<'a> {
    pub fn new(installs: Vec<Install<'a>>) -> Self {
        Self(installs.into_iter().map(|it| (it, State::Due)).collect())
    }

    pub fn is_done(&self) -> bool {
        self.0.iter().all(|(_, state)| matches!(state, State::Done))
    }

    pub fn is_idle(&self) -> bool {
        !self
            .0
            .iter()
            .any(|(_, state)| matches!(state, State::Running { .. }))
    }
}

impl Deploy<'_> {
    pub(super) async fn install_charts(&mut self) -> Result<Vec<Wait>> {
        let mut installs = std::mem::take(&mut self.installs.0);
        let outcome = async {
            let mut waits = Vec::new();
            for (install, state) in &mut installs {
                self.step(install, state).await?;
                waits.extend(self.waits_of(install, state).await?);
            }
            Ok(waits)
        };
        let outcome = outcome.await;
        self.installs.0 = installs;
        outcome
    }

    async fn step(&mut self, install: &mut Install<'_>, state: &mut State) -> Result<()> {
        match state {
            State::Due => *state = self.start(install, None).await?,
            State::Failed {
                retry: Some(at),
                said,
            } if Instant::now() > *at => {
                *state = self.start(install, Some(said.clone())).await?;
            }
            State::Running { helm, .. } if helm.is_finished() => {
                let outcome = helm.await.unwrap_or_else(|cause| Err(cause.to_string()));
                // A finished task must not be awaited again, also if the next call fails.
                *state = State::Due;
                *state = match outcome {
                    Ok(_) => self.finish(install).await?,
                    Err(said) => {
                        let may_pass = MAY_PASS.iter().any(|words| said.contains(words));
                        failed(said, may_pass)
                    }
                };
            }
            _ => {}
        }
        Ok(())
    }

    async fn start(
        &mut self,
        install: &mut Install<'_>,
        said_before: Option<String>,
    ) -> Result<State> {
        let id = install.package.release.clone();
        let release = Release::read(&self.diff.server, &id).await?;
        self.make_namespace(&id.namespace).await?;
        // The cluster may have other kinds by now, and the chart other objects for them.
        install.rendered = self.diff.render(&install.package, release.as_ref()).await?;
        let takes_over = match &install.rendered {
            Ok(rendered) => rendered.takes_over,
            Err(said) => return Ok(failed(said.clone(), true)),
        };
        self.run.require(&install.changes())?;

        // One that was installed by hand is not ours to remove until helm has upgraded it.
        if install.change.action != Action::Adopt {
            self.list(id).await?;
        }
        if let Some(release) = release.filter(Release::is_interrupted) {
            self.diff.server.delete(&release.secret).await?;
        }
        let (package, description) = (install.package.clone(), install.description.clone());
        let target = self.diff.target.clone();
        let helm = tokio::spawn(package.install(target, self.timeout, description, takes_over));
        Ok(State::Running { helm, said_before })
    }

    async fn list(&mut self, id: ReleaseId) -> CallResult<()> {
        let Diff {
            server, inventory, ..
        } = &mut self.diff;
        inventory
            .edit(&server.api, |it| it.releases.extend([id]))
            .await
    }

    /// It is not listed in the inventory, so it is never deleted.
    async fn make_namespace(&self, name: &str) -> Result<()> {
        let server = &self.diff.server;
        let body = json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } });
        if let Ok(namespace) = manifest::object(body, name, String::new())
            && server.get(&namespace.id, None).await?.is_none()
        {
            server
                .apply(&namespace.marked(), PatchParams::apply(MILNER))
                .await?;
        }
        Ok(())
    }

    async fn finish(&mut self, install: &Install<'_>) -> Result<State> {
        self.list(install.package.release.clone()).await?;
        let objects = install.rendered.iter().flat_map(|it| &it.contents.objects);
        self.diff
            .workloads
            .extend(objects.filter_map(|it| it.id.workload()));
        for change in install.changes() {
            self.did(change);
        }
        Ok(State::Done)
    }

    async fn waits_of(&self, install: &Install<'_>, state: &State) -> Result<Vec<Wait>> {
        let (outlook, said) = match state {
            State::Due | State::Done => return Ok(Vec::new()),
            State::Running {
                said_before: None, ..
            } => (Outlook::Coming, "it has not finished in time"),
            State::Running {
                said_before: Some(said),
                ..
            }
            | State::Failed {
                said,
                retry: Some(_),
            } => (Outlook::Refused, said.as_str()),
            State::Failed { said, retry: None } => (Outlook::Invalid, said.as_str()),
        };
        // helm waits for a hook, which may wait for the chart's workloads. Their troubles say more.
        let mut waits = Vec::new();
        if let (State::Running { .. }, Ok(rendered)) = (state, &install.rendered) {
            let objects = rendered
                .contents
                .hooks
                .iter()
                .chain(&rendered.contents.objects);
            for workload in objects.filter_map(|object| object.id.workload()) {
                if let Some(trouble) = self.diff.server.api.workload_trouble(&workload).await? {
                    waits.push(Wait::for_workload(&workload, trouble));
                }
            }
        }
        if waits.is_empty() {
            let name = &install.chart.name;
            let error = Error::failed(
                Code::HelmFailed,
                format!("helm cannot deploy [charts.{name}]: {said}"),
                "correct the chart or its values, and run `just up`",
            );
            waits.push(Wait::new(format!("the release {name}"), outlook, error));
        }
        Ok(waits)
    }
}

fn failed(said: String, may_pass: bool) -> State {
    let retry = may_pass.then(|| Instant::now() + BETWEEN_TRIES);
    State::Failed { said, retry }
}
