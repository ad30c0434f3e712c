//! The status that the stand-in kubelet gives a pod.

use std::net::Ipv4Addr;

use anyhow::Result;
use serde_json::{Value, json};

use super::client::Client;
use super::pods::{Container, Pod};
use crate::node::Host;
use crate::sys;

pub const PULL_FAILED: &str = "ErrImagePull";
pub const BACKING_OFF: &str = "ImagePullBackOff";
/// The one registry that has no images.
const MISSING: &str = "missing.invalid";
/// So that a client can meet the first of the two reasons.
const BACK_OFF_MILLIS: u64 = 300;

#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    PullFailed,
    BackingOff,
    Running { ready: bool },
    Succeeded,
    Failed,
}

impl Progress {
    fn phase(self) -> &'static str {
        match self {
            Self::PullFailed | Self::BackingOff => "Pending",
            Self::Running { .. } => "Running",
            Self::Succeeded => "Succeeded",
            Self::Failed => "Failed",
        }
    }
}

pub fn lacks_its_image(container: &Container) -> bool {
    container
        .image
        .split_once('/')
        .is_some_and(|(registry, _)| registry == MISSING)
}

fn pull_failure(image: &str, progress: Progress) -> Value {
    let error = format!(
        "failed to pull and unpack image {image:?}: failed to resolve reference {image:?}: \
         failed to do request: dial tcp: lookup {MISSING}: no such host"
    );
    if progress == Progress::PullFailed {
        return json!({"waiting": {"reason": PULL_FAILED, "message": error}});
    }
    let message = format!("Back-off pulling image {image:?}: {PULL_FAILED}: {error}");
    json!({"waiting": {"reason": BACKING_OFF, "message": message}})
}

fn ended(code: u8, reason: &str) -> Value {
    let now = sys::timestamp();
    json!({"terminated": {"exitCode": code, "reason": reason, "startedAt": now, "finishedAt": now}})
}

fn container_status(container: &Container, state: &Value, ready: bool) -> Value {
    json!({"name": container.name, "image": container.image, "ready": ready, "state": state})
}

/// Made up from the pod's uid. Nothing answers there.
fn address(host: &Host, pod: &Pod) -> Ipv4Addr {
    if pod.spec.host_network {
        return host.ip;
    }
    let digits = pod.metadata.uid.get(..4).unwrap_or_default();
    let [high, low] = u16::from_str_radix(digits, 16).unwrap_or(1).to_be_bytes();
    Ipv4Addr::new(10, 244, high, low)
}

pub async fn report(api: &Client, host: &Host, pod: &Pod, progress: Progress) -> Result<()> {
    if progress == Progress::BackingOff {
        sys::pause(BACK_OFF_MILLIS).await;
    }
    let now = sys::timestamp();
    let initializing = json!({"waiting": {"reason": "PodInitializing"}});
    let mut initialized = true;
    let mut init_containers = Vec::new();
    for container in &pod.spec.init_containers {
        let state = if !initialized {
            initializing.clone()
        } else if lacks_its_image(container) {
            initialized = false;
            pull_failure(&container.image, progress)
        } else {
            ended(0, "Completed")
        };
        init_containers.push(container_status(container, &state, initialized));
    }
    let ready = progress == Progress::Running { ready: true };
    let mut containers = Vec::new();
    for container in &pod.spec.containers {
        let state = match progress {
            _ if !initialized => initializing.clone(),
            Progress::PullFailed | Progress::BackingOff if lacks_its_image(container) => {
                pull_failure(&container.image, progress)
            }
            Progress::Succeeded => ended(0, "Completed"),
            Progress::Failed => ended(1, "Error"),
            _ => json!({"running": {"startedAt": now}}),
        };
        containers.push(container_status(container, &state, ready));
    }
    let conditions = [
        ("PodScheduled", true),
        ("Initialized", initialized),
        ("ContainersReady", ready),
        ("Ready", ready),
    ]
    .map(|(kind, holds)| {
        let status = if holds { "True" } else { "False" };
        json!({"type": kind, "status": status, "lastTransitionTime": now})
    });
    let status = json!({
        "phase": progress.phase(),
        "hostIP": host.ip,
        "podIP": address(host, pod),
        "conditions": conditions,
        "initContainerStatuses": init_containers,
        "containerStatuses": containers,
    });
    api.merge(
        &format!("{}/status", pod.path()),
        &json!({"status": status}),
    )
    .await
}
