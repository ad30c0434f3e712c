//! Whether a workload has all of its pods, and what holds it back if not.

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::api::ListParams;
use kube::core::Selector;

use super::api::Api;
use super::pods::Prospect::{CrowdedOut, Final, Lasting, Passing};
use super::pods::{Trouble, is_ready, phase};
use crate::call::CallResult;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::Display)]
enum Kind {
    DaemonSet,
    Deployment,
    StatefulSet,
    Job,
    Pod,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Workload {
    kind: Kind,
    namespace: String,
    name: String,
}

impl Workload {
    /// `None` for a kind that runs no pods.
    pub fn new(group: &str, kind: &str, namespace: &str, name: &str) -> Option<Self> {
        let is_built_in = ["", "apps", "batch"].contains(&group);
        Some(Self {
            kind: kind.parse().ok().filter(|_| is_built_in)?,
            namespace: namespace.into(),
            name: name.into(),
        })
    }
}

impl std::fmt::Display for Workload {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

impl Api {
    /// `None` if it is ready, or does not exist.
    pub async fn workload_trouble(&self, workload: &Workload) -> CallResult<Option<Trouble>> {
        let (namespace, name) = (workload.namespace.as_str(), workload.name.as_str());
        let progress = match workload.kind {
            Kind::DaemonSet => self.find(namespace, name).await?.map(of_daemon_set),
            Kind::Deployment => self.find(namespace, name).await?.map(of_deployment),
            Kind::StatefulSet => self.find(namespace, name).await?.map(of_stateful_set),
            Kind::Job => self.find(namespace, name).await?.map(of_job),
            Kind::Pod => {
                let pod = self.find(namespace, name).await?;
                return match pod.filter(|pod| !is_ready(pod)) {
                    Some(pod) => self.pod_trouble(&pod).await.map(Some),
                    None => Ok(None),
                };
            }
        };
        match progress {
            Some(progress) => self.explain(workload, progress).await,
            None => Ok(None),
        }
    }

    async fn explain(
        &self,
        workload: &Workload,
        mut progress: Progress,
    ) -> CallResult<Option<Trouble>> {
        if !progress.is_observed {
            return Ok(Some(Passing.because("its controller has not seen it yet")));
        }
        if progress.done >= progress.wanted {
            return Ok(None);
        }
        if let Some(failure) = progress.failure {
            return Ok(Some(failure));
        }
        let pods = self.pods_of(workload, progress.selector).await?;
        if progress.need_only_run {
            let running = pods.iter().filter(|pod| runs(pod)).count();
            progress.done = running.try_into().unwrap_or(i32::MAX);
        }
        let Progress { done, wanted, .. } = progress;
        if done >= wanted {
            return Ok(None);
        }

        let newest = pods
            .iter()
            .filter(|pod| !is_ready(pod))
            .max_by_key(|pod| pod.creation_timestamp());
        if let Some(pod) = newest {
            return self.pod_trouble(pod).await.map(Some);
        }
        let (kind, name) = (workload.kind.to_string(), &workload.name);
        let warning = self.last_warning(&workload.namespace, &kind, name).await?;
        Ok(Some(match warning {
            Some(warning) if pods.is_empty() => of_refused_pod(warning.message),
            _ if workload.kind == Kind::Job => Passing.because("it has not finished"),
            _ => Passing.because(format!("{done} of {wanted} pods are new and available")),
        }))
    }

    /// Without those that are on their way out.
    async fn pods_of(&self, workload: &Workload, selector: LabelSelector) -> CallResult<Vec<Pod>> {
        let Ok(selector) = Selector::try_from(selector) else {
            return Ok(Vec::new());
        };
        let api = kube::Api::<Pod>::namespaced(self.client.clone(), &workload.namespace);
        let params = ListParams::default().labels_from(&selector);
        let mut pods = self.call("list the pods", api.list(&params)).await?.items;
        pods.retain(|pod| pod.metadata.deletion_timestamp.is_none());
        Ok(pods)
    }
}

/// Why the API server has refused a controller's pod.
fn of_refused_pod(message: String) -> Trouble {
    if message.contains("exceeded quota") {
        CrowdedOut.because(message)
    } else {
        Lasting.because(message)
    }
}

fn runs(pod: &Pod) -> bool {
    let statuses = pod.status.iter().flat_map(|it| &it.container_statuses);
    let mut states = statuses.flatten().filter_map(|it| it.state.as_ref());
    phase(pod) == "Running" && states.all(|state| state.running.is_some())
}

/// How far a workload has come, in pods.
#[derive(Default)]
struct Progress {
    /// Its controller has seen the last change. Until then the counts are of the old pods.
    is_observed: bool,
    wanted: i32,
    /// Both new and available.
    done: i32,
    /// With the strategy `OnDelete`, a person replaces its pods and makes them ready, as one unseals Vault.
    need_only_run: bool,
    /// Why its controller cannot go on.
    failure: Option<Trouble>,
    selector: LabelSelector,
}

fn of_daemon_set(set: DaemonSet) -> Progress {
    let (spec, status) = (set.spec.unwrap_or_default(), set.status.unwrap_or_default());
    let done = status.updated_number_scheduled.min(status.number_available);
    let strategy = spec.update_strategy.and_then(|it| it.type_);
    Progress {
        is_observed: status.observed_generation >= set.metadata.generation,
        wanted: status.desired_number_scheduled,
        done: done.unwrap_or(0),
        need_only_run: strategy.as_deref() == Some("OnDelete"),
        failure: None,
        selector: spec.selector,
    }
}

fn of_deployment(deployment: Deployment) -> Progress {
    let spec = deployment.spec.unwrap_or_default();
    let status = deployment.status.unwrap_or_default();
    let done = status.updated_replicas.min(status.available_replicas);
    let mut conditions = status.conditions.into_iter().flatten();
    let failure = conditions.find(|it| it.type_ == "ReplicaFailure" && it.status == "True");
    // Old pods count too, until they are gone.
    let wanted = spec.replicas.max(status.replicas);
    Progress {
        is_observed: status.observed_generation >= deployment.metadata.generation,
        wanted: wanted.filter(|_| spec.paused != Some(true)).unwrap_or(0),
        done: done.unwrap_or(0),
        need_only_run: false,
        failure: failure.and_then(|it| it.message).map(of_refused_pod),
        selector: spec.selector,
    }
}

fn of_stateful_set(set: StatefulSet) -> Progress {
    let (spec, status) = (set.spec.unwrap_or_default(), set.status.unwrap_or_default());
    let strategy = spec.update_strategy.unwrap_or_default();
    // The pods below a partition are meant to stay old.
    let held_back = strategy.rolling_update.and_then(|it| it.partition);
    let as_wanted = status
        .updated_replicas
        .unwrap_or(0)
        .saturating_add(held_back.unwrap_or(0));
    Progress {
        is_observed: status.observed_generation >= set.metadata.generation,
        wanted: spec.replicas.unwrap_or(1),
        done: as_wanted.min(status.available_replicas.unwrap_or(0)),
        need_only_run: strategy.type_.as_deref() == Some("OnDelete"),
        failure: None,
        selector: spec.selector,
    }
}

fn of_job(job: Job) -> Progress {
    let spec = job.spec.unwrap_or_default();
    let mut progress = Progress {
        is_observed: true,
        wanted: i32::from(spec.suspend != Some(true)),
        selector: spec.selector.unwrap_or_default(),
        ..Progress::default()
    };
    let conditions = job.status.and_then(|status| status.conditions);
    for condition in conditions.into_iter().flatten() {
        match (condition.type_.as_str(), condition.status.as_str()) {
            ("Complete", "True") => progress.done = 1,
            ("Failed", "True") => progress.failure = condition.message.map(|it| Final.because(it)),
            _ => {}
        }
    }
    progress
}
