//! Where the status is in the JSON. What was seen of a thing sits beside its spec, as in `.nodes[].vm`.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::images::Releases;
use crate::vms::FetchedImage;
use crate::{
    Devices, Machine, Observed, ResolvedImage, Retired, Settings, Spec, Status, Unseen, Vm, VmState,
};

#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct StatusFields {
    cluster: ClusterFields,
    image: ImageFields,
    nodes: Vec<NodeFields>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    vms: Vec<NodeFields>,
    /// Nodes that milner owns and the config no longer names.
    #[serde(default)]
    retired: Vec<RetiredFields>,
    #[serde(skip_serializing_if = "Option::is_none")]
    releases: Option<Releases>,
    /// Of several hosts, those that do not answer, with the reason. Later stages do not ask them again.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    unreachable: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct ClusterFields {
    #[serde(skip_serializing_if = "Option::is_none")]
    live: Option<Settings>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct ImageFields {
    #[serde(skip_serializing_if = "Option::is_none")]
    resolved: Option<ResolvedImage>,
    /// For the hosts of another architecture.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    also_resolved: Vec<ResolvedImage>,
    /// For the VMs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    cloud: Vec<FetchedImage>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct NodeFields {
    name: String,
    #[serde(flatten, skip_deserializing)]
    bytes: NodeBytes,
    #[serde(skip_serializing_if = "Option::is_none")]
    vm: Option<VmFields>,
}

/// A node's sizes as numbers, for jq to add up. Only the sizes with units are read.
#[derive(Default, Serialize, JsonSchema)]
struct NodeBytes {
    memory_bytes: u64,
    disk_bytes: u64,
    volumes_bytes: BTreeMap<String, u64>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct RetiredFields {
    #[serde(flatten)]
    node: Retired,
    #[serde(skip_serializing_if = "Option::is_none")]
    vm: Option<VmFields>,
}

/// What libvirt says of a node.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
struct VmFields {
    /// `null` when libvirt cannot be reached.
    state: Option<VmStateField>,
    /// Whether it has a system disk, and so may hold a config and etcd data.
    has_disk: Option<bool>,
    /// The address that it runs at, where that is not the wanted one.
    #[serde(skip_serializing_if = "Option::is_none")]
    address: Option<Ipv4Addr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    /// Only for a VM that is being adopted.
    #[serde(skip_serializing_if = "Option::is_none")]
    devices: Option<Devices>,
    /// Which of several hosts it is on now.
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum VmStateField {
    Absent,
    #[serde(untagged)]
    Present(VmState),
}

impl VmFields {
    fn of(machine: &Machine) -> Self {
        let has_disk = (!machine.disk.is_unknown()).then(|| machine.disk.is_present());
        let fields = Self {
            has_disk,
            host: machine.host.clone(),
            ..Self::default()
        };
        match &machine.vm {
            Observed::Unknown(reason) => Self {
                reason: Some(reason.to_string()),
                ..fields
            },
            Observed::Absent => Self {
                state: Some(VmStateField::Absent),
                ..fields
            },
            Observed::Present(vm) => Self {
                state: Some(VmStateField::Present(vm.state)),
                address: vm.address,
                devices: vm.devices,
                ..fields
            },
        }
    }

    fn into_machine(self) -> Machine {
        let unseen = Unseen::Failed(
            self.reason
                .unwrap_or_else(|| "libvirt does not answer".into()),
        );
        let vm = match self.state {
            None => Observed::Unknown(unseen.clone()),
            Some(VmStateField::Absent) => Observed::Absent,
            Some(VmStateField::Present(state)) => Observed::Present(Vm {
                state,
                address: self.address,
                devices: self.devices,
            }),
        };
        let disk = match self.has_disk {
            None => Observed::Unknown(unseen),
            Some(has_disk) => Observed::seen(has_disk.then_some(())),
        };
        Machine {
            vm,
            disk,
            host: self.host,
        }
    }
}

impl StatusFields {
    pub(super) fn of(spec: &Spec, status: &Status) -> Self {
        let mut fields = Self {
            cluster: ClusterFields {
                live: status.settings.clone(),
            },
            image: ImageFields {
                resolved: status.images.first().cloned(),
                also_resolved: status.images.iter().skip(1).cloned().collect(),
                cloud: status.cloud_images.clone(),
            },
            nodes: Vec::new(),
            vms: Vec::new(),
            retired: Vec::new(),
            releases: status.releases.clone(),
            unreachable: BTreeMap::new(),
        };
        for (name, reason) in status.silent_hosts().filter(|_| spec.has_several_hosts()) {
            fields.unreachable.insert(name.into(), reason.into());
        }
        for node in spec.nodes_and_vms() {
            let bytes = NodeBytes {
                memory_bytes: node.memory.0,
                disk_bytes: node.disk.0,
                volumes_bytes: node
                    .volumes
                    .iter()
                    .map(|(name, size)| (name.clone(), size.0))
                    .collect(),
            };
            let vm = status.machines.get(&node.name).map(VmFields::of);
            let list = if node.cloud_init().is_some() {
                &mut fields.vms
            } else {
                &mut fields.nodes
            };
            list.push(NodeFields {
                name: node.name.clone(),
                bytes,
                vm,
            });
        }
        for node in &status.retired {
            let vm = status.machines.get(&node.name).map(VmFields::of);
            fields.retired.push(RetiredFields {
                node: node.clone(),
                vm,
            });
        }
        fields
    }

    pub(super) fn into_status(self) -> Status {
        let mut status = Status {
            settings: self.cluster.live,
            images: self
                .image
                .resolved
                .into_iter()
                .chain(self.image.also_resolved)
                .collect(),
            cloud_images: self.image.cloud,
            releases: self.releases,
            ..Status::default()
        };
        for (name, reason) in self.unreachable {
            status
                .hosts
                .insert(name, Observed::Unknown(Unseen::Failed(reason)));
        }
        for NodeFields { name, vm, .. } in self.nodes.into_iter().chain(self.vms) {
            status
                .machines
                .extend(vm.map(|vm| (name, vm.into_machine())));
        }
        for RetiredFields { node, vm } in self.retired {
            status
                .machines
                .extend(vm.map(|vm| (node.name.clone(), vm.into_machine())));
            status.retired.push(node);
        }
        status
    }
}
