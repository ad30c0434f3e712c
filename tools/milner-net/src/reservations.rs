//! Changes a network's DHCP reservations one by one, which its guests do not notice.

use milner_libvirt::{Explain, xml};
use milner_model::Result;
use milner_model::host::Reservation;
use virt::network::Network;
use virt::sys;

/// The running network.
pub const LIVE: u32 = sys::VIR_NETWORK_UPDATE_AFFECT_LIVE;
/// Its definition, which counts from its next start.
pub const DEFINED: u32 = sys::VIR_NETWORK_UPDATE_AFFECT_CONFIG;

/// Deletes before it adds: libvirt refuses an entry whose name, MAC or IP is taken.
pub fn change(
    network: &Network,
    side: u32,
    from: &[Reservation],
    to: &[Reservation],
) -> Result<()> {
    let update = |command, entry: &Reservation| {
        let section = sys::VIR_NETWORK_SECTION_IP_DHCP_HOST;
        let xml = xml::network::reservation(entry);
        network
            .update(command, section, -1, &xml, side)
            .to(format!("change the reservation of {}", entry.ip))
    };
    for entry in from {
        if !to.contains(entry) {
            update(sys::VIR_NETWORK_UPDATE_COMMAND_DELETE, entry)?;
        }
    }
    for entry in to {
        if !from.contains(entry) {
            update(sys::VIR_NETWORK_UPDATE_COMMAND_ADD_LAST, entry)?;
        }
    }
    Ok(())
}
