//! `milner-net release` and `milner-net destroy`: delete reservations, or the whole network.

use milner_cli::{Input, RecordChange};
use milner_libvirt::{Hosts, Libvirt};
use milner_model::{Action, Change, Code, Document, Error, HostStatus, Impact, Resource, Result};
use milner_plan::{op, placement, teardown};

use crate::reservations::{self, DEFINED, LIVE};

pub fn release(hosts: &mut Hosts, doc: &mut Document, input: &Input) -> Result<()> {
    hosts
        .on_each(doc, |libvirt, doc, host| {
            release_here(libvirt, doc, &host, input)
        })
        .map(drop)
}

fn release_here(
    libvirt: &Libvirt,
    doc: &mut Document,
    host: &HostStatus,
    input: &Input,
) -> Result<()> {
    let nodes = placement::to_wipe_here(doc.scope());
    let mut changes = Vec::new();
    for node in &nodes {
        let mut entries = host
            .own_networks()
            .flat_map(|network| network.reservations());
        if entries.any(|entry| host.node_of(entry) == Some(node.as_str())) {
            let impact = match host.running(node) {
                Some(_) => Impact::Restart,
                None => Impact::Safe,
            };
            changes.push(Change::new(Action::Delete, Resource::Reservation, node).impact(impact));
        }
    }
    input.require(doc, &changes)?;

    for ours in host.own_networks() {
        let Some(network) = libvirt.network(&ours.name)? else {
            continue;
        };
        for (side, wiring) in [(LIVE, &ours.live), (DEFINED, &ours.defined)] {
            let Some(wiring) = wiring else { continue };
            let mut kept = wiring.reservations.clone();
            kept.retain(|entry| {
                host.node_of(entry)
                    .is_none_or(|node| nodes.iter().all(|it| it != node))
            });
            reservations::change(&network, side, &wiring.reservations, &kept)?;
        }
    }
    for change in changes {
        doc.did(change);
    }
    Ok(())
}

pub fn destroy(hosts: &mut Hosts, doc: &mut Document, input: &Input) -> Result<()> {
    if !doc.scope().selects_all() {
        let message = "the network belongs to every node, and only some are selected";
        return Err(Error::input(
            Code::Usage,
            message,
            "`milner-net release` deletes single nodes' reservations",
        ));
    }
    let outcome = hosts.on_each(doc, |libvirt, doc, host| {
        input.require(doc, op::changes(&teardown::networks(&host)))?;
        teardown::check_networks(doc.scope(), &host)?;
        networks(libvirt, doc, &host)
    });
    outcome.and(doc.status.check_hosts_answer())
}

pub fn networks(libvirt: &Libvirt, doc: &mut Document, host: &HostStatus) -> Result<()> {
    let mut errors = Vec::new();
    for planned in teardown::networks(host) {
        match libvirt.remove_network(&planned.change.name) {
            Ok(()) => doc.did(planned.change),
            Err(error) => errors.push(error),
        }
    }
    Error::gather(errors)
}
