//! `milner-net release` and `milner-net destroy`.

use milner_core::pipe::Input;
use milner_core::{Action, Change, Document, Error, Impact, Resource, Result};
use milner_host::Libvirt;
use milner_plan::host::Reservation;
use milner_plan::{op, teardown};
use virt::sys;

use crate::apply::set_reservations;

pub fn release(libvirt: &Libvirt, doc: &mut Document, input: &Input) -> Result<()> {
    let host = libvirt.observe(doc)?;
    let is_for = |entry: &Reservation, node: &str| host.node_of(entry) == Some(node);
    let is_reserved =
        |node: &&String| host.own_networks().flat_map(|it| it.reservations()).any(|entry| is_for(entry, node));
    let change = |node: &String| {
        let running = host.running(node).is_some();
        Change::new(Action::Delete, Resource::Reservation, node).impact(if running {
            Impact::Restart
        } else {
            Impact::Safe
        })
    };
    let changes: Vec<Change> = doc.select.iter().filter(is_reserved).map(change).collect();
    input.require(doc, &changes)?;

    for ours in host.own_networks() {
        let Some(network) = libvirt.network(&ours.name)? else {
            continue;
        };
        let sides =
            [(&ours.live, sys::VIR_NETWORK_UPDATE_AFFECT_LIVE), (&ours.defined, sys::VIR_NETWORK_UPDATE_AFFECT_CONFIG)];
        for (wiring, flags) in sides {
            let before = wiring.as_ref().map(|wiring| wiring.reservations.clone()).unwrap_or_default();
            let mut after = before.clone();
            after.retain(|entry| doc.select.iter().all(|node| !is_for(entry, node)));
            set_reservations(&network, &before, &after, flags)?;
        }
    }
    changes.into_iter().for_each(|change| doc.did(change));
    Ok(())
}

pub fn destroy(libvirt: &Libvirt, doc: &mut Document, input: &Input) -> Result<()> {
    if !doc.selects_all() {
        let message = "the network belongs to every node, and only some are selected";
        return Err(Error::input("usage", message, "`milner-net release` deletes single nodes' reservations"));
    }
    let host = libvirt.observe(doc)?;
    let planned = teardown::networks(&host);
    input.require(doc, op::changes(&planned))?;
    teardown::check_networks(doc, &host)?;
    let remove =
        |planned: milner_plan::Planned| libvirt.remove_network(&planned.change.name).map(|()| doc.did(planned.change));
    let outcomes: Vec<Result<()>> = planned.into_iter().map(remove).collect();
    Error::gather(outcomes.into_iter().filter_map(Result::err))
}
