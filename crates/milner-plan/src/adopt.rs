//! Which of the host's VMs, networks, pools and files an adoption claims.

mod describe;

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use milner_core::{Action, Change, Document, Error, Exit, Resource, Result, names};

use crate::host::{Domain, Hardware, Host, Network, Pool, Wiring};
use crate::network::is_on;
use crate::record::{Adopted, File};
pub use describe::{Devices, describe};

/// Whether milner's node of this name would be one that a count gives, or that the config names.
fn is_node_name(doc: &Document, name: &str) -> bool {
    let number =
        names::short(&doc.cluster.name, name).and_then(|it| it.strip_prefix("cp-").or(it.strip_prefix("worker-")));
    doc.node(name).is_some() || number.is_some_and(|number| number.parse::<u32>().is_ok())
}

/// The VMs that have the names of this cluster's nodes and belong to no cluster.
pub fn domains<'a>(doc: &'a Document, host: &'a Host) -> impl Iterator<Item = &'a Domain> {
    host.domains.iter().filter(|domain| domain.owner.is_none() && is_node_name(doc, &domain.name))
}

/// The VMs that are this cluster's once the adoption is done.
fn members<'a>(doc: &'a Document, host: &'a Host) -> impl Iterator<Item = &'a Domain> {
    domains(doc, host).chain(host.own_domains())
}

fn strangers<'a>(doc: &'a Document, host: &'a Host) -> impl Iterator<Item = &'a Domain> {
    host.domains.iter().filter(|domain| members(doc, host).all(|member| member.name != domain.name))
}

fn network_of<'a>(host: &'a Host, domain: &Domain) -> Option<&'a Network> {
    let name = domain.hardware()?.network.as_ref()?;
    host.networks.iter().find(|network| network.name == *name)
}

/// The networks with the configured name or bridge that belong to no cluster. Other VMs on one keep it theirs.
pub fn networks<'a>(doc: &Document, host: &'a Host) -> Result<Vec<&'a Network>> {
    let is_wanted = |it: &&Network| {
        it.name == doc.network.name || it.wiring().is_some_and(|wiring| wiring.bridge == doc.network.bridge)
    };
    let found: Vec<&Network> = host.networks.iter().filter(|it| it.owner.is_none()).filter(is_wanted).collect();
    for domain in strangers(doc, host) {
        if let Some(shared) = found.iter().find(|network| domain.hardware().is_some_and(|it| is_on(it, network))) {
            let (name, cluster) = (&domain.name, &doc.cluster.name);
            return Err(refusal(
                format!("the VM {name} is on the network {} too, and is not a node of cluster {cluster}", shared.name),
                format!(
                    "move it to another network; or, if it is a node, name it {cluster}-worker-N or give it a \
                     [nodes] table with its ip"
                ),
            ));
        }
    }
    Ok(found)
}

/// The pools with the configured name or folder that no cluster has recorded.
pub fn pools<'a>(doc: &'a Document, host: &'a Host) -> impl Iterator<Item = &'a Pool> {
    let is_recorded =
        |pool: &Pool| host.neighbours.values().chain([&host.record]).any(|it| it.pools.contains_key(&pool.folder));
    host.pools.iter().filter(move |pool| {
        (pool.name == doc.host.pool || pool.folder == doc.images_dir())
            && pool.folder.is_absolute()
            && !is_recorded(pool)
    })
}

/// The VMs' system disks, and the Talos ISOs and loose system disks in the cluster's pools.
pub fn files(doc: &Document, host: &Host) -> Vec<(File, Adopted)> {
    let mut found = Vec::new();
    for domain in domains(doc, host) {
        let disks = domain.hardware().map_or(&[][..], |it| &it.disks);
        let file = disks.first().filter(|disk| disk.path.is_absolute()).and_then(|disk| File::disposable(&disk.path));
        found.extend(file.map(|file| {
            let sole = disks.len() == 1 || file.node() == Some(&domain.name);
            (file, Adopted::Disk { node: domain.name.clone(), sole })
        }));
    }
    let recorded = host.record.pools.iter().filter(|(_, it)| it.class == crate::record::Class::Disposable);
    for folder in pools(doc, host).map(|pool| &pool.folder).chain(recorded.map(|(folder, _)| folder)) {
        let names = host.listing(folder).into_iter().flatten().map(|(name, _)| name);
        found.extend(names.filter_map(|name| loose(doc, host, File::disposable(&folder.join(name))?)));
    }
    let is_free = |file: &File| {
        host.record.entry(file).is_none()
            && !host.record.is_adopted(file)
            && strangers(doc, host).all(|domain| !domain.uses(&file.path()))
    };
    found.retain(|(file, _)| is_free(file));
    found
}

fn loose(doc: &Document, host: &Host, file: File) -> Option<(File, Adopted)> {
    let is_attached = host.user_of(&file).is_some();
    if let Some(stem) = file.name.strip_suffix(".iso") {
        let is_talos = ["talos", "metal-", "nocloud-"].iter().any(|it| stem.to_lowercase().contains(it));
        return (is_talos || is_attached).then_some((file, Adopted::Iso));
    }
    let node = file.node().or(file.name.strip_suffix(".qcow2")).filter(|name| is_node_name(doc, name))?.to_owned();
    let is_without_vm =
        members(doc, host).all(|domain| domain.name != node) && host.record.system_disks(&node).is_empty();
    (!is_attached && is_without_vm).then_some((file, Adopted::Disk { node, sole: true }))
}

/// The address that its network has reserved for a VM, or has leased to it.
pub fn address(host: &Host, domain: &Domain) -> Option<Ipv4Net> {
    let (network, mac) = (network_of(host, domain)?, domain.hardware()?.mac?);
    let reserved = network.reservations().find(|entry| entry.mac == Some(mac)).map(|entry| entry.ip);
    let leased: Vec<Ipv4Addr> = network.leases.iter().filter(|it| it.1 == mac).map(|it| it.0).collect();
    // A guest keeps its lease for a while after its reservation has changed.
    let ip = reserved.filter(|ip| leased.is_empty() || leased.contains(ip)).or(leased.first().copied())?;
    Ipv4Net::new(ip, subnet(network.wiring()?)?.prefix_len()).ok()
}

fn subnet(wiring: &Wiring) -> Option<Ipv4Net> {
    wiring.addresses.first().copied()
}

pub fn claim(resource: Resource, name: impl std::fmt::Display) -> Change {
    Change::new(Action::Adopt, resource, name)
}

pub fn file_claim(file: &File, kind: &Adopted) -> Change {
    let change = claim(file.resource(), file.path().display());
    match kind {
        Adopted::Disk { sole: false, .. } => change.note("its VM has other disks, so milner never deletes any of them"),
        _ => change,
    }
}

/// All that an adoption would claim.
pub fn changes(doc: &Document, host: &Host) -> Result<Vec<Change>> {
    let network = |it: &Network| {
        let change = claim(Resource::Network, &it.name);
        let wiring = it.wiring().and_then(|wiring| Some(format!("{} on {}", subnet(wiring)?.trunc(), wiring.bridge)));
        Change { note: wiring, ..change }
    };
    let pool = |it: &Pool| {
        let unread = if it.volumes.is_none() { ", with the Talos ISOs and system disks in it" } else { "" };
        claim(Resource::Pool, &it.name).note(format!("{}{unread}", it.folder.display()))
    };
    let domain = |it: &Domain| {
        let Hardware { memory, vcpus, .. } = it.hardware().cloned().unwrap_or_default();
        let ip = address(host, it).map(|it| format!(", ip {}", it.addr())).unwrap_or_default();
        claim(Resource::Domain, &it.name).note(format!("{}, memory {memory}, vcpus {vcpus}{ip}", it.state))
    };
    Ok((networks(doc, host)?.into_iter().map(network))
        .chain(pools(doc, host).map(pool))
        .chain(files(doc, host).iter().map(|(file, kind)| file_claim(file, kind)))
        .chain(domains(doc, host).map(domain))
        .collect())
}

/// A claim stops nothing, but it lets `just down` delete what it names, so it needs consent all the same.
pub fn require(doc: &Document, yes: bool, claims: impl IntoIterator<Item = Change>) -> Result<()> {
    let unapproved = claims.into_iter().filter(|claim| !yes && !doc.approved.iter().any(|it| it.covers(claim)));
    Error::gather(unapproved.map(|claim| {
        let hint = "run `just adopt`, which shows what it claims and asks, or give this tool --yes";
        Error::new(Exit::NoConsent, "needs-consent", format!("not approved: {claim}"), hint)
    }))
}

pub fn refusal(message: impl std::fmt::Display, hint: impl std::fmt::Display) -> Error {
    Error::failed("cannot-adopt", message, hint)
}
