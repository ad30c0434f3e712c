//! What has been seen of the cluster.
//!
//! A new look makes a new status. Between tools only a part of it travels: the machines, the
//! settings, the image and the releases. `milner-talos` cannot ask libvirt and `milner-vm` cannot
//! ask the Image Factory, so each goes by what the stages before it saw.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::apps::Apps;
use crate::cluster::Cluster;
use crate::configs::Configs;
use crate::host::HostStatus;
use crate::images::Releases;
use crate::publishing::Publishing;
use crate::roster::Roster;
use crate::vms::{FetchedImage, Guest};
use crate::{
    Arch, Boot, Code, Error, Observed, Result, Role, Settings, TalosVersion, Unseen, VmState,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    /// By the host's name.
    pub hosts: BTreeMap<String, Observed<HostStatus>>,
    /// Of the wanted and the retired nodes, by name.
    pub machines: BTreeMap<String, Machine>,
    /// Nodes that milner owns and the config no longer names.
    pub retired: Vec<Retired>,
    /// What the nodes, etcd and Kubernetes say.
    pub cluster: Observed<Cluster>,
    /// How the nodes' machine configs compare with the wanted ones.
    pub configs: Observed<Configs>,
    /// How the manifests, the charts and the storage compare. Only a plan of the whole cluster looks.
    pub apps: Observed<Apps>,
    /// The published ports. Only a plan of the whole cluster looks.
    pub publishing: Observed<Publishing>,
    /// What the running cluster has, where `milner-state` can tell.
    pub settings: Option<Settings>,
    /// From `milner-image fetch`, one for each architecture.
    pub images: Vec<ResolvedImage>,
    /// From `milner-image fetch`, those of `[vms]`.
    pub cloud_images: Vec<FetchedImage>,
    /// By the name of each VM of `[vms]` that was looked at.
    pub guests: BTreeMap<String, Guest>,
    /// From `milner-image releases`.
    pub releases: Option<Releases>,
}

/// What a node has on its host.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Machine {
    pub vm: Observed<Vm>,
    /// Its system disk, which may hold a config and etcd data.
    pub disk: Observed<()>,
    /// Which of several hosts it is on now.
    pub host: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Vm {
    pub state: VmState,
    /// The address that it runs at, where that is not the wanted one.
    pub address: Option<Ipv4Addr>,
    /// Only for a VM that is being adopted.
    pub devices: Option<Devices>,
}

impl Vm {
    pub fn new(state: VmState) -> Self {
        Self {
            state,
            address: None,
            devices: None,
        }
    }
}

impl Status {
    pub fn with_cluster(&self, cluster: Cluster) -> Self {
        Self {
            settings: cluster.settings.clone(),
            cluster: Observed::Present(cluster),
            ..self.clone()
        }
    }

    pub fn with_configs(&self, configs: Configs) -> Self {
        Self {
            configs: Observed::Present(configs),
            ..self.clone()
        }
    }

    pub fn with_apps(&self, apps: Option<Apps>) -> Self {
        Self {
            apps: apps.map(Observed::Present).unwrap_or_default(),
            ..self.clone()
        }
    }

    pub fn with_publishing(&self, publishing: Publishing) -> Self {
        Self {
            publishing: Observed::Present(publishing),
            ..self.clone()
        }
    }

    pub fn with_releases(&self, releases: Releases) -> Self {
        Self {
            releases: Some(releases),
            ..self.clone()
        }
    }

    /// `None` unless it has answered.
    pub fn host(&self, name: &str) -> Option<&HostStatus> {
        self.hosts.get(name)?.as_ref().present()
    }

    pub fn answering_hosts(&self) -> impl Iterator<Item = &HostStatus> {
        self.hosts
            .values()
            .filter_map(|host| host.as_ref().present())
    }

    /// The name of each host that was asked in vain, with the reason.
    pub fn silent_hosts(&self) -> impl Iterator<Item = (&str, &str)> {
        self.hosts.iter().filter_map(|(name, host)| match host {
            Observed::Unknown(Unseen::Failed(reason)) => Some((name.as_str(), reason.as_str())),
            _ => None,
        })
    }

    /// One for each host that does not answer.
    pub fn host_errors(&self) -> impl Iterator<Item = Error> {
        self.silent_hosts().map(|(name, reason)| {
            let hint = format!(
                "bring it back, and run the same command again; if it is gone for good, run `just forget-host {name}`"
            );
            Error::failed(Code::HostUnreachable, reason, hint)
        })
    }

    pub fn check_hosts_answer(&self) -> Result<()> {
        Error::gather(self.host_errors())
    }

    /// The newest that the hosts have.
    pub fn roster(&self) -> Roster {
        let all = self.answering_hosts().map(|host| &host.record.roster);
        all.max_by_key(|it| it.revision)
            .filter(|it| !self.answering_hosts().any(|host| it.is_outlived_by(host)))
            .cloned()
            .unwrap_or_default()
    }

    /// Whether all of the cluster may be on a host that does not answer, with no other to tell of it.
    pub fn may_be_elsewhere(&self) -> bool {
        self.silent_hosts().next().is_some()
            && self
                .answering_hosts()
                .all(|host| host.stored_record.is_none())
    }

    pub fn image(&self, arch: Arch) -> Option<&ResolvedImage> {
        self.images.iter().find(|image| image.arch == arch)
    }

    pub fn cloud_image(&self, id: &str) -> Option<&FetchedImage> {
        self.cloud_images.iter().find(|image| image.id == id)
    }

    pub fn answers_ssh(&self, vm: &str) -> bool {
        self.guests.get(vm).is_some_and(|guest| guest.answers_ssh)
    }

    pub fn vm(&self, node: &str) -> Observed<&Vm> {
        self.machines
            .get(node)
            .map(|machine| machine.vm.as_ref())
            .unwrap_or_default()
    }

    pub fn disk(&self, node: &str) -> Observed<()> {
        self.machines
            .get(node)
            .map(|machine| machine.disk.clone())
            .unwrap_or_default()
    }

    /// `None` where there is no VM, or no telling.
    pub fn vm_state(&self, node: &str) -> Option<VmState> {
        Some(self.vm(node).present()?.state)
    }

    pub fn is_running(&self, node: &str) -> bool {
        self.vm_state(node) == Some(VmState::Running)
    }

    /// "absent", "stopped" or "paused", for a VM that is known not to run.
    pub fn not_running(&self, node: &str) -> Option<String> {
        match self.vm(node) {
            Observed::Absent => Some("absent".into()),
            Observed::Present(vm) if vm.state != VmState::Running => Some(vm.state.to_string()),
            _ => None,
        }
    }

    /// The address that a node runs at, where that is not the wanted one.
    pub fn other_address(&self, node: &str) -> Option<Ipv4Addr> {
        self.vm(node).present()?.address
    }

    /// Where a node answers now.
    pub fn address_of(&self, node: &crate::Node) -> Ipv4Addr {
        self.other_address(&node.name).unwrap_or(node.ip)
    }

    pub fn devices(&self, node: &str) -> Option<Devices> {
        self.vm(node).present()?.devices
    }

    pub fn retired(&self, node: &str) -> Option<&Retired> {
        self.retired.iter().find(|retired| retired.name == node)
    }

    /// Fails where an earlier stage could not ask any libvirt. That is not the same as the VMs being off.
    pub fn check_libvirt_answered(&self) -> Result<()> {
        if self.machines.values().any(|it| !it.vm.is_unknown()) {
            return Ok(());
        }
        for machine in self.machines.values() {
            if let Observed::Unknown(Unseen::Failed(reason)) = &machine.vm {
                return Err(Error::failed(
                    Code::NoLibvirt,
                    reason,
                    "`just doctor` says what this host lacks",
                ));
            }
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Retired {
    pub name: String,
    pub role: Role,
    /// Unknown once only its disk is left.
    pub ip: Option<Ipv4Addr>,
}

/// What a VM has beyond one disk and one network card.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Devices {
    pub other_disks: usize,
    pub other_cards: usize,
}

/// A verified ISO or decompressed disk image on this machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResolvedImage {
    #[serde(default)]
    pub boot: Boot,
    pub schematic_id: String,
    pub version: TalosVersion,
    pub arch: Arch,
    pub path: PathBuf,
    pub bytes: u64,
    pub sha256: String,
    /// The checks that the file passed.
    pub checks: Vec<String>,
}
