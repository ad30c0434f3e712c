//! What a node reports about itself.

use std::time::SystemTime;

use milner_model::cluster::{Condition, Stage};
use milner_wire::{cosi, machine};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Status {
    pub stage: Stage,

    pub unmet: Vec<Condition>,
}

impl From<cosi::MachineStatusSpec> for Status {
    fn from(spec: cosi::MachineStatusSpec) -> Self {
        use cosi::MachineStage as Wire;
        let stage = match spec.stage() {
            Wire::Unknown => Stage::Unknown,
            Wire::Booting => Stage::Booting,
            Wire::Installing => Stage::Installing,
            Wire::Maintenance => Stage::Maintenance,
            Wire::Running => Stage::Running,
            Wire::Rebooting => Stage::Rebooting,
            Wire::ShuttingDown => Stage::ShuttingDown,
            Wire::Resetting => Stage::Resetting,
            Wire::Upgrading => Stage::Upgrading,
        };
        let mut unmet = Vec::new();
        for condition in spec.status.unwrap_or_default().unmet_conditions {
            unmet.push(Condition {
                name: condition.name,
                reason: condition.reason,
            });
        }
        Self { stage, unmet }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString)]
pub enum ServiceState {
    Initialized,
    Starting,
    Preparing,
    Waiting,
    Running,
    Stopping,
    Finished,
    Failed,
    Skipped,
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Service {
    pub id: String,
    pub state: ServiceState,
    /// `None` until its health check has run, and for a service without one.
    pub healthy: Option<bool>,
    /// Its latest event, such as what it is waiting for.
    pub message: String,
    /// When that was, by the node's clock.
    pub changed: Option<SystemTime>,
}

impl From<machine::ServiceInfo> for Service {
    fn from(info: machine::ServiceInfo) -> Self {
        let mut service = Self {
            id: info.id,
            state: info.state.parse().unwrap_or(ServiceState::Unknown),
            healthy: None,
            message: String::new(),
            changed: None,
        };
        if let Some(health) = info.health
            && !health.unknown
        {
            service.healthy = Some(health.healthy);
            service.message = health.last_message;
        }
        if let Some(event) = info.events.unwrap_or_default().events.pop() {
            service.message = event.msg;
            service.changed = event.ts.and_then(|time| time.try_into().ok());
        }
        service
    }
}
