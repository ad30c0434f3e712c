//! What a node reports about itself.

use std::fmt;
use std::time::SystemTime;

use milner_wire::{cosi, machine};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Unknown,
    Booting,
    Installing,
    Maintenance,
    Running,
    Rebooting,
    ShuttingDown,
    Resetting,
    Upgrading,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unknown => "unknown",
            Self::Booting => "booting",
            Self::Installing => "installing",
            Self::Maintenance => "maintenance",
            Self::Running => "running",
            Self::Rebooting => "rebooting",
            Self::ShuttingDown => "shutting down",
            Self::Resetting => "resetting",
            Self::Upgrading => "upgrading",
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Status {
    pub stage: Stage,
    /// Running, with every condition met. Talos's own flag is also set while it installs.
    pub ready: bool,
    pub unmet: Vec<Condition>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Condition {
    pub name: String,
    pub reason: String,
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
        let status = spec.status.unwrap_or_default();
        let unmet = status.unmet_conditions.into_iter().map(|c| Condition { name: c.name, reason: c.reason });
        Self { stage, ready: status.ready && stage == Stage::Running, unmet: unmet.collect() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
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
        let state = match info.state.as_str() {
            "Initialized" => ServiceState::Initialized,
            "Starting" => ServiceState::Starting,
            "Preparing" => ServiceState::Preparing,
            "Waiting" => ServiceState::Waiting,
            "Running" => ServiceState::Running,
            "Stopping" => ServiceState::Stopping,
            "Finished" => ServiceState::Finished,
            "Failed" => ServiceState::Failed,
            "Skipped" => ServiceState::Skipped,
            _ => ServiceState::Unknown,
        };
        let event = info.events.and_then(|mut list| list.events.pop());
        let health = info.health.filter(|health| !health.unknown);
        Self {
            id: info.id,
            state,
            healthy: health.as_ref().map(|health| health.healthy),
            changed: event.as_ref().and_then(|event| event.ts?.try_into().ok()),
            message: event.map(|event| event.msg).or(health.map(|health| health.last_message)).unwrap_or_default(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EtcdMember {
    pub id: u64,
    /// The node's name; empty until the member has started once.
    pub name: String,
    pub peer_urls: Vec<String>,
    pub learner: bool,
}

impl From<machine::EtcdMember> for EtcdMember {
    fn from(member: machine::EtcdMember) -> Self {
        Self { id: member.id, name: member.hostname, peer_urls: member.peer_urls, learner: member.is_learner }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EtcdStatus {
    pub member_id: u64,
    /// `None` without quorum.
    pub leader: Option<u64>,
    pub learner: bool,
    pub errors: Vec<String>,
}

impl From<machine::EtcdMemberStatus> for EtcdStatus {
    fn from(status: machine::EtcdMemberStatus) -> Self {
        Self {
            member_id: status.member_id,
            leader: Some(status.leader).filter(|id| *id != 0),
            learner: status.is_learner,
            errors: status.errors,
        }
    }
}
