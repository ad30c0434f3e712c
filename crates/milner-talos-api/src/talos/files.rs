//! Reads a node's files and folders, for the facts that Talos has no call for.

use std::collections::BTreeMap;
use std::path::Path;

use futures::TryStreamExt;
use milner_files::mounts::mount_table;
use milner_model::cluster::Stage;
use milner_wire::{cosi, machine};

use super::client::Client;
use super::connection::only;
use super::types::{Service, ServiceState};
use crate::call::{CallResult, Failure, unless};

impl Client {
    /// The kernel's boot id, which the kubelet also reports in its Node.
    pub async fn boot_id(&self) -> CallResult<String> {
        let text = self.read_file("/proc/sys/kernel/random/boot_id").await?;
        Ok(text.trim().to_owned())
    }

    /// A small text file of the node's. An empty one is an error.
    pub async fn read_file(&self, path: &str) -> CallResult<String> {
        let exchange = async {
            let request = machine::ReadRequest { path: path.into() };
            let mut chunks = self.machine().read(request).await?.into_inner();
            let mut bytes = Vec::new();
            while let Some(chunk) = chunks.message().await? {
                bytes.extend(chunk.bytes);
            }
            only((!bytes.is_empty()).then_some(bytes))
        };
        let bytes = self.read(&format!("read {path}"), exchange).await?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    pub async fn names_in(&self, folder: &str) -> CallResult<Vec<String>> {
        let mut names = Vec::new();
        for entry in self.list(folder).await? {
            if entry.relative_name != "." {
                names.push(entry.relative_name);
            }
        }
        Ok(names)
    }

    pub async fn folders_in(&self, folder: &str) -> CallResult<Vec<String>> {
        let mut entries = self.list(folder).await?;
        entries.retain(|entry| entry.is_dir && entry.relative_name != ".");
        Ok(entries.into_iter().map(|it| it.relative_name).collect())
    }

    /// Those of these user volumes that the config has and that are not mounted, each with Talos's
    /// error if it has one.
    pub async fn unmounted(
        &self,
        volumes: &[&str],
    ) -> CallResult<BTreeMap<String, Option<String>>> {
        let mut unmounted = BTreeMap::new();
        if volumes.is_empty() {
            return Ok(unmounted);
        }
        let table = self.read_file("/proc/mounts").await?;
        for &name in volumes {
            let folder = Path::new("/var/mnt").join(name);
            if mount_table(&table).any(|(point, ..)| point == folder) {
                continue;
            }
            let action = "read a volume's status";
            let kind = "VolumeStatuses.block.talos.dev";
            let id = format!("u-{name}");
            let status = self.connection.resource(action, "runtime", kind, &id).await;
            if let Some(cosi::VolumeStatusSpec { error_message }) =
                unless(Failure::NotFound, status)?
            {
                let error = (!error_message.is_empty()).then_some(error_message);
                unmounted.insert(name.to_owned(), error);
            }
        }
        Ok(unmounted)
    }

    /// Whether this control plane holds etcd data; `None` where that cannot be known yet.
    pub async fn has_etcd_data(&self) -> CallResult<Option<bool>> {
        // Talos registers etcd only after it has mounted the disk that holds its data.
        let proves_mounted = |service: &Service| service.id == "etcd";
        self.holds("/var/lib/etcd", |_| true, proves_mounted).await
    }

    /// Whether the kubelet has ever been given a certificate by a cluster; `None` where that
    /// cannot be known yet.
    pub async fn kubelet_has_joined(&self) -> CallResult<Option<bool>> {
        let is_certificate = |name: &str| name == "kubelet-client-current.pem";
        let proves_mounted = |service: &Service| match service.id.as_str() {
            "etcd" => true,
            "cri" | "kubelet" => service.state == ServiceState::Running,
            _ => false,
        };
        self.holds("/var/lib/kubelet/pki", is_certificate, proves_mounted)
            .await
    }

    /// A folder also looks empty on the ISO, early in a boot and late in a shutdown. So "no" needs
    /// a service that proves `/var` mounted, both before and after the listing.
    async fn holds(
        &self,
        folder: &str,
        is_wanted: fn(&str) -> bool,
        proves_mounted: fn(&Service) -> bool,
    ) -> CallResult<Option<bool>> {
        let was_mounted = self.is_var_mounted(proves_mounted).await?;
        let mut is_complete = true;
        for entry in self.list(folder).await? {
            if !entry.error.is_empty() {
                is_complete = false;
            } else if entry.relative_name != "." && is_wanted(&entry.relative_name) {
                return Ok(Some(true));
            }
        }
        let is_certain = was_mounted && is_complete && self.is_var_mounted(proves_mounted).await?;
        Ok(is_certain.then_some(false))
    }

    async fn is_var_mounted(&self, proves_mounted: fn(&Service) -> bool) -> CallResult<bool> {
        let (status, services) = tokio::join!(self.status(), self.services());
        let is_up = matches!(status?.stage, Stage::Booting | Stage::Running);
        Ok(is_up && services?.iter().any(proves_mounted))
    }

    /// A missing folder has no entries.
    async fn list(&self, folder: &str) -> CallResult<Vec<machine::FileInfo>> {
        let exchange = async {
            let request = machine::ListRequest {
                root: folder.into(),
            };
            let stream = self.machine().list(request).await?.into_inner();
            stream.try_collect().await
        };
        match self.read("list a folder", exchange).await {
            Err(error) if error.detail == format!("lstat {folder}: no such file or directory") => {
                Ok(Vec::new())
            }
            other => other,
        }
    }
}
