//! Makes a document say what a running cluster's VMs, network and pool are, so that adopting it changes none.

use milner_core::document::Extra;
use milner_core::{Document, Error, Node, Result, Role, Vm, VmState, names};
use serde::{Deserialize, Serialize};

use super::{address, members, network_of, refusal, subnet};
use crate::host::{Domain, Hardware, Host, Volume};
use crate::record::File;

/// What a node's VM has beyond one disk and one network card. It travels in the node's `vm`.
#[derive(Serialize, Deserialize)]
pub struct Devices {
    pub other_disks: usize,
    pub other_cards: usize,
}

impl Devices {
    const FIELD: &str = "devices";

    pub fn of(node: &Node) -> Option<Self> {
        Self::deserialize(node.vm.as_ref()?.extra.get(Self::FIELD)?).ok()
    }

    fn in_vm(live: &Hardware) -> Vm {
        let other_disks = live.disks.iter().skip(1).filter(|disk| !disk.is_volume()).count();
        let devices = serde_json::to_value(Self { other_disks, other_cards: live.other_links.len() });
        let extra = devices.into_iter().map(|value| (Self::FIELD.to_owned(), value)).collect();
        Vm { state: Some(VmState::Running), has_disk: Some(true), extra, ..Vm::default() }
    }
}

pub fn describe(doc: &Document, host: &Host) -> Result<Document> {
    let mut domains: Vec<&Domain> = members(doc, host).collect();
    let role = |domain: &Domain| names::role_of(&doc.cluster.name, &domain.name);
    domains.sort_by_key(|domain| (role(domain), domain.name.len(), &domain.name));
    let Some(first) = domains.first().filter(|first| role(first) == Role::ControlPlane) else {
        return Err(no_control_plane(doc, host));
    };
    let mut found = doc.clone();
    describe_network(&mut found, host, first)?;
    describe_storage(&mut found, host, first);
    found.host.arch = first.hardware().and_then(|it| it.arch).unwrap_or(doc.host.arch);
    found.nodes = domains.iter().map(|domain| node(&found, host, domain)).collect::<Result<_>>()?;
    found.select = found.nodes.iter().map(|node| node.name.clone()).collect();
    found.retired.clear();
    found.validate().map_err(|error| refusal(error.message, "change that with virsh, then adopt again"))?;
    Ok(found)
}

fn no_control_plane(doc: &Document, host: &Host) -> Error {
    let cluster = &doc.cluster.name;
    let others: Vec<&str> = host.domains.iter().filter(|it| it.owner.is_none()).map(|it| it.name.as_str()).collect();
    let others = if others.is_empty() { "no VM to adopt".to_owned() } else { others.join(", ") };
    refusal(
        format!("no VM is named {cluster}-cp-1; {} has {others}", doc.host.uri),
        format!(
            "VMs are found by the names NAME-cp-N and NAME-worker-N: set cluster.name to their prefix, or shut each \
             down, rename it with {} and start it again",
            doc.virsh("domrename OLD NEW")
        ),
    )
}

fn describe_network(doc: &mut Document, host: &Host, first: &Domain) -> Result<()> {
    let network = network_of(host, first).filter(|network| network.owner.is_none() || host.owns(&network.owner));
    let wiring = network.and_then(|network| network.live.as_ref());
    let gateway = wiring.filter(|wiring| wiring.nat && wiring.addresses.len() == 1).and_then(subnet);
    if let Some(((network, wiring), gateway)) = network.zip(wiring).zip(gateway) {
        doc.network.name.clone_from(&network.name);
        doc.network.bridge.clone_from(&wiring.bridge);
        doc.network.cidr = gateway.trunc();
        // Only the nodes can tell.
        doc.network.vip = None;
        if doc.network.gateway() == gateway.addr() {
            return Ok(());
        }
    }
    Err(refusal(
        format!(
            "{} is not on a running NAT network of its own, with the host at address 1 of its one subnet",
            first.name
        ),
        "milner runs clusters only on such a network; start it if it is stopped",
    ))
}

/// Takes the pool if it is where milner would have put one, and otherwise leaves it and its name alone.
fn describe_storage(doc: &mut Document, host: &Host, first: &Domain) {
    let named = host.pools.iter().find(|pool| pool.name == doc.host.pool);
    let holder = system_disk(first).and_then(|file| host.pool_at(&file.folder));
    for pool in holder.into_iter().chain(named).chain(host.pool_at(&doc.images_dir())) {
        let mut there = doc.clone();
        there.host.data_root = pool.folder.ancestors().nth(2).unwrap_or(&pool.folder).to_owned();
        if there.images_dir() == pool.folder {
            (doc.host.data_root, doc.host.pool) = (there.host.data_root, pool.name.clone());
            return;
        }
    }
    if named.is_some() {
        doc.host.pool = format!("milner-{}-images", doc.cluster.name);
    }
}

fn system_disk(domain: &Domain) -> Option<File> {
    File::disposable(&domain.hardware()?.disks.first()?.path)
}

fn node(doc: &Document, host: &Host, domain: &Domain) -> Result<Node> {
    let name = &domain.name;
    let Some(live) = domain.live.as_ref().filter(|_| domain.state == VmState::Running) else {
        return Err(refusal(
            format!("the VM {name} is {}, so its Talos config cannot be read", domain.state),
            format!(
                "start it with {}; or, to clear the cluster away, run `just adopt` with no file and then `just down`",
                doc.virsh(format!("start {name}"))
            ),
        ));
    };
    let role = names::role_of(&doc.cluster.name, name);
    let number = name.rsplit('-').next().and_then(|number| number.parse::<u32>().ok());
    if role == Role::ControlPlane && !number.is_some_and(|number| (1..=3).contains(&number)) {
        let hint = format!("shut it down, rename it with {} and start it again", doc.virsh("domrename OLD NEW"));
        return Err(refusal(format!("control planes are numbered 1 to 3, and {name} is not"), hint));
    }
    let Some(mac) = live.mac.filter(|_| live.network.as_ref() == Some(&doc.network.name)) else {
        let message = format!("the first network card of {name} is not on the network {}", doc.network.name);
        return Err(refusal(message, "all nodes must share one network"));
    };
    let configured = doc.node(name);
    let Some(ip) = address(host, domain).map(|it| it.addr()).or(configured.map(|node| node.ip)) else {
        let message = format!("{name} has neither a reservation nor a lease, so its address is unknown");
        return Err(refusal(message, format!("set ip under [nodes.{name}]")));
    };
    let like = configured.or(doc.nodes.iter().find(|node| node.role == role)).or(doc.nodes.first());
    let like = like.ok_or_else(|| refusal("the config names no node", "keep at least one control plane"))?;
    Ok(Node {
        name: name.clone(),
        role,
        ip,
        mac,
        memory: live.memory,
        vcpus: live.vcpus,
        disk: system_disk(domain).and_then(|file| host.volume(&file)).map_or(like.disk, Volume::size),
        vm: Some(Devices::in_vm(live)),
        hostname: None,
        extra: Extra::new(),
        ..like.clone()
    })
}
