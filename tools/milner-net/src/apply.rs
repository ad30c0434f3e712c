//! `milner-net apply`.

use milner_core::pipe::Input;
use milner_core::{Document, Error, Result};
use milner_host::{Explain, Libvirt, xml};
use milner_plan::host::Reservation;
use milner_plan::{Op, network, op};
use virt::network::Network;
use virt::sys;

pub fn apply(libvirt: &Libvirt, doc: &mut Document, input: &Input) -> Result<()> {
    let host = libvirt.observe(doc)?;
    let network::Diff { wiring, planned } = network::diff(doc, &host)?;
    input.require(doc, op::changes(&planned))?;
    for node in doc.selected() {
        // Running nodes that are selected together can trade addresses: each takes its new one when it restarts.
        let is_running = host.running(&node.name).is_some();
        if let Some(holder) = network::holder_of_address(&host, node).filter(|it| !(is_running && doc.is_selected(it)))
        {
            let message = format!("{holder} is still running with the address that {} is to have", node.name);
            return Err(Error::failed("address-in-use", message, "run `just up`, which frees it first"));
        }
    }
    if planned.is_empty() {
        return Ok(());
    }

    let name = doc.network.name.clone();
    let anew = planned.iter().any(|planned| planned.op == Op::CreateNetwork);
    if anew {
        host.own_networks().try_for_each(|old| libvirt.remove_network(&old.name))?;
    }
    let current = host.own_networks().find(|it| !anew && it.name == name);
    // An adopted network may have DNS entries and more, which only its own definition holds.
    let kept = current.and_then(|it| it.defined.as_ref()).filter(|it| network::is_wired_alike(it, &wiring));
    let network = match kept.zip(libvirt.network(&name)?) {
        Some((defined, network)) => {
            let flags = sys::VIR_NETWORK_UPDATE_AFFECT_CONFIG;
            set_reservations(&network, &defined.reservations, &wiring.reservations, flags).map(|()| network)?
        }
        None => {
            let xml = xml::network::render(doc, libvirt.network_uuid(&name)?.as_deref(), &wiring.reservations);
            libvirt.connection.define_network_xml(&xml).to(format!("define the network {name}"))?
        }
    };
    network.set_autostart(true).to(format!("make the network {name} autostart"))?;
    // The definition counts only from the next start.
    match current.and_then(|it| it.live.as_ref()) {
        Some(live) => {
            set_reservations(&network, &live.reservations, &wiring.reservations, sys::VIR_NETWORK_UPDATE_AFFECT_LIVE)?
        }
        None => network.create().to(format!("start the network {name}")).inspect_err(|_| {
            if host.own_networks().next().is_none() {
                let _ = libvirt.remove_network(&name);
            }
        })?,
    }
    planned.into_iter().for_each(|planned| doc.did(planned.change));
    Ok(())
}

/// Deletes before it adds: libvirt refuses an entry whose name, MAC or IP is taken.
pub fn set_reservations(network: &Network, from: &[Reservation], to: &[Reservation], flags: u32) -> Result<()> {
    let stale =
        from.iter().filter(|entry| !to.contains(entry)).map(|entry| (sys::VIR_NETWORK_UPDATE_COMMAND_DELETE, entry));
    let fresh =
        to.iter().filter(|entry| !from.contains(entry)).map(|entry| (sys::VIR_NETWORK_UPDATE_COMMAND_ADD_LAST, entry));
    stale.chain(fresh).try_for_each(|(command, entry)| {
        network
            .update(command, sys::VIR_NETWORK_SECTION_IP_DHCP_HOST, -1, &xml::network::reservation(entry), flags)
            .to(format!("change the reservation of {}", entry.ip))
    })
}
