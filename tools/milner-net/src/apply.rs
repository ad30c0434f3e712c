//! `milner-net apply`: defines and starts the network, and reserves the nodes' addresses.

use milner_cli::{Input, RecordChange};
use milner_libvirt::{Explain, Hosts, Libvirt, xml};
use milner_model::host::Wiring;
use milner_model::{Code, Document, Error, HostStatus, Result, Scope};
use milner_plan::{Op, link, network, op, teardown};
use virt::network::Network;

use crate::remove;
use crate::reservations::{self, DEFINED, LIVE};

pub fn apply(hosts: &mut Hosts, doc: &mut Document, input: &Input) -> Result<()> {
    // One host's refusal would leave the others with half a link.
    hosts.on_each(doc, |_, doc, host| check(doc, &host, input))?;
    // The others must know of a node before it is made.
    hosts.keep_roster(doc)?;
    hosts.on_each(doc, |libvirt, doc, host| change(libvirt, doc, &host))?;
    // The wait for a node would otherwise be the first to show a broken link.
    hosts.on_each(doc, |libvirt, doc, host| {
        Error::gather(libvirt.try_link(doc.scope(), &host)?)
    })?;
    Ok(())
}

fn check(doc: &Document, host: &HostStatus, input: &Input) -> Result<()> {
    let scope = doc.scope();
    if link::has_left(scope) {
        return teardown::check_networks(scope, host);
    }
    input.require(doc, op::changes(&network::diff(scope, host)?.planned))?;
    check_addresses_are_free(scope, host)
}

fn change(libvirt: &Libvirt, doc: &mut Document, host: &HostStatus) -> Result<()> {
    if link::has_left(doc.scope()) {
        return remove::networks(libvirt, doc, host);
    }
    let network::Diff { wiring, planned } = network::diff(doc.scope(), host)?;
    if planned.is_empty() {
        return Ok(());
    }

    let name = &doc.spec.network.name;
    let mut current = host.own_networks().find(|network| network.name == *name);
    if planned
        .iter()
        .any(|planned| planned.op == Op::CreateNetwork)
    {
        for old in host.own_networks() {
            libvirt.remove_network(&old.name)?;
        }
        current = None;
    }
    let defined = current.and_then(|network| network.defined.as_ref());
    let network = define(libvirt, doc.scope(), defined, &wiring)?;
    network
        .set_autostart(true)
        .to(format!("make the network {name} autostart"))?;

    // The definition counts only from the next start.
    if let Some(live) = current.and_then(|network| network.live.as_ref()) {
        reservations::change(&network, LIVE, &live.reservations, &wiring.reservations)?;
        reservations::change_names(&network, LIVE, &live.names, &wiring.names)?;
    } else {
        let started = network.create();
        let is_the_first = host.own_networks().next().is_none();
        if started.is_err() && is_the_first {
            let _ = libvirt.remove_network(name);
        }
        started.to(format!("start the network {name}"))?;
    }
    for planned in planned {
        doc.did(planned.change);
    }
    Ok(())
}

fn check_addresses_are_free(scope: Scope, host: &HostStatus) -> Result<()> {
    for node in scope.selected_nodes_and_vms() {
        let Some(holder) = network::holder_of_address(host, node) else {
            continue;
        };
        // Running nodes that are selected together can trade addresses: each takes its new one
        // when it restarts.
        if host.running(&node.name).is_some() && scope.is_selected(holder) {
            continue;
        }
        return Err(Error::failed(
            Code::AddressInUse,
            format!(
                "{holder} is still running with the address that {} is to have",
                node.name
            ),
            "run `just up`, which frees it first",
        ));
    }
    Ok(())
}

/// Changes only the reservations where it can. An adopted network may have DNS entries and more,
/// which only its own definition holds.
fn define(
    libvirt: &Libvirt,
    scope: Scope,
    defined: Option<&Wiring>,
    wanted: &Wiring,
) -> Result<Network> {
    let name = &scope.spec.network.name;
    if let Some(network) = libvirt.network(name)?
        && let Some(defined) = defined
        && network::is_wired_alike(defined, wanted)
    {
        reservations::change(
            &network,
            DEFINED,
            &defined.reservations,
            &wanted.reservations,
        )?;
        reservations::change_names(&network, DEFINED, &defined.names, &wanted.names)?;
        return Ok(network);
    }
    let uuid = libvirt.network_uuid(name)?;
    let xml = xml::network::render(scope, uuid.as_deref(), wanted);
    libvirt
        .connection
        .define_network_xml(&xml)
        .to(format!("define the network {name}"))
}
