//! The network and its reservations.

use ipnet::Ipv4Net;
use milner_core::{Action, Change, Document, Error, Impact, Mac, Node, Resource, Result};

use crate::host::{ADOPT_HINT, Host, Network, Reservation, Wiring, not_ours};
use crate::op::{Op, Planned, shown};

pub struct Diff {
    /// The network as it should be once the selected nodes are reserved.
    pub wiring: Wiring,
    pub planned: Vec<Planned>,
}

pub fn reservation(node: &Node) -> Reservation {
    Reservation { name: Some(node.name.clone()), mac: Some(node.mac), ip: node.ip }
}

/// The wanted network, with these reservations.
pub fn wiring(doc: &Document, reservations: Vec<Reservation>) -> Wiring {
    let gateway = Ipv4Net::new_assert(doc.network.gateway(), doc.network.cidr.prefix_len());
    Wiring { bridge: doc.network.bridge.clone(), nat: true, addresses: vec![gateway], reservations }
}

/// The other node of the cluster that is running with this node's wanted IP or MAC.
pub fn holder_of_address<'a>(host: &'a Host, node: &Node) -> Option<&'a str> {
    let holds = |live: &crate::host::Hardware| {
        live.mac == Some(node.mac) || live.address.is_some_and(|address| address.addr() == node.ip)
    };
    let holder = host.own_domains().find(|domain| domain.name != node.name && domain.live.as_ref().is_some_and(holds));
    holder.map(|domain| domain.name.as_str())
}

pub fn diff(doc: &Document, host: &Host) -> Result<Diff> {
    refuse_first(clashes(doc, host))?;
    let name = &doc.network.name;
    let current = host.own_networks().find(|network| network.name == *name).or(host.own_networks().next());
    let wanted = wiring(doc, reservations(doc, host, current)?);
    let mut planned = Vec::new();
    match current {
        None => {
            let change = Change::new(Action::Create, Resource::Network, name);
            planned.push(Op::CreateNetwork.makes(change.note(format!("{} on {}", doc.network.cidr, wanted.bridge))));
        }
        Some(network) => {
            planned.extend(recreations(doc, host, network, &wanted)?);
            if planned.is_empty() {
                planned.extend(repairs(network, &wanted).into_iter().map(|change| Op::RepairNetwork.makes(change)));
            }
        }
    }
    if current.is_none_or(|network| network.live.is_none()) || planned.iter().any(|it| it.op == Op::CreateNetwork) {
        refuse_first(obstacles(doc, host))?;
    }
    for node in doc.selected() {
        let change = reservation_change(host, current, node);
        planned.extend(change.map(|change| Op::RepairNetwork.on(&node.name, change)));
    }
    Ok(Diff { wiring: wanted, planned })
}

/// The selected nodes' reservations, and every existing one that is not in their way.
fn reservations(doc: &Document, host: &Host, current: Option<&Network>) -> Result<Vec<Reservation>> {
    let mut all: Vec<Reservation> = doc.selected().map(reservation).collect();
    for old in current.into_iter().flat_map(Network::reservations) {
        let same_mac = |new: &Reservation| new.mac.is_some() && new.mac == old.mac;
        let same_name = |new: &Reservation| new.name.is_some() && new.name == old.name;
        match all.iter().find(|new| new.ip == old.ip || same_mac(new) || same_name(new)) {
            Some(new) if host.node_of(old).is_none() && host.node_of(new).is_some() && !same_mac(new) => {
                let what = format!("the reservation of {} for {} in {}", old.ip, shown(old.mac), doc.network.name);
                return Err(not_ours(what, None, format!("give {} another ip", shown(new.name.as_ref()))));
            }
            None if doc.network.cidr.contains(&old.ip) => all.push(old.clone()),
            _ => {}
        }
    }
    Ok(all)
}

fn reservation_change(host: &Host, current: Option<&Network>, node: &Node) -> Option<Change> {
    let wanted = reservation(node);
    let mut wirings = current.into_iter().flat_map(|network| network.live.iter().chain(&network.defined));
    if current.is_some() && wirings.all(|wiring| wiring.reservations.contains(&wanted)) {
        return None;
    }
    let describe = |entry: &Reservation| format!("{} for {}", entry.ip, shown(entry.mac));
    let mut existing = current.into_iter().flat_map(Network::reservations);
    let change = match existing.find(|old| old.name == wanted.name && **old != wanted) {
        Some(old) => Change::new(Action::Update, Resource::Reservation, &node.name).field(
            "address",
            describe(old),
            describe(&wanted),
        ),
        None => Change::new(Action::Create, Resource::Reservation, &node.name).note(describe(&wanted)),
    };
    // A running guest loses the address that it has at its next renewal.
    let live = host.running(&node.name);
    let moves = live.is_some_and(|live| live.mac != Some(node.mac) || host.address_of(&node.name) != Some(node.ip));
    Some(change.impact(if moves { Impact::Restart } else { Impact::Safe }))
}

fn differences(from: &Wiring, to: &Wiring) -> impl Iterator<Item = (&'static str, String, String)> + use<> {
    let subnets = |wiring: &Wiring| wiring.addresses.iter().map(Ipv4Net::to_string).collect::<Vec<_>>().join(", ");
    [
        ("bridge", from.bridge.clone(), to.bridge.clone()),
        ("address", subnets(from), subnets(to)),
        ("nat", from.nat.to_string(), to.nat.to_string()),
    ]
    .into_iter()
    .filter(|(_, from, to)| from != to)
}

/// Whether two networks differ in nothing but their reservations.
pub fn is_wired_alike(one: &Wiring, other: &Wiring) -> bool {
    differences(one, other).next().is_none()
}

/// The changes that libvirt cannot make to a network in place.
fn recreations(doc: &Document, host: &Host, network: &Network, wanted: &Wiring) -> Result<Vec<Planned>> {
    let name = &doc.network.name;
    let update = || Change::new(Action::Update, Resource::Network, name);
    let renamed = host.own_networks().filter(|old| old.name != *name);
    let mut changes: Vec<Change> = renamed.map(|old| update().field("name", &old.name, name)).collect();
    let rewired = network.wiring().into_iter().flat_map(|wiring| differences(wiring, wanted));
    changes.extend(rewired.map(|(field, from, to)| update().field(field, from, to)));
    // No call releases a lease, and dnsmasq withholds a reserved address while another MAC has one.
    for node in doc.selected() {
        if let Some(old) = stale_lease(network, node) {
            changes.push(update().field(format!("lease of {}", node.ip), old, node.mac));
        }
    }
    if changes.is_empty() {
        return Ok(Vec::new());
    }
    host.own_networks().try_for_each(|network| check_no_strangers(doc, host, network))?;
    let outside = |address: Ipv4Net| !doc.network.cidr.contains(&address.addr());
    let (impact, note) =
        if host.own_domains().any(|domain| domain.hardware().and_then(|it| it.address).is_some_and(outside)) {
            (Impact::Destroy, Some("its nodes lose their addresses"))
        } else if host.own_domains().any(|domain| domain.live.is_some()) {
            (Impact::Restart, Some("running nodes are cut off for a moment"))
        } else if host.own_domains().any(|domain| domain.saved) {
            (Impact::Restart, Some("saved nodes may have to boot afresh"))
        } else {
            (Impact::Safe, None)
        };
    let note = note.map(str::to_owned);
    Ok(changes
        .into_iter()
        .map(|change| Op::CreateNetwork.makes(Change { impact, note: note.clone(), ..change }))
        .collect())
}

fn repairs(network: &Network, wanted: &Wiring) -> Vec<Change> {
    let change = |action| Change::new(action, Resource::Network, &network.name);
    let mut changes: Vec<Change> = match &network.defined {
        Some(defined) => differences(defined, wanted)
            .map(|(field, from, to)| change(Action::Update).field(field, from, to))
            .collect(),
        None => vec![change(Action::Update).field("persistent", false, true)],
    };
    if !network.autostart {
        changes.push(change(Action::Update).field("autostart", false, true));
    }
    if network.live.is_none() {
        changes.push(change(Action::Start));
    }
    changes
}

/// By any of its cards, and by the network's name or its bridge's.
pub(crate) fn is_on(hardware: &crate::host::Hardware, network: &Network) -> bool {
    let is_its = |link: &String| *link == network.name || network.wiring().is_some_and(|it| it.bridge == *link);
    hardware.network.iter().chain(&hardware.other_links).any(is_its)
}

/// Removing a network would cut off a VM that is not this cluster's.
pub(crate) fn check_no_strangers(doc: &Document, host: &Host, network: &Network) -> Result<()> {
    let on_it = |hardware: &crate::host::Hardware| is_on(hardware, network);
    match host.domains.iter().find(|domain| !host.owns(&domain.owner) && domain.live.as_ref().is_some_and(on_it)) {
        Some(domain) => Err(not_ours(
            format!("the VM {}, which is running on the network {},", domain.name, network.name),
            domain.owner.as_deref(),
            format!("stop it with {}", doc.virsh(format!("shutdown {}", domain.name))),
        )),
        None => Ok(()),
    }
}

pub fn overlap(a: Ipv4Net, b: Ipv4Net) -> bool {
    a.contains(&b.network()) || b.contains(&a.network())
}

/// The other MAC that has a lease on a node's address.
pub fn stale_lease(network: &Network, node: &Node) -> Option<Mac> {
    network.leases.iter().find(|(ip, mac)| *ip == node.ip && *mac != node.mac).map(|(_, mac)| *mac)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clash {
    Name,
    Subnet,
    Bridge,
}

fn refuse_first(found: Vec<(Clash, Error)>) -> Result<()> {
    found.into_iter().next().map_or(Ok(()), |(_, error)| Err(error))
}

/// What the wanted network shares with networks that are not this cluster's.
pub fn clashes(doc: &Document, host: &Host) -> Vec<(Clash, Error)> {
    let wanted = &doc.network;
    let mut found = Vec::new();
    for other in host.networks.iter().filter(|network| !host.owns(&network.owner)) {
        let mut refuse = |clash, what: String, key: &str| {
            found.push((clash, not_ours(what, other.owner.as_deref(), format!("set another {key}"))));
        };
        let wirings = || other.live.iter().chain(&other.defined);
        if other.name == wanted.name {
            refuse(Clash::Name, format!("the network {}", other.name), "network.name");
        }
        if let Some(theirs) = wirings().flat_map(|it| &it.addresses).find(|theirs| overlap(**theirs, wanted.cidr)) {
            let what = format!("{} overlaps {} of the network {}, which", wanted.cidr, theirs.trunc(), other.name);
            refuse(Clash::Subnet, what, "network.cidr");
        }
        if wirings().any(|wiring| wiring.bridge == wanted.bridge) {
            let what = format!("the bridge {} of the network {}", wanted.bridge, other.name);
            refuse(Clash::Bridge, what, "network.bridge");
        }
    }
    found
}

/// The host's interfaces and routes that keep the wanted network from starting.
pub fn obstacles(doc: &Document, host: &Host) -> Vec<(Clash, Error)> {
    let ours =
        |name: &str| host.own_networks().filter_map(|network| network.live.as_ref()).any(|live| live.bridge == name);
    let mut found = Vec::new();
    for (name, routes) in host.interfaces.iter().filter(|(name, _)| !ours(name)) {
        if *name == doc.network.bridge {
            found.push((Clash::Bridge, not_ours(format!("the interface {name}"), None, "set another network.bridge")));
        }
        // A wide route, such as a VPN's, only loses a corner to the more specific one.
        if let Some(route) = routes.iter().find(|route| route.prefix_len() >= 16 && overlap(**route, doc.network.cidr))
        {
            let message = format!("{} overlaps {route}, which this host reaches through {name}", doc.network.cidr);
            let hint = format!("set another network.cidr; {ADOPT_HINT}");
            found.push((Clash::Subnet, Error::failed("subnet-in-use", message, hint)));
        }
    }
    found
}
