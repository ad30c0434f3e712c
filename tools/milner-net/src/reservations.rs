//! Changes a network's DHCP reservations and its names one by one, which its guests do not notice.

use milner_libvirt::{Explain, xml};
use milner_model::Result;
use milner_model::host::{DnsEntry, Reservation};
use virt::network::Network;
use virt::sys;

/// The running network.
pub const LIVE: u32 = sys::VIR_NETWORK_UPDATE_AFFECT_LIVE;
/// Its definition, which counts from its next start.
pub const DEFINED: u32 = sys::VIR_NETWORK_UPDATE_AFFECT_CONFIG;

pub fn change(
    network: &Network,
    side: u32,
    from: &[Reservation],
    to: &[Reservation],
) -> Result<()> {
    let [from, to] =
        [from, to].map(|all| Vec::from_iter(all.iter().map(xml::network::reservation)));
    update(
        network,
        sys::VIR_NETWORK_SECTION_IP_DHCP_HOST,
        side,
        &from,
        &to,
    )
    .to("change a reservation")
}

pub fn change_names(
    network: &Network,
    side: u32,
    from: &[DnsEntry],
    to: &[DnsEntry],
) -> Result<()> {
    let [from, to] = [from, to].map(|all| Vec::from_iter(all.iter().map(xml::network::dns_entry)));
    update(network, sys::VIR_NETWORK_SECTION_DNS_HOST, side, &from, &to).to("change a name")
}

/// Deletes before it adds: libvirt refuses an entry whose name, MAC or IP is taken.
fn update(
    network: &Network,
    section: u32,
    side: u32,
    from: &[String],
    to: &[String],
) -> Result<(), virt::error::Error> {
    for entry in from.iter().filter(|entry| !to.contains(entry)) {
        network.update(
            sys::VIR_NETWORK_UPDATE_COMMAND_DELETE,
            section,
            -1,
            entry,
            side,
        )?;
    }
    for entry in to.iter().filter(|entry| !from.contains(entry)) {
        network.update(
            sys::VIR_NETWORK_UPDATE_COMMAND_ADD_LAST,
            section,
            -1,
            entry,
            side,
        )?;
    }
    Ok(())
}
