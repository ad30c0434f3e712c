//! When a node's system disk has to go, and what that costs.

use std::fmt;
use std::net::Ipv4Addr;

use milner_core::{Action, Arch, Change, Document, Error, Impact, Node, Resource, Result, Role, Vm, VmState, names};

use crate::host::Host;
use crate::record::Class;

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
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Asked => f.write_str("as asked"),
            Self::DiskLost => f.write_str("its system disk is gone"),
            Self::BaseLost => f.write_str("the base image under its system disk is gone"),
            Self::Arch { from, to } => write!(f, "Talos cannot change from {from} to {to}"),
            Self::Address { from, to } => write!(f, "a control plane cannot move from {from} to {to}"),
            Self::Evicted => f.write_str("etcd no longer accepts its data"),
            Self::ClusterMoves => f.write_str("the whole cluster is rebuilt"),
        }
    }
}

/// Why the host alone shows that a node must be rebuilt.
pub fn reason(doc: &Document, host: &Host, node: &Node) -> Option<Reason> {
    let disk = names::system_disk(&node.name);
    let domain = host.own_domain(&node.name);
    let Some(file) = host.find(Class::Disposable, &disk) else {
        // A disk is made before its VM and deleted after it, so a VM without one has lost it.
        let unread = crate::pools::hides_files(doc, host) && host.record.ready(Class::Disposable, &disk).is_none();
        let existed = domain.is_some() || host.record.ready(Class::Disposable, &disk).is_some();
        return (existed && !unread).then_some(Reason::DiskLost);
    };
    if crate::files::images::has_lost_its_base(doc, host, &file) {
        return Some(Reason::BaseLost);
    }
    let installed = host.record.entry(&file).and_then(|entry| entry.installed);
    let hardware = domain.and_then(|domain| domain.hardware());
    let arch = installed.map(|it| it.arch).or_else(|| hardware?.arch);
    let ip = installed.map(|it| it.ip).or_else(|| Some(hardware?.address?.addr()));
    match (arch, ip) {
        (Some(from), _) if from != doc.host.arch => Some(Reason::Arch { from, to: doc.host.arch }),
        (_, Some(from)) if from != node.ip && node.role == Role::ControlPlane => {
            Some(Reason::Address { from, to: node.ip })
        }
        _ => None,
    }
}

/// What libvirt last said of a wanted or retired node.
pub fn vm_of<'a>(doc: &'a Document, name: &str) -> Option<&'a Vm> {
    match doc.node(name) {
        Some(node) => node.vm.as_ref(),
        None => doc.retired.iter().find(|node| node.name == name)?.vm.as_ref(),
    }
}

/// Fails where an earlier stage could not ask libvirt. That is not the same as the VMs being off.
pub fn check_vms_are_known(doc: &Document) -> Result<()> {
    let Some(vm) = doc.known().filter_map(|(name, _)| vm_of(doc, name)).find(|vm| vm.state.is_none()) else {
        return Ok(());
    };
    let reason = vm.reason.as_deref().unwrap_or("libvirt does not answer");
    Err(Error::failed("no-libvirt", reason, "`just doctor` says what this host lacks"))
}

/// The one change whose approval lets the tools take a node out and delete its system disk.
pub fn removal(doc: &Document, name: &str) -> Change {
    let wanted = doc.node(name);
    let vm = vm_of(doc, name);
    let impact = if vm.is_none_or(|vm| vm.has_disk != Some(false))
        || wanted.is_some_and(|node| node.role == Role::ControlPlane)
    {
        Impact::Destroy
    } else if vm.is_some_and(|vm| matches!(vm.state, Some(VmState::Running | VmState::Paused))) {
        Impact::Restart
    } else {
        Impact::Safe
    };
    Change::new(if wanted.is_some() { Action::Rebuild } else { Action::Delete }, Resource::Node, name).impact(impact)
}
