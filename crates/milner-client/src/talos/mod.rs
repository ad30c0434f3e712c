//! The Talos API. Each node is dialled directly, and the only way to a client is [`probe`].

mod client;
mod connection;
pub mod logs;
pub mod snapshot;
mod tls;
mod types;
pub mod upgrade;

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use milner_machine::{Identity, MachineConfig};
use milner_wire::machine::ApplyMode;

use crate::call::{CallResult, Failure};
pub use client::{Apply, Client};
use connection::Connection;
use tls::{Peer, Refusal};
pub use types::{Condition, EtcdMember, EtcdStatus, Service, ServiceState, Stage, Status};

pub const PORT: u16 = 50000;

/// Who answers at an address.
#[derive(Debug)]
pub enum Probe {
    /// Off, booting, installing, or a worker that is waiting for its certificate.
    Silent(String),
    /// Talos without a config.
    Maintenance(MaintenanceClient),
    /// It may still be installing: see [`Client::status`].
    Ours(Client),
    /// Configured with another CA, or with any CA where we have no secrets.
    Foreign,
    /// Our CA, but one side refuses the other's certificate. It can pass once clocks agree.
    Broken(String),
}

/// Finds out who answers at `ip`, within `limit`. `identity` is from `Secrets::talos_admin`.
pub async fn probe(ip: impl Into<IpAddr>, identity: Option<&Identity>, limit: Duration) -> Probe {
    probe_address(SocketAddr::new(ip.into(), PORT), identity, limit).await
}

pub async fn probe_address(address: SocketAddr, identity: Option<&Identity>, limit: Duration) -> Probe {
    let outcome = tokio::time::timeout(limit, async {
        match (tls::connect(address, identity).await, identity) {
            (Ok(Peer::Maintenance(stream)), _) => confirm_maintenance(Connection::over(address, stream, None)).await,
            (Ok(Peer::Ours(stream)), Some(identity)) => {
                confirm_ours(Connection::over(address, stream, Some(identity.clone())), identity).await
            }
            (Ok(Peer::Ours(_)), None) | (Err(Refusal::Foreign), _) => Probe::Foreign,
            (Err(Refusal::Silent(reason)), _) => Probe::Silent(reason),
            (Err(Refusal::Broken(reason)), _) => Probe::Broken(reason),
        }
    });
    outcome.await.unwrap_or_else(|_| Probe::Silent(format!("{address}: no answer within {limit:?}")))
}

async fn confirm_maintenance(connection: Connection) -> Probe {
    match connection.status().await {
        Ok(Status { stage: Stage::Maintenance, .. }) => Probe::Maintenance(MaintenanceClient { connection }),
        Ok(Status { stage, .. }) => Probe::Silent(format!("{} is {stage}", connection.address)),
        Err(error) => Probe::Silent(error.to_string()),
    }
}

async fn confirm_ours(connection: Connection, identity: &Identity) -> Probe {
    match connection.version().await {
        Ok(_) => Probe::Ours(Client { connection }),
        Err(error) if error.failure == Failure::Denied => {
            Probe::Broken(format!("it denies our certificate access: {}", error.detail))
        }
        Err(error) if error.failure == Failure::Unreachable && tls::rejects_us(connection.address, identity).await => {
            Probe::Broken("it rejects our client certificate: its clock may be wrong".into())
        }
        Err(error) => Probe::Silent(error.to_string()),
    }
}

/// A node in maintenance mode, bound to the connection on which it said so.
#[derive(Debug)]
pub struct MaintenanceClient {
    connection: Connection,
}

impl MaintenanceClient {
    /// The release's tag. Talos before 1.13 does not tell it in maintenance mode.
    pub async fn version(&self) -> CallResult<Option<String>> {
        match self.connection.version().await {
            Err(error) if error.failure == Failure::Unsupported => Ok(None),
            other => other.map(Some),
        }
    }

    /// Starts the install, and returns Talos's warnings before that has finished. After a
    /// transient error the node may or may not have the config: probe it again.
    pub async fn apply(&self, config: &MachineConfig) -> CallResult<Vec<String>> {
        // The only mode that every release takes in maintenance.
        self.connection.apply(config, ApplyMode::Auto).await
    }
}
