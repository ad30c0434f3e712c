//! When a node's system disk has to go, and what that costs.

use std::fmt;
use std::net::Ipv4Addr;

use milner_model::host::HostStatus;
use milner_model::record::Class;
use milner_model::{Action, Arch, Change, Impact, Node, Resource, Role, Scope, VmState, names};

use crate::files::images;
use crate::pools;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    Asked,
    DiskLost,
    BaseLost,
    Arch {
        from: Arch,
        to: Arch,
    },
    Address {
        from: Ipv4Addr,
        to: Ipv4Addr,
    },
    /// Its etcd member was removed while it was away.
    Evicted,
    /// The cluster that it belongs to is replaced by one at another address.
    ClusterMoves,
    /// The config puts it on another host.
    Host,
    /// Talos is to take the place of another system, or the reverse.
    System,
    /// A VM of `[vms]` has another address, MAC or subnet.
    Network,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Asked => f.write_str("as asked"),
            Self::DiskLost => f.write_str("its system disk is gone"),
            Self::BaseLost => f.write_str("the base image under its system disk is gone"),
            Self::Arch { from, to } => write!(f, "a system disk cannot change from {from} to {to}"),
            Self::Address { from, to } => {
                write!(f, "a control plane cannot move from {from} to {to}")
            }
            Self::Host => f.write_str("it moves to another host; its volumes stay where they are"),
            Self::System => f.write_str("its disk holds another kind of system"),
            Self::Network => f.write_str(
                "cloud-init sets an address, its MAC and its subnet only at the first boot",
            ),
            Self::Evicted => f.write_str("etcd no longer accepts its data"),
            Self::ClusterMoves => f.write_str("the whole cluster is rebuilt"),
        }
    }
}

/// Why the host alone shows that a node must be rebuilt.
pub fn reason(scope: Scope, host: &HostStatus, node: &Node) -> Option<Reason> {
    let name = names::system_disk(&node.name);
    let domain = host.own_domain(&node.name);
    let Some(disk) = host.find(Class::Disposable, &name) else {
        let is_recorded = host.record.ready(Class::Disposable, &name).is_some();
        // A disk is made before its VM and deleted after it, so a VM without one has lost it.
        let vm_lacks_it = domain.is_some() && !pools::hides_files(scope, host);
        return (is_recorded || vm_lacks_it).then_some(Reason::DiskLost);
    };
    if images::has_lost_its_base(scope, host, &disk) {
        return Some(Reason::BaseLost);
    }

    let installed = host.record.entry(&disk).and_then(|entry| entry.installed);
    if (installed.is_some() || domain.is_some())
        && host.is_seeded(&node.name) != node.cloud_init().is_some()
    {
        return Some(Reason::System);
    }
    if let Some(seeded) = installed.and_then(|it| it.seeded)
        && (seeded.mac, seeded.subnet) != (node.mac, scope.spec.network.cidr)
    {
        return Some(Reason::Network);
    }
    let (arch, ip) = match installed {
        Some(installed) => (Some(installed.arch), Some(installed.ip)),
        None => {
            let hardware = domain?.hardware()?;
            (hardware.arch, hardware.ip())
        }
    };
    match (arch, ip) {
        (Some(from), _) if from != scope.host.arch => Some(Reason::Arch {
            from,
            to: scope.host.arch,
        }),
        (_, Some(from)) if from != node.ip && node.role == Role::Vm => Some(Reason::Network),
        (_, Some(from)) if from != node.ip && node.role == Role::ControlPlane => {
            Some(Reason::Address { from, to: node.ip })
        }
        _ => None,
    }
}

/// The one change whose approval lets the tools take a node out and delete its system disk.
pub fn removal(scope: Scope, name: &str) -> Change {
    let wanted = scope.spec.node(name);
    let action = if wanted.is_some() {
        Action::Rebuild
    } else {
        Action::Delete
    };
    let may_have_disk = !scope.status.disk(name).is_absent();
    let is_control_plane = wanted.is_some_and(|node| node.role == Role::ControlPlane);
    let impact = match scope.status.vm_state(name) {
        _ if may_have_disk || is_control_plane => Impact::Destroy,
        Some(VmState::Running | VmState::Paused) => Impact::Restart,
        _ => Impact::Safe,
    };
    Change::new(action, Resource::Node, name).impact(impact)
}
