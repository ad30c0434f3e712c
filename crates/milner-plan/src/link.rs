//! The link between the hosts: who is at which address, and whether it may run there.

use std::net::Ipv4Addr;

use milner_model::host::{Card, Link};
use milner_model::spec::Host;
use milner_model::{Code, Error, HostStatus, Result, Scope};

/// A guest's card takes no more without being told.
const USUAL_MTU: u32 = 1500;

/// A retired host stays in the link for as long as it has a node.
pub fn has_left(scope: Scope) -> bool {
    let seen = scope.status.host(&scope.host.name);
    scope.host.is_retired && seen.is_some_and(|seen| seen.node_names().is_empty())
}

/// One that has never answered joins when it first does.
fn members<'a>(scope: Scope<'a>) -> Vec<Scope<'a>> {
    let roster = scope.status.roster();
    let mut all = Vec::from_iter(scope.spec.hosts().map(|host| scope.on(host)));
    all.retain(|it| {
        let is_known =
            scope.status.host(&it.host.name).is_some() || roster.member(it.host.number).is_some();
        is_known && !has_left(*it)
    });
    all
}

/// This host's end of the link. Unless the config gives it, it stays what it was when the host joined.
pub fn address(scope: Scope) -> Option<Ipv4Addr> {
    let roster = scope.status.roster();
    let recorded = roster.member(scope.host.number).and_then(|it| it.address);
    let Some(seen) = scope.status.host(&scope.host.name) else {
        return scope.host.address.or(recorded);
    };
    // Another host sees this machine as the client of its SSH.
    let as_client = scope
        .status
        .answering_hosts()
        .filter_map(|it| Some(it.ssh?.client));
    let mut candidates = recorded
        .into_iter()
        .chain(seen.ssh.map(|ends| ends.server))
        .chain(as_client);
    let found = candidates.find(|ip| seen.card_with(*ip).is_some());
    scope.host.address.or(found).or(recorded)
}

/// The link as it should be on this host. `None` where there is no other.
pub fn wanted(scope: Scope, host: &HostStatus) -> Result<Option<Link>> {
    let members = members(scope);
    if members.len() < 2 || has_left(scope) {
        return Ok(None);
    }
    let own = address(scope).ok_or_else(|| no_address(scope.host))?;
    let over = match (host.card_with(own), host.link()) {
        (Some(card), _) => {
            check_is_encrypted(scope, host, card, own)?;
            card.name.clone()
        }
        // The tunnel is down, and the link with it. That is no reason to change either.
        (None, Some(link)) if link.address == own => link.over.clone(),
        (None, _) => return Err(no_address(scope.host)),
    };
    check_is_set_up(scope.host, host)?;

    let mut peers = Vec::new();
    for other in members.iter().filter(|it| it.host.name != scope.host.name) {
        let peer = address(*other).ok_or_else(|| no_address(other.host))?;
        check_is_another_machine(scope.host, host, other.host, peer)?;
        peers.push(peer);
    }
    peers.sort();
    let mtu = mtu(scope).unwrap_or(USUAL_MTU);
    Ok(Some(Link {
        address: own,
        over,
        peers,
        mtu,
    }))
}

/// What the narrowest of the hosts' interfaces leaves for a guest. `None` without a link.
pub fn mtu(scope: Scope) -> Option<u32> {
    let members = members(scope);
    if members.len() < 2 {
        return None;
    }
    let as_it_is = scope
        .status
        .answering_hosts()
        .find_map(|it| Some(it.link()?.mtu));
    let room = |member: &Scope| {
        let card = scope
            .status
            .host(&member.host.name)?
            .card_with(address(*member)?)?;
        Some(card.mtu.saturating_sub(Link::OVERHEAD))
    };
    let least = members.iter().filter_map(|it| room(it).or(as_it_is)).min();
    least.filter(|mtu| *mtu < USUAL_MTU)
}

fn no_address(host: &Host) -> Error {
    let table = host.table();
    let message = match host.address {
        Some(address) => format!(
            "{table}.address is {address}, and the host {} has no such address",
            host.name
        ),
        None => format!(
            "there is no telling at which address the other hosts reach the host {}",
            host.name
        ),
    };
    let hint = format!(
        "set `address` under [{table}] to its IPv4 address in Tailscale or WireGuard, and see that this is up"
    );
    Error::input(Code::BadConfig, message, hint)
}

/// Whoever can send a packet into the link is on the nodes' subnet.
fn check_is_encrypted(scope: Scope, host: &HostStatus, card: &Card, own: Ipv4Addr) -> Result<()> {
    if card.is_encrypted || scope.spec.network.trusted_lan {
        return Ok(());
    }
    let mut tunnels = host.cards.iter().filter(|card| card.is_encrypted);
    let table = scope.host.table();
    let way = match tunnels.find_map(|card| card.addresses.first()) {
        Some(address) => format!("set `address = \"{address}\"` under [{table}]"),
        None => {
            format!("join the hosts with Tailscale or WireGuard, and set `address` under [{table}]")
        }
    };
    Err(Error::input(
        Code::LinkNotEncrypted,
        format!(
            "the link between the hosts would run over {} ({own}), which is neither Tailscale nor WireGuard",
            card.name
        ),
        format!(
            "{way}; if you trust every device on that network, set `trusted_lan = true` under [network]"
        ),
    ))
}

fn check_is_set_up(wanted: &Host, host: &HostStatus) -> Result<()> {
    if host.has_link_hook {
        return Ok(());
    }
    let message = "libvirt lacks the hook that makes the link between the hosts";
    Err(Error::failed(
        Code::LinkNotSetUp,
        message,
        format!("run {} once", wanted.setup()),
    ))
}

fn check_is_another_machine(
    own: &Host,
    seen: &HostStatus,
    other: &Host,
    peer: Ipv4Addr,
) -> Result<()> {
    if seen.card_with(peer).is_none() {
        return Ok(());
    }
    let message = format!(
        "the hosts {} and {} are one machine, which has {peer}",
        own.name, other.name
    );
    Err(Error::input(
        Code::BadConfig,
        message,
        "keep one table for each machine",
    ))
}
