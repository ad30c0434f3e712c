//! The clients of a node of ours and of one in maintenance mode, and their basic calls.

use std::time::Duration;

use milner_talos_config::MachineConfig;
use milner_wire::cosi;
use milner_wire::machine::machine_service_client::MachineServiceClient;
use milner_wire::machine::{self, ApplyMode};
use tonic::transport::Channel;

use super::connection::{Connection, WRITE_LIMIT, only};
use super::types::{Service, Status};
use crate::call::{CallResult, Failure, unless};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Apply {
    /// At once, or not at all: Talos never reboots by itself for it.
    Live,
    /// Saved for the next boot.
    Staged,
    /// At once and unsaved. Talos undoes it after a minute, unless it is given another.
    Try,
}

/// A node that holds a certificate of our CA. A lost connection is dialled and checked again.
#[derive(Debug, Clone)]
pub struct Client {
    pub(super) connection: Connection,
}

impl Client {
    /// Sets the deadline of each call that only reads; the default is ten seconds.
    pub fn with_timeout(mut self, limit: Duration) -> Self {
        self.connection.read_limit = limit;
        self
    }

    /// The release's tag, such as `v1.13.9`.
    pub async fn version(&self) -> CallResult<String> {
        self.connection.version().await
    }

    pub async fn status(&self) -> CallResult<Status> {
        self.connection.status().await
    }

    /// The name that it goes by now, without a domain: from its config, from DHCP, or generated.
    pub async fn hostname(&self) -> CallResult<String> {
        let kind = "HostnameStatuses.net.talos.dev";
        let spec: cosi::HostnameStatusSpec = self
            .connection
            .resource("read the hostname", "network", kind, "hostname")
            .await?;
        Ok(spec.hostname)
    }

    /// The config in use, as it was applied. It holds the cluster's secrets.
    pub async fn active_config(&self) -> CallResult<Vec<u8>> {
        self.config("v1alpha1").await
    }

    /// The config for the next boot, which differs from the active one after a staged apply. A node
    /// that has only loaded its config from disk has none.
    pub async fn saved_config(&self) -> CallResult<Option<Vec<u8>>> {
        unless(Failure::NotFound, self.config("persistent").await)
    }

    async fn config(&self, id: &str) -> CallResult<Vec<u8>> {
        let kind = "MachineConfigs.config.talos.dev";
        let spec: cosi::MachineConfigSpec = self
            .connection
            .resource("read the machine config", "config", kind, id)
            .await?;
        Ok(spec.yaml_marshalled)
    }

    /// Returns Talos's warnings.
    pub async fn apply(&self, config: &MachineConfig, mode: Apply) -> CallResult<Vec<String>> {
        let mode = match mode {
            Apply::Live => ApplyMode::NoReboot,
            Apply::Staged => ApplyMode::Staged,
            Apply::Try => ApplyMode::Try,
        };
        self.connection.apply(config, mode).await
    }

    pub async fn services(&self) -> CallResult<Vec<Service>> {
        let exchange = async {
            let reply = self.machine().service_list(()).await?;
            only(reply.into_inner().messages)
        };
        let list = self.read("list the services", exchange).await?;
        Ok(list.services.into_iter().map(Service::from).collect())
    }

    /// It returns before the node goes down.
    pub async fn reboot(&self) -> CallResult<()> {
        let request = machine::RebootRequest::default();
        self.write("reboot", self.machine().reboot(request)).await
    }

    /// Talos stops its pods and unmounts its disks, but does not drain: there may be no API server
    /// left to ask.
    pub async fn shut_down(&self) -> CallResult<()> {
        let request = machine::ShutdownRequest { force: true };
        self.write("shut down", self.machine().shutdown(request))
            .await
    }

    pub(super) fn machine(&self) -> MachineServiceClient<Channel> {
        self.connection.machine()
    }

    pub(super) async fn read<T>(
        &self,
        action: &str,
        exchange: impl Future<Output = Result<T, tonic::Status>>,
    ) -> CallResult<T> {
        self.connection
            .call(action, self.connection.read_limit, exchange)
            .await
    }

    pub(super) async fn write<T>(
        &self,
        action: &str,
        exchange: impl Future<Output = Result<T, tonic::Status>>,
    ) -> CallResult<()> {
        self.connection
            .call(action, WRITE_LIMIT, exchange)
            .await
            .map(drop)
    }
}

/// A node in maintenance mode, bound to the connection on which it said so.
#[derive(Debug)]
pub struct MaintenanceClient {
    pub(super) connection: Connection,
}

impl MaintenanceClient {
    /// The release's tag. Talos before 1.13 does not tell it in maintenance mode.
    pub async fn version(&self) -> CallResult<Option<String>> {
        unless(Failure::Unsupported, self.connection.version().await)
    }

    /// Starts the install, and returns Talos's warnings before that has finished. After a
    /// transient error the node may or may not have the config: probe it again.
    pub async fn apply(&self, config: &MachineConfig) -> CallResult<Vec<String>> {
        // The only mode that every release takes in maintenance.
        self.connection.apply(config, ApplyMode::Auto).await
    }
}
