//! Why a pod is not ready.

use std::fmt::Display;

use k8s_openapi::api::core::v1::{
    ContainerStatus, Event, PersistentVolumeClaim, Pod, PodCondition,
};
use kube::ResourceExt;
use kube::api::ListParams;

use self::Prospect::{CrowdedOut, Lasting, Passing};
use super::api::Api;
use crate::call::CallResult;

/// A container may well crash once or twice while what it needs is starting.
const TOO_MANY_RESTARTS: i32 = 3;
/// The reasons for which a container waits on a start that goes well.
const STARTING: [&str; 2] = ["ContainerCreating", "PodInitializing"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Trouble {
    pub cause: String,
    pub prospect: Prospect,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Prospect {
    /// Time alone is likely to mend it.
    Passing,
    /// It lacks a place on a node or a claim, which another pod may be holding.
    CrowdedOut,
    /// Kubernetes keeps trying, with little hope.
    Lasting,
    /// Kubernetes has given up.
    Final,
}

impl Prospect {
    pub fn because(self, cause: impl Display) -> Trouble {
        Trouble {
            cause: cause.to_string(),
            prospect: self,
        }
    }
}

pub(super) struct Warning {
    pub reason: String,
    pub message: String,
}

pub(super) fn phase(pod: &Pod) -> &str {
    let phase = pod.status.as_ref().and_then(|it| it.phase.as_deref());
    phase.unwrap_or("Pending")
}

pub(super) fn is_ready(pod: &Pod) -> bool {
    phase(pod) == "Succeeded" || condition(pod, "Ready").is_some_and(|it| it.status == "True")
}

fn condition<'a>(pod: &'a Pod, name: &str) -> Option<&'a PodCondition> {
    let conditions = pod.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|condition| condition.type_ == name)
}

impl Api {
    pub(super) async fn pod_trouble(&self, pod: &Pod) -> CallResult<Trouble> {
        let mut trouble = self.first_trouble(pod).await?;
        trouble.cause = format!("pod {}: {}", pod.name_any(), trouble.cause);
        Ok(trouble)
    }

    async fn first_trouble(&self, pod: &Pod) -> CallResult<Trouble> {
        let status = pod.status.clone().unwrap_or_default();
        let containers = [status.init_container_statuses, status.container_statuses];
        if let Some(trouble) = containers.iter().flatten().flatten().find_map(of_container) {
            return Ok(trouble);
        }
        let unschedulable = condition(pod, "PodScheduled").filter(|it| it.status == "False");
        if let Some(mut trouble) = self.unbound_claim(pod).await? {
            if let Some(message) = unschedulable.and_then(|it| it.message.as_ref()) {
                trouble = CrowdedOut.because(format!("{}; {message}", trouble.cause));
            }
            return Ok(trouble);
        }
        if let Some(condition) = unschedulable {
            let message = condition.message.as_deref().unwrap_or_default();
            return Ok(CrowdedOut.because(format!("no node takes it: {message}")));
        }

        let namespace = pod.namespace().unwrap_or_default();
        let warning = self
            .last_warning(&namespace, "Pod", &pod.name_any())
            .await?;
        Ok(match (phase(pod), warning) {
            ("Failed", _) => Lasting.because("it has failed"),
            ("Pending", Some(Warning { reason, message })) if reason == "FailedMount" => {
                Lasting.because(message)
            }
            ("Running", Some(Warning { reason, message })) if reason == "Unhealthy" => {
                Passing.because(message)
            }
            ("Pending", _) => Passing.because("it is starting"),
            _ => Passing.because("it is not ready"),
        })
    }

    async fn unbound_claim(&self, pod: &Pod) -> CallResult<Option<Trouble>> {
        let namespace = pod.namespace().unwrap_or_default();
        let volumes = pod.spec.iter().flat_map(|spec| &spec.volumes).flatten();
        for source in volumes.filter_map(|volume| volume.persistent_volume_claim.as_ref()) {
            let name = &source.claim_name;
            let Some(claim) = self.find::<PersistentVolumeClaim>(&namespace, name).await? else {
                return Ok(Some(Lasting.because(format!("there is no claim {name}"))));
            };
            if claim.status.and_then(|status| status.phase).as_deref() == Some("Bound") {
                continue;
            }
            let cause = format!("its claim {name} is not bound");
            let kind = "PersistentVolumeClaim";
            return Ok(Some(
                match self.last_warning(&namespace, kind, name).await? {
                    Some(warning) => CrowdedOut.because(format!("{cause}: {}", warning.message)),
                    None => Passing.because(cause),
                },
            ));
        }
        Ok(None)
    }

    pub(super) async fn last_warning(
        &self,
        namespace: &str,
        kind: &str,
        name: &str,
    ) -> CallResult<Option<Warning>> {
        let api = kube::Api::<Event>::namespaced(self.client.clone(), namespace);
        let fields = format!("type=Warning,involvedObject.kind={kind},involvedObject.name={name}");
        let params = ListParams::default().fields(&fields);
        let events = self.call("list the events", api.list(&params)).await?;
        let last = events
            .into_iter()
            .max_by_key(|it| it.last_timestamp.clone());
        Ok(last.map(|event| Warning {
            reason: event.reason.unwrap_or_default(),
            message: event.message.unwrap_or_default(),
        }))
    }
}

fn of_container(container: &ContainerStatus) -> Option<Trouble> {
    let ContainerStatus { name, image, .. } = container;
    let state = container.state.as_ref()?;
    let has_succeeded = state
        .terminated
        .as_ref()
        .is_some_and(|it| it.exit_code == 0);
    if container.ready || has_succeeded {
        return None;
    }
    let waiting = state.waiting.clone().unwrap_or_default();
    let message = waiting.message.unwrap_or_default();
    match waiting.reason.as_deref() {
        Some("ErrImagePull" | "ImagePullBackOff" | "InvalidImageName") => {
            Some(Lasting.because(format!("the image {image} cannot be pulled: {message}")))
        }
        Some(reason) if reason != "CrashLoopBackOff" && !STARTING.contains(&reason) => {
            Some(Lasting.because(format!("the container {name} cannot start: {message}")))
        }
        _ => {
            let end = container.last_state.as_ref()?.terminated.as_ref()?;
            let reason = end.reason.as_deref().unwrap_or("Error");
            let has_tried_enough = container.restart_count >= TOO_MANY_RESTARTS;
            let prospect = if has_tried_enough { Lasting } else { Passing };
            Some(prospect.because(format!(
                "the container {name} has ended with code {} ({reason})",
                end.exit_code
            )))
        }
    }
}
