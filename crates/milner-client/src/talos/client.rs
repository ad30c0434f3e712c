//! The calls that a node of our cluster answers.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use milner_core::mounts::mount_table;
use milner_machine::MachineConfig;
use milner_wire::{cosi, machine};

use super::connection::{Connection, WRITE_LIMIT, only};
use super::types::{EtcdMember, EtcdStatus, Service, ServiceState, Stage, Status};
use crate::call::{CallResult, Failure};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Apply {
    /// At once, or not at all: Talos never reboots by itself for it.
    Live,
    /// Saved for the next boot.
    Staged,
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
        let spec: cosi::HostnameStatusSpec =
            self.connection.resource("read the hostname", "network", kind, "hostname").await?;
        Ok(spec.hostname)
    }

    /// The config in use, as it was applied. It holds the cluster's secrets.
    pub async fn active_config(&self) -> CallResult<Vec<u8>> {
        self.config("v1alpha1").await
    }

    /// The config for the next boot, which differs from the active one after a staged apply.
    pub async fn persistent_config(&self) -> CallResult<Vec<u8>> {
        match self.config("persistent").await {
            // A node that has only loaded its config from disk has no such resource.
            Err(error) if error.failure == Failure::NotFound => self.active_config().await,
            other => other,
        }
    }

    async fn config(&self, id: &str) -> CallResult<Vec<u8>> {
        let kind = "MachineConfigs.config.talos.dev";
        let spec: cosi::MachineConfigSpec =
            self.connection.resource("read the machine config", "config", kind, id).await?;
        Ok(spec.yaml_marshalled)
    }

    /// Returns Talos's warnings.
    pub async fn apply(&self, config: &MachineConfig, mode: Apply) -> CallResult<Vec<String>> {
        let mode = match mode {
            Apply::Live => machine::ApplyMode::NoReboot,
            Apply::Staged => machine::ApplyMode::Staged,
        };
        self.connection.apply(config, mode).await
    }

    pub async fn services(&self) -> CallResult<Vec<Service>> {
        self.read("list the services", async {
            let reply = only(self.connection.machine().service_list(()).await?.into_inner().messages)?;
            Ok(reply.services.into_iter().map(Service::from).collect())
        })
        .await
    }

    /// Talos allows this for a few services, the kubelet among them, but not for etcd.
    pub async fn restart_service(&self, id: &str) -> CallResult<()> {
        let request = machine::ServiceRestartRequest { id: id.into() };
        self.write(&format!("restart {id}"), self.connection.machine().service_restart(request)).await
    }

    /// The kernel's boot id, which the kubelet also reports in its Node.
    pub async fn boot_id(&self) -> CallResult<String> {
        Ok(self.read_file("/proc/sys/kernel/random/boot_id").await?.trim().to_owned())
    }

    /// A small text file of the node's.
    pub async fn read_file(&self, path: &str) -> CallResult<String> {
        self.read(&format!("read {path}"), async {
            let request = machine::ReadRequest { path: path.into() };
            let mut chunks = self.connection.machine().read(request).await?.into_inner();
            let mut bytes = Vec::new();
            while let Some(chunk) = chunks.message().await? {
                bytes.extend(chunk.bytes);
            }
            only(Some(String::from_utf8_lossy(&bytes).into_owned()).filter(|text| !text.is_empty()))
        })
        .await
    }

    pub async fn names_in(&self, folder: &str) -> CallResult<Vec<String>> {
        Ok(self.list(folder).await?.into_iter().map(|entry| entry.relative_name).filter(|name| name != ".").collect())
    }

    /// Those of these user volumes that the config has and that are not mounted, each with Talos's error if it has one.
    pub async fn unmounted(&self, volumes: &[&str]) -> CallResult<BTreeMap<String, Option<String>>> {
        let mut unmounted = BTreeMap::new();
        if volumes.is_empty() {
            return Ok(unmounted);
        }
        let table = self.read_file("/proc/mounts").await?;
        let is_mounted = |name: &str| mount_table(&table).any(|(point, ..)| point == Path::new("/var/mnt").join(name));
        for name in volumes.iter().filter(|name| !is_mounted(name)) {
            let (kind, id) = ("VolumeStatuses.block.talos.dev", format!("u-{name}"));
            let error = match self.connection.resource("read a volume's status", "runtime", kind, &id).await {
                Ok(cosi::VolumeStatusSpec { error_message }) => Some(error_message).filter(|text| !text.is_empty()),
                Err(error) if error.failure == Failure::NotFound => continue,
                Err(error) => return Err(error),
            };
            unmounted.insert((*name).to_owned(), error);
        }
        Ok(unmounted)
    }

    /// Whether this control plane holds etcd data; `None` where that cannot be known yet.
    pub async fn has_etcd_data(&self) -> CallResult<Option<bool>> {
        // Talos registers etcd only after it has mounted the disk that holds its data.
        self.holds("/var/lib/etcd", |_| true, |service| service.id == "etcd").await
    }

    /// Whether the kubelet has ever been given a certificate by a cluster; `None` where that
    /// cannot be known yet.
    pub async fn kubelet_has_joined(&self) -> CallResult<Option<bool>> {
        let mounted = |service: &Service| match service.id.as_str() {
            "etcd" => true,
            "cri" | "kubelet" => service.state == ServiceState::Running,
            _ => false,
        };
        self.holds("/var/lib/kubelet/pki", |name| name == "kubelet-client-current.pem", mounted).await
    }

    /// A folder also looks empty on the ISO, early in a boot and late in a shutdown. So "no" needs
    /// a service that proves `/var` mounted, both before and after the listing.
    async fn holds(
        &self,
        folder: &str,
        wanted: fn(&str) -> bool,
        proves_mounted: fn(&Service) -> bool,
    ) -> CallResult<Option<bool>> {
        let mounted = || async {
            let up = matches!(self.status().await?.stage, Stage::Booting | Stage::Running);
            CallResult::Ok(up && self.services().await?.iter().any(proves_mounted))
        };
        let before = mounted().await?;
        let entries = self.list(folder).await?;
        let readable = entries.iter().filter(|entry| entry.error.is_empty());
        if readable.map(|entry| entry.relative_name.as_str()).any(|name| name != "." && wanted(name)) {
            return Ok(Some(true));
        }
        let complete = entries.iter().all(|entry| entry.error.is_empty());
        Ok((before && complete && mounted().await?).then_some(false))
    }

    /// A missing folder has no entries.
    async fn list(&self, folder: &str) -> CallResult<Vec<machine::FileInfo>> {
        let listing = self.read("list a folder", async {
            let request = machine::ListRequest { root: folder.into() };
            let mut stream = self.connection.machine().list(request).await?.into_inner();
            let mut entries = Vec::new();
            while let Some(entry) = stream.message().await? {
                entries.push(entry);
            }
            Ok(entries)
        });
        match listing.await {
            Err(error) if error.detail == format!("lstat {folder}: no such file or directory") => Ok(Vec::new()),
            other => other,
        }
    }

    /// Starts a new etcd cluster here. Talos checks only this node's own data first.
    pub async fn bootstrap(&self) -> CallResult<()> {
        let request = machine::BootstrapRequest::default();
        self.write("bootstrap etcd", self.connection.machine().bootstrap(request)).await
    }

    /// The members as this node's etcd sees them. It needs a leader, and times out while etcd is down.
    pub async fn etcd_members(&self) -> CallResult<Vec<EtcdMember>> {
        self.read("list the etcd members", async {
            let request = machine::EtcdMemberListRequest { query_local: true };
            let reply = only(self.connection.machine().etcd_member_list(request).await?.into_inner().messages)?;
            Ok(reply.members.into_iter().map(EtcdMember::from).collect())
        })
        .await
    }

    pub async fn etcd_status(&self) -> CallResult<EtcdStatus> {
        self.read("read the etcd status", async {
            let reply = only(self.connection.machine().etcd_status(()).await?.into_inner().messages)?;
            Ok(only(reply.member_status)?.into())
        })
        .await
    }

    /// Removes this node's member, stops its etcd and deletes its data.
    pub async fn etcd_leave(&self) -> CallResult<()> {
        let request = machine::EtcdLeaveClusterRequest {};
        self.write("leave etcd", self.connection.machine().etcd_leave_cluster(request)).await
    }

    /// Returns the new leader's name, if this node led. It fails where there is one member.
    pub async fn etcd_forfeit_leadership(&self) -> CallResult<Option<String>> {
        let exchange = async {
            let request = machine::EtcdForfeitLeadershipRequest {};
            only(self.connection.machine().etcd_forfeit_leadership(request).await?.into_inner().messages)
        };
        let reply = self.connection.call("hand over etcd's leadership", WRITE_LIMIT, exchange).await?;
        Ok(Some(reply.member).filter(|name| !name.is_empty()))
    }

    /// Removes another member; an unknown id is [`Failure::NotFound`].
    pub async fn etcd_remove_member(&self, member_id: u64) -> CallResult<()> {
        let request = machine::EtcdRemoveMemberByIdRequest { member_id };
        self.write("remove an etcd member", self.connection.machine().etcd_remove_member_by_id(request)).await
    }

    pub(super) async fn read<T>(
        &self,
        action: &str,
        exchange: impl Future<Output = Result<T, tonic::Status>>,
    ) -> CallResult<T> {
        self.connection.call(action, self.connection.read_limit, exchange).await
    }

    pub(super) async fn write<T>(
        &self,
        action: &str,
        exchange: impl Future<Output = Result<T, tonic::Status>>,
    ) -> CallResult<()> {
        self.connection.call(action, WRITE_LIMIT, exchange).await.map(drop)
    }
}
