//! Which of the host's VMs, networks, pools and files an adoption takes.

use std::path::Path;

use ipnet::Ipv4Net;
use milner_model::host::{Domain, HostStatus, Network, Pool};
use milner_model::record::{Adopted, Class, File};
use milner_model::{Code, Error, Scope, names};

use crate::files::adopted::is_talos_iso;

/// Whether milner's node of this name would be one that a count gives, or that the config names.
fn is_node_name(scope: Scope, name: &str) -> bool {
    let short = names::short(&scope.spec.cluster.name, name).unwrap_or_default();
    let number = short.strip_prefix("cp-").or(short.strip_prefix("worker-"));
    scope.spec.node(name).is_some() || number.is_some_and(|number| number.parse::<u32>().is_ok())
}

/// The VMs that have the names of this cluster's nodes and belong to no cluster.
pub fn domains<'a>(scope: Scope<'a>, host: &'a HostStatus) -> impl Iterator<Item = &'a Domain> {
    host.domains
        .iter()
        .filter(move |domain| domain.owner.is_none() && is_node_name(scope, &domain.name))
}

/// The VMs that are this cluster's once the adoption is done.
pub fn members<'a>(scope: Scope<'a>, host: &'a HostStatus) -> impl Iterator<Item = &'a Domain> {
    domains(scope, host).chain(host.own_domains())
}

pub fn strangers<'a>(scope: Scope<'a>, host: &'a HostStatus) -> impl Iterator<Item = &'a Domain> {
    host.domains
        .iter()
        .filter(move |domain| members(scope, host).all(|member| member.name != domain.name))
}

pub fn network_of<'a>(host: &'a HostStatus, domain: &Domain) -> Option<&'a Network> {
    let name = domain.hardware()?.network.as_ref()?;
    host.networks.iter().find(|network| network.name == *name)
}

/// The networks with the configured name or bridge that belong to no cluster.
pub fn networks<'a>(scope: Scope<'a>, host: &'a HostStatus) -> impl Iterator<Item = &'a Network> {
    let wanted = &scope.spec.network;
    host.networks.iter().filter(move |network| {
        network.owner.is_none()
            && (network.name == wanted.name || network.bridge() == Some(&wanted.bridge))
    })
}

/// The pools with the configured name or folder that no cluster has recorded.
pub fn pools<'a>(scope: Scope<'a>, host: &'a HostStatus) -> impl Iterator<Item = &'a Pool> {
    host.pools.iter().filter(move |Pool { name, folder, .. }| {
        let mut records = host.neighbours.values().chain([&host.record]);
        let is_recorded = records.any(|record| record.pools.contains_key(folder));
        (*name == scope.host.pool || *folder == scope.images_dir())
            && folder.is_absolute()
            && !is_recorded
    })
}

/// The VMs' system disks, and the Talos ISOs and loose system disks in the cluster's pools.
pub fn files(scope: Scope, host: &HostStatus) -> Vec<(File, Adopted)> {
    let mut found: Vec<_> = domains(scope, host).filter_map(system_disk).collect();
    let mut folders: Vec<_> = pools(scope, host).map(|pool| &pool.folder).collect();
    for (folder, pool) in &host.record.pools {
        if pool.class == Class::Disposable {
            folders.push(folder);
        }
    }
    for folder in folders {
        for name in host.names_in(folder) {
            found.extend(loose(scope, host, &folder.join(name)));
        }
    }
    found.retain(|(file, _)| is_unclaimed(scope, host, file));
    found
}

fn is_unclaimed(scope: Scope, host: &HostStatus, file: &File) -> bool {
    host.record.entry(file).is_none()
        && !host.record.is_adopted(file)
        && strangers(scope, host).all(|domain| !domain.uses(&file.path()))
}

fn system_disk(domain: &Domain) -> Option<(File, Adopted)> {
    let disks = &domain.hardware()?.disks;
    let first = disks.first().filter(|disk| disk.path.is_absolute())?;
    let file = File::disposable(&first.path)?;
    let node = domain.name.clone();
    let sole = disks.len() == 1 || file.node() == Some(&node);
    Some((file, Adopted::Disk { node, sole }))
}

fn loose(scope: Scope, host: &HostStatus, path: &Path) -> Option<(File, Adopted)> {
    let file = File::disposable(path)?;
    let is_attached = host.user_of(&file).is_some();
    if file.name.ends_with(".iso") {
        return (is_talos_iso(path) || is_attached).then_some((file, Adopted::Iso));
    }
    let node = file
        .node()
        .or(file.name.strip_suffix(".qcow2"))
        .filter(|name| is_node_name(scope, name))?
        .to_owned();
    let is_without_vm = members(scope, host).all(|domain| domain.name != node)
        && host.record.system_disks(&node).is_empty();
    (!is_attached && is_without_vm).then_some((file, Adopted::Disk { node, sole: true }))
}

/// The address that its network has reserved for a VM, or has leased to it.
pub fn address(host: &HostStatus, domain: &Domain) -> Option<Ipv4Net> {
    let network = network_of(host, domain)?;
    let mac = domain.hardware()?.mac?;
    let mut leased = Vec::new();
    for (ip, holder) in &network.leases {
        if *holder == mac {
            leased.push(*ip);
        }
    }
    let ip = match network.reservations().find(|entry| entry.mac == Some(mac)) {
        Some(reserved) if leased.is_empty() || leased.contains(&reserved.ip) => reserved.ip,
        // A guest keeps its lease for a while after its reservation has changed.
        _ => *leased.first()?,
    };
    Ipv4Net::new(ip, network.wiring()?.addresses.first()?.prefix_len()).ok()
}

pub fn refusal(message: impl std::fmt::Display, hint: impl std::fmt::Display) -> Error {
    Error::failed(Code::CannotAdopt, message, hint)
}
