//! The network and its reservations.

mod clashes;

pub use clashes::{clashes, obstacles, overlap};
use ipnet::Ipv4Net;
use milner_model::host::{
    DnsEntry, Domain, Hardware, HostStatus, Link, Network, Reservation, Wiring, not_ours,
};
use milner_model::{
    Action, Change, Code, Error, Impact, Mac, Node, Resource, Result, Scope, shown,
};

use crate::link;
use crate::op::{Op, Planned, enable, updates};

pub struct Diff {
    /// The network as it should be once the selected nodes are reserved.
    pub wiring: Wiring,
    pub planned: Vec<Planned>,
}

pub fn diff(scope: Scope, host: &HostStatus) -> Result<Diff> {
    refuse_first(clashes(scope, host))?;
    check_gateway_is_free(scope)?;
    let name = &scope.spec.network.name;
    let named = host.own_networks().find(|network| network.name == *name);
    let current = named.or(host.own_networks().next());
    let wiring = Wiring {
        link: link::wanted(scope, host)?,
        ..wiring(scope, reservations(scope, host, current)?)
    };

    let mut planned = match current {
        Some(network) => update(scope, host, network, &wiring)?,
        None => {
            let note = format!("{} on {}", scope.spec.network.cidr, wiring.bridge);
            let create = Change::new(Action::Create, Resource::Network, name);
            vec![Op::CreateNetwork.makes(create.note(note))]
        }
    };
    if is_made_anew(&planned) || current.is_some_and(|network| network.live.is_none()) {
        refuse_first(obstacles(scope, host))?;
    }
    for node in reserved_nodes(scope) {
        if let Some(change) = reservation_change(host, current, node) {
            planned.push(Op::RepairNetwork.on(&node.name, change));
        }
    }
    if scope.spec.network.no_dhcp && current.is_some_and(|it| it.reservations().next().is_some()) {
        let change =
            Change::new(Action::Update, Resource::Network, name).field("dhcp", true, false);
        planned.push(Op::RepairNetwork.makes(change));
    }
    Ok(Diff { wiring, planned })
}

pub(crate) fn is_made_anew(planned: &[Planned]) -> bool {
    planned
        .iter()
        .any(|planned| planned.op == Op::CreateNetwork)
}

fn refuse_first(found: Vec<Error>) -> Result<()> {
    found.into_iter().next().map_or(Ok(()), Err)
}

/// The wanted network, with these reservations.
pub fn wiring(scope: Scope, reservations: Vec<Reservation>) -> Wiring {
    let network = &scope.spec.network;
    Wiring {
        bridge: network.bridge.clone(),
        nat: true,
        addresses: vec![Ipv4Net::new_assert(
            scope.host.gateway(network.cidr),
            network.cidr.prefix_len(),
        )],
        reservations,
        link: None,
        domain: network.domain.clone(),
        names: dns_entries(scope),
    }
}

/// Each host answers for the nodes of all. dnsmasq adds the domain to each name.
fn dns_entries(scope: Scope) -> Vec<DnsEntry> {
    let nodes = scope
        .spec
        .nodes_and_vms()
        .filter(|_| scope.spec.network.domain.is_some());
    let mut entries = Vec::new();
    for node in nodes {
        let mut names = vec![node.hostname().to_owned(), node.name.clone()];
        names.dedup();
        entries.push(DnsEntry { ip: node.ip, names });
    }
    entries.sort();
    entries
}

/// The selected nodes of this host, unless no address is leased.
pub fn reserved_nodes<'a>(scope: Scope<'a>) -> impl Iterator<Item = &'a Node> {
    scope
        .selected_here()
        .filter(move |_| !scope.spec.network.no_dhcp)
}

/// Repairs a network in place where libvirt can, and otherwise makes it anew.
fn update(
    scope: Scope,
    host: &HostStatus,
    network: &Network,
    wanted: &Wiring,
) -> Result<Vec<Planned>> {
    let mut changes = recreations(scope, host, network, wanted);
    if changes.is_empty() {
        return Ok(Op::RepairNetwork
            .makes_each(repairs(network, wanted))
            .collect());
    }
    check_no_strangers(scope, host)?;
    if let Some((impact, note)) = cost_of_recreation(scope, host) {
        for change in &mut changes {
            change.impact = impact;
            change.note = Some(note.into());
        }
    }
    Ok(Op::CreateNetwork.makes_each(changes).collect())
}

/// The changes that libvirt cannot make to a network in place.
fn recreations(scope: Scope, host: &HostStatus, network: &Network, wanted: &Wiring) -> Vec<Change> {
    let name = &scope.spec.network.name;
    let update = Change::new(Action::Update, Resource::Network, name);
    let mut changes = Vec::new();
    for old in host.own_networks() {
        if old.name != *name {
            changes.push(update.clone().field("name", &old.name, name));
        }
    }
    if let Some(wiring) = network.wiring() {
        changes.extend(rewirings(name, wiring, wanted));
    }
    if changes.is_empty() && network.live.is_some() && lacks_its_link(host, wanted) {
        changes.push(update.clone().field("link", "down", "up"));
    }
    // No call releases a lease, and dnsmasq withholds a reserved address while another MAC has one.
    for node in reserved_nodes(scope) {
        if let Some(old) = stale_lease(network, node) {
            changes.push(
                update
                    .clone()
                    .field(format!("lease of {}", node.ip), old, node.mac),
            );
        }
    }
    changes
}

/// Whether a running network is without the device that the hook makes when it starts.
pub fn lacks_its_link(host: &HostStatus, wiring: &Wiring) -> bool {
    wiring.link.is_some() && host.master_of(&Link::device(&host.cluster)) != Some(&wiring.bridge)
}

/// A host keeps its address, so a node that is given it later must yield.
fn check_gateway_is_free(scope: Scope) -> Result<()> {
    let network = &scope.spec.network;
    let gateway = scope.host.gateway(network.cidr);
    let is_taken =
        network.vip == Some(gateway) || scope.spec.nodes_and_vms().any(|node| node.ip == gateway);
    if !is_taken && gateway >= network.gateway() {
        return Ok(());
    }
    let message = format!("this host needs the address {gateway} on the nodes' subnet");
    let hint = "give the node or the VIP that has it another, or widen network.cidr";
    Err(Error::input(Code::BadConfig, message, hint))
}

fn cost_of_recreation(scope: Scope, host: &HostStatus) -> Option<(Impact, &'static str)> {
    let mut addresses = host
        .own_domains()
        .filter_map(Domain::hardware)
        .filter_map(Hardware::ip);
    if addresses.any(|ip| !scope.spec.network.cidr.contains(&ip)) {
        Some((Impact::Destroy, "its nodes lose their addresses"))
    } else if host.runs_any() {
        Some((Impact::Restart, "running nodes are cut off for a moment"))
    } else if host.own_domains().any(|domain| domain.saved) {
        Some((Impact::Restart, "saved nodes may have to boot afresh"))
    } else {
        None
    }
}

fn repairs(network: &Network, wanted: &Wiring) -> Vec<Change> {
    let name = &network.name;
    let mut changes = match &network.defined {
        Some(defined) => rewirings(name, defined, wanted),
        None => vec![enable(Resource::Network, name, "persistent")],
    };
    if !network.autostart {
        changes.push(enable(Resource::Network, name, "autostart"));
    }
    if network
        .live_and_defined()
        .any(|it| it.names != wanted.names)
    {
        changes.push(
            Change::new(Action::Update, Resource::Network, name).note("the names in its DNS"),
        );
    }
    if network.live.is_none() {
        changes.push(Change::new(Action::Start, Resource::Network, name));
    }
    changes
}

fn rewirings(name: &str, from: &Wiring, to: &Wiring) -> Vec<Change> {
    let subnets = |wiring: &Wiring| {
        Vec::from_iter(wiring.addresses.iter().map(Ipv4Net::to_string)).join(", ")
    };
    let fields = vec![
        ("bridge", from.bridge.clone(), to.bridge.clone()),
        ("address", subnets(from), subnets(to)),
        ("nat", from.nat.to_string(), to.nat.to_string()),
        (
            "domain",
            shown(from.domain.as_ref()),
            shown(to.domain.as_ref()),
        ),
        ("link", shown(from.link.as_ref()), shown(to.link.as_ref())),
    ];
    updates(Resource::Network, name, fields)
}

/// Whether two networks differ in nothing but their reservations and names.
pub fn is_wired_alike(one: &Wiring, other: &Wiring) -> bool {
    rewirings("", one, other).is_empty()
}

pub fn reservation(node: &Node) -> Reservation {
    Reservation {
        name: Some(node.name.clone()),
        mac: Some(node.mac),
        ip: node.ip,
    }
}

/// The selected nodes' reservations, and every existing one that is not in their way.
fn reservations(
    scope: Scope,
    host: &HostStatus,
    current: Option<&Network>,
) -> Result<Vec<Reservation>> {
    let network = &scope.spec.network;
    if network.no_dhcp {
        return Ok(Vec::new());
    }
    let mut all: Vec<Reservation> = scope.selected_here().map(reservation).collect();
    for old in current.into_iter().flat_map(Network::reservations) {
        let same_mac = |new: &Reservation| new.mac.is_some() && new.mac == old.mac;
        let same_name = |new: &Reservation| new.name.is_some() && new.name == old.name;
        let Some(new) = all
            .iter()
            .find(|new| new.ip == old.ip || same_mac(new) || same_name(new))
        else {
            if network.cidr.contains(&old.ip) {
                all.push(old.clone());
            }
            continue;
        };
        if host.node_of(old).is_none()
            && !same_mac(new)
            && let Some(node) = host.node_of(new)
        {
            let what = format!("the reservation of {} in {}", describe(old), network.name);
            return Err(not_ours(what, None, format!("give {node} another ip")));
        }
    }
    Ok(all)
}

fn reservation_change(host: &HostStatus, current: Option<&Network>, node: &Node) -> Option<Change> {
    let name = &node.name;
    let wanted = reservation(node);
    let mut change =
        Change::new(Action::Create, Resource::Reservation, name).note(describe(&wanted));
    if let Some(network) = current {
        if network
            .live_and_defined()
            .all(|wiring| wiring.reservations.contains(&wanted))
        {
            return None;
        }
        if let Some(old) = network
            .reservations()
            .find(|old| old.name == wanted.name && **old != wanted)
        {
            change = Change::new(Action::Update, Resource::Reservation, name).field(
                "address",
                describe(old),
                describe(&wanted),
            );
        }
    }
    // A running guest loses the address that it has at its next renewal.
    if let Some(live) = host.running(name)
        && (live.mac != Some(node.mac) || host.address_of(name) != Some(node.ip))
    {
        change.impact = Impact::Restart;
    }
    Some(change)
}

fn describe(reservation: &Reservation) -> String {
    format!("{} for {}", reservation.ip, shown(reservation.mac))
}

/// The other MAC that has a lease on a node's address.
pub fn stale_lease(network: &Network, node: &Node) -> Option<Mac> {
    let mut leases = network.leases.iter();
    let (_, mac) = leases.find(|(ip, mac)| *ip == node.ip && *mac != node.mac)?;
    Some(*mac)
}

/// The other node of the cluster that is running with this node's wanted IP or MAC.
pub fn holder_of_address<'a>(host: &'a HostStatus, node: &Node) -> Option<&'a str> {
    for domain in host.own_domains() {
        if domain.name != node.name
            && let Some(live) = &domain.live
            && (live.mac == Some(node.mac) || live.ip() == Some(node.ip))
        {
            return Some(&domain.name);
        }
    }
    None
}

/// By any of its cards, and by the network's name or its bridge's.
pub(crate) fn is_on(hardware: &Hardware, network: &Network) -> bool {
    let mut links = hardware.network.iter().chain(&hardware.other_links);
    links.any(|link| *link == network.name || Some(link) == network.bridge())
}

/// Refuses to remove the cluster's networks while someone else's VM is running on one.
pub fn check_no_strangers(scope: Scope, host: &HostStatus) -> Result<()> {
    for network in host.own_networks() {
        for Domain {
            name, owner, live, ..
        } in &host.domains
        {
            if !host.owns(owner) && live.as_ref().is_some_and(|live| is_on(live, network)) {
                return Err(not_ours(
                    format!(
                        "the VM {name}, which is running on the network {},",
                        network.name
                    ),
                    owner.as_deref(),
                    format!(
                        "stop it with {}",
                        scope.host.virsh(format!("shutdown {name}"))
                    ),
                ));
            }
        }
    }
    Ok(())
}
