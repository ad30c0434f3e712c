//! The states of a node's services, in Talos's words.

use std::time::SystemTime;

use super::Node;
use super::images::{self, Store};
use crate::faults::Fault;

const EVENTS_KEPT: usize = 64;
const UNHEALTHY: &str = "Health check failed: ";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Starting,
    Waiting,
    Preparing,
    Running,
    Finished,
    Failed,
}

#[derive(Clone, PartialEq)]
pub struct Event {
    pub phase: Phase,
    pub text: String,
    pub at: SystemTime,
}

#[derive(Clone, Default, PartialEq)]
pub struct Service {
    /// Unknown until the service has run.
    pub healthy: Option<bool>,
    /// Oldest first.
    pub events: Vec<Event>,
}

impl Service {
    pub fn phase(&self) -> Phase {
        self.events
            .last()
            .map_or(Phase::Starting, |event| event.phase)
    }

    /// What the last health check found wrong.
    pub fn complaint(&self) -> &str {
        let checked = self
            .events
            .last()
            .and_then(|event| event.text.strip_prefix(UNHEALTHY));
        checked.unwrap_or(if self.healthy == Some(false) {
            "service not running"
        } else {
            ""
        })
    }
}

impl Node {
    pub fn set_service(&self, id: &str, phase: Phase, healthy: Option<bool>, text: &str) {
        let last = self
            .state()
            .services
            .get(id)
            .and_then(|service| service.events.last().cloned());
        match last {
            Some(last) if last.phase == phase && last.text == text => return,
            None if phase != Phase::Starting => {
                self.set_service(id, Phase::Starting, None, "Starting service")
            }
            _ => {}
        }
        self.say(&format!("service[{id}]({phase:?}): {text}"));
        self.update(|state| {
            let service = state.services.entry(id.to_owned()).or_default();
            service.healthy = healthy;
            service.events.push(Event {
                phase,
                text: text.to_owned(),
                at: SystemTime::now(),
            });
            service
                .events
                .drain(..service.events.len().saturating_sub(EVENTS_KEPT));
        });
    }

    pub fn set_preparing(&self, id: &str) {
        self.set_service(id, Phase::Preparing, None, "Running pre state");
    }

    pub fn set_started(&self, id: &str) {
        self.set_service(id, Phase::Preparing, None, "Creating service runner");
        let text = format!(
            "Started task {id} (PID {}) for container {id}",
            std::process::id()
        );
        self.set_service(id, Phase::Running, None, &text);
    }

    pub fn set_healthy(&self, id: &str) {
        if !self.state().is_running(id) {
            self.set_started(id);
        }
        self.set_service(id, Phase::Running, Some(true), "Health check successful");
    }

    pub fn set_unhealthy(&self, id: &str, error: &anyhow::Error) {
        self.set_service(
            id,
            Phase::Running,
            Some(false),
            &format!("{UNHEALTHY}{error}"),
        );
    }

    pub fn set_finished(&self, id: &str) {
        self.set_service(id, Phase::Finished, None, "Service finished successfully");
    }

    /// Talos does not try again, so this never returns.
    pub async fn fail_to_prepare<T>(&self, id: &str, error: &anyhow::Error) -> T {
        self.set_service(
            id,
            Phase::Failed,
            None,
            &format!("Failed to run pre stage: {error:#}"),
        );
        std::future::pending().await
    }

    /// Waits for the clock and pulls the service's image.
    pub async fn prepare(&self, id: &str, image: &str) {
        self.await_time(id).await;
        self.set_preparing(id);
        if let Err(error) =
            images::pull(self, Store::System, image, Some(Fault::StallServicePull)).await
        {
            self.fail_to_prepare(id, &error).await
        }
    }
}
