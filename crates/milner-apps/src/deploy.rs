//! Makes the changes of a [`Diff`], in rounds.
//!
//! No order suits every config: a manifest may need a chart's definition or webhook, and a chart's hook a
//! manifest's Secret. So each round tries what is left, while helm works beside it. Removals come once all
//! else is applied and ready.

mod installs;
mod removals;
mod reservations;
mod wait;

use std::mem::take;
use std::time::{Duration, Instant};

use installs::Installs;
use kube::api::PatchParams;
use milner_model::{Action, Change, Code, Error, Result};
use milner_talos_api::kubernetes::marks::MILNER;
use milner_talos_api::kubernetes::{Prospect, Workload};
use milner_talos_api::{CallError, CallResult, Failure, Live};
pub use wait::Wait;
use wait::{Outlook, Patience};

use crate::diff::{Apply, Diff};
use crate::object::{Id, Object};
use crate::owners;
use crate::server::Server;

/// The run that a deploy is part of.
pub trait Run {
    /// Refuses unless every one of these changes is allowed.
    fn require(&self, changes: &[Change]) -> Result<()>;
    fn did(&self, change: Change);
}

pub struct Deploy<'a> {
    diff: Diff<'a>,
    run: &'a dyn Run,
    timeout: Duration,
    has_reserved: bool,
    installs: Installs<'a>,
    patience: Patience,
}

impl<'a> Deploy<'a> {
    /// Does what must come before any object is applied.
    pub async fn begin(mut diff: Diff<'a>, run: &'a dyn Run, timeout: Duration) -> Result<Self> {
        Error::gather(take(&mut diff.reservations.refusals))?;
        run.require(&diff.changes())?;
        let mut deploy = Self {
            installs: Installs::new(take(&mut diff.installs)),
            diff,
            run,
            timeout,
            has_reserved: false,
            patience: Patience::new(timeout),
        };
        deploy.uninstall(|release| release.is_in_the_way).await?;
        Ok(deploy)
    }

    /// Returns what is still awaited, which is nothing once all is done. Fails where waiting is of no more use.
    pub async fn round(&mut self, live: &Live) -> Result<Vec<Wait>> {
        let mut waits = match self.advance(live).await {
            Err(error) if error.code == Code::KubernetesUnreachable => {
                vec![Wait::new("Kubernetes", Outlook::Coming, error)]
            }
            outcome => outcome?,
        };
        if !self.patience.is_over(&waits, self.installs.is_idle()) {
            for wait in waits.iter_mut().filter(|it| it.outlook != Outlook::Coming) {
                wait.state = self.diff.wanted.hide_secrets(&wait.state);
            }
            return Ok(waits);
        }
        Error::gather(wait::worst(waits).map(|error| Error {
            message: self.diff.wanted.hide_secrets(&error.message),
            ..error
        }))?;
        Ok(Vec::new())
    }

    async fn advance(&mut self, live: &Live) -> Result<Vec<Wait>> {
        if !self.has_reserved {
            let waits = self.reserve(live).await?;
            if !waits.is_empty() {
                return Ok(waits);
            }
            self.has_reserved = true;
        }
        if !self.diff.applies.is_empty() || !self.installs.is_done() {
            self.diff.server = Server::new(self.diff.server.api.clone()).await?;
        }
        let mut waits = self.apply_objects().await?;
        waits.extend(self.install_charts().await?);
        for workload in self.diff.workloads.clone() {
            if let Some(trouble) = self.diff.server.api.workload_trouble(&workload).await? {
                if trouble.prospect == Prospect::Final {
                    self.unlist_if_it_expires(&workload).await?;
                }
                waits.push(Wait::for_workload(&workload, trouble));
            }
        }
        waits.extend(self.missing_cni(live));
        // What is on its way out may hold a port or a claim that its successor waits for.
        let is_applied = self.diff.applies.is_empty() && self.installs.is_done();
        if is_applied && waits.iter().all(|wait| wait.outlook == Outlook::CrowdedOut) {
            waits.extend(self.remove().await?);
        }
        Ok(waits)
    }

    async fn apply_objects(&mut self) -> Result<Vec<Wait>> {
        let Diff {
            server,
            inventory,
            applies,
            ..
        } = &mut self.diff;
        for apply in applies.iter_mut() {
            server.settle(&mut apply.object);
        }
        // A Job that deletes itself counts as done once it is listed, so it is listed only after its creation.
        let ours = applies
            .iter()
            .filter(|it| it.manager == MILNER && !it.object.expires());
        let ids = ours
            .map(|it| it.object.id.clone())
            .filter(|id| server.knows(id));
        inventory
            .edit(&server.api, |it| it.objects.extend(ids))
            .await?;

        let mut waits = Vec::new();
        for apply in take(&mut self.diff.applies) {
            match self.apply(&apply).await {
                Ok(None) => {
                    self.did(apply.change);
                    continue;
                }
                Ok(Some(wait)) => waits.push(wait),
                Err(error) => waits.push(refusal(&apply, error)),
            }
            self.diff.applies.push(apply);
        }
        Ok(waits)
    }

    async fn apply(&mut self, apply: &Apply) -> CallResult<Option<Wait>> {
        let Apply {
            object,
            manager,
            change,
        } = apply;
        let Diff {
            server, inventory, ..
        } = &mut self.diff;
        let applied = server
            .apply(object, PatchParams::apply(manager).force())
            .await?;
        if applied.metadata.deletion_timestamp.is_some() {
            return Ok(Some(Wait::for_deletion(&object.id, &applied)));
        }
        if change.action == Action::Adopt {
            owners::take_over(server, &object.id, manager).await?;
        }
        if *manager == MILNER && object.expires() {
            let id = object.id.clone();
            inventory
                .edit(&server.api, |it| it.objects.extend([id]))
                .await?;
        }
        Ok(None)
    }

    /// Once a Job that has failed has deleted itself, it must not count as done.
    async fn unlist_if_it_expires(&mut self, job: &Workload) -> CallResult<()> {
        let Diff {
            server,
            inventory,
            known,
            ..
        } = &mut self.diff;
        let is_it = |id: &Id| {
            id.workload().as_ref() == Some(job) && known.get(id).is_some_and(Object::expires)
        };
        inventory
            .edit(&server.api, |it| it.objects.retain(|id| !is_it(id)))
            .await
    }

    /// A CNI of the manifests or charts is awaited as a workload. One that Talos installs is out of sight.
    fn missing_cni(&self, live: &Live) -> Vec<Wait> {
        let spec = self.diff.wanted.spec;
        let mut configs = spec
            .control_planes()
            .filter_map(|node| live.config(&node.name));
        let has_no_other = configs.all(|config| config.lacks_cni() && !config.has_manifests());
        let prospect = if has_no_other {
            Prospect::Lasting
        } else {
            Prospect::Passing
        };
        let trouble = prospect.because("it has no network plugin");
        let nodes = live
            .cluster
            .nodes_without_cni()
            .filter(|_| spec.may_supply_cni());
        nodes.map(|node| Wait::for_cni(node, &trouble)).collect()
    }

    fn did(&mut self, change: Change) {
        self.patience.last_change = Instant::now();
        self.run.did(change);
    }
}

fn refusal(Apply { object, .. }: &Apply, error: CallError) -> Wait {
    let outlook = match error.failure {
        Failure::Unreachable | Failure::Timeout => {
            return Wait::new(&object.id, Outlook::Coming, error.into());
        }
        Failure::Invalid => Outlook::Invalid,
        _ => Outlook::Refused,
    };
    let message = format!(
        "{}: the API server refuses the {}: {}",
        object.place, object.id, error.detail
    );
    let hint = if error.detail.contains("immutable") || error.detail.contains("are forbidden") {
        "take the change back; or delete the object with kubectl, and `just up` makes it anew"
    } else {
        "correct the object, or add what it needs, and run `just up`"
    };
    Wait::new(
        &object.id,
        outlook,
        Error::failed(Code::BadManifest, message, hint),
    )
}
