//! `milner-net release` and `milner-net destroy`: delete reservations, or the whole network.

use milner_cli::{Input, RecordChange};
use milner_libvirt::Libvirt;
use milner_model::{Action, Change, Code, Document, Error, Impact, Resource, Result};
use milner_plan::{op, teardown};

use crate::reservations::{self, DEFINED, LIVE};

pub fn release(libvirt: &Libvirt, doc: &mut Document, input: &Input) -> Result<()> {
    let host = doc.see(libvirt.observe(doc.scope())?);
    let mut changes = Vec::new();
    for node in &doc.run.select {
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
                    .is_none_or(|node| !doc.is_selected(node))
            });
            reservations::change(&network, side, &wiring.reservations, &kept)?;
        }
    }
    for change in changes {
        doc.did(change);
    }
    Ok(())
}

pub fn destroy(libvirt: &Libvirt, doc: &mut Document, input: &Input) -> Result<()> {
    if !doc.scope().selects_all() {
        let message = "the network belongs to every node, and only some are selected";
        return Err(Error::input(
            Code::Usage,
            message,
            "`milner-net release` deletes single nodes' reservations",
        ));
    }
    let host = doc.see(libvirt.observe(doc.scope())?);
    let planned = teardown::networks(&host);
    input.require(doc, op::changes(&planned))?;
    teardown::check_networks(doc.scope(), &host)?;
    let mut errors = Vec::new();
    for planned in planned {
        match libvirt.remove_network(&planned.change.name) {
            Ok(()) => doc.did(planned.change),
            Err(error) => errors.push(error),
        }
    }
    Error::gather(errors)
}
