//! Finds out who answers at an address, so that no config goes to the wrong node.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use milner_model::cluster::Stage;
use milner_talos_config::Identity;

use super::client::{Client, MaintenanceClient};
use super::connection::Connection;
use super::tls::{self, Peer, Refusal};
use crate::call::Failure;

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

pub async fn probe_address(
    address: SocketAddr,
    identity: Option<&Identity>,
    limit: Duration,
) -> Probe {
    match tokio::time::timeout(limit, identify(address, identity)).await {
        Ok(probe) => probe,
        Err(_) => Probe::Silent(format!("{address}: no answer within {limit:?}")),
    }
}

async fn identify(address: SocketAddr, identity: Option<&Identity>) -> Probe {
    match (tls::connect(address, identity).await, identity) {
        (Ok(Peer::Maintenance(stream)), _) => {
            confirm_maintenance(Connection::over(address, stream, None)).await
        }
        (Ok(Peer::Ours(stream)), Some(identity)) => {
            let connection = Connection::over(address, stream, Some(identity.clone()));
            confirm_ours(connection, identity).await
        }
        (Ok(Peer::Ours(_)), None) | (Err(Refusal::Foreign), _) => Probe::Foreign,
        (Err(Refusal::Silent(reason)), _) => Probe::Silent(reason),
        (Err(Refusal::Broken(reason)), _) => Probe::Broken(reason),
    }
}

async fn confirm_maintenance(connection: Connection) -> Probe {
    match connection.status().await {
        Ok(status) if status.stage == Stage::Maintenance => {
            Probe::Maintenance(MaintenanceClient { connection })
        }
        Ok(status) => Probe::Silent(format!("{} is {}", connection.address, status.stage)),
        Err(error) => Probe::Silent(error.to_string()),
    }
}

async fn confirm_ours(connection: Connection, identity: &Identity) -> Probe {
    match connection.version().await {
        Ok(_) => Probe::Ours(Client { connection }),
        Err(error) if error.failure == Failure::Denied => Probe::Broken(format!(
            "it denies our certificate access: {}",
            error.detail
        )),
        Err(error)
            if error.failure == Failure::Unreachable
                && tls::rejects_us(connection.address, identity).await =>
        {
            Probe::Broken("it rejects our client certificate: its clock may be wrong".into())
        }
        Err(error) => Probe::Silent(error.to_string()),
    }
}
