//! A program that holds port 53 on every address, as Pi-hole and AdGuard Home do by default.
//! libvirt's dnsmasq needs that port on the bridge's address.

use std::net::SocketAddr;

use milner_model::{Code, Finding, Severity};
use procfs_core::net::{TcpNetEntries, TcpState, UdpNetEntries};
use procfs_core::{ExplicitSystemInfo, FromBufReadSI, ProcResult};

use crate::context::{CannotCheck, Checked, Context};
use crate::system::read;

const DNS: u16 = 53;

struct Listener {
    is_tcp: bool,
    address: SocketAddr,
}

pub(crate) fn check(context: &Context) -> Checked {
    let host = context.local_host()?;
    if host.own_networks().any(|network| network.live.is_some()) {
        return Ok(Vec::new());
    }
    let listeners = listeners().map_err(|cause| {
        let reason = format!("cannot read this host's sockets: {cause}");
        CannotCheck::new(reason, "`sudo ss -tulpn sport = :53` lists them")
    })?;
    let is_new = host.own_networks().next().is_none();
    Ok(Vec::from_iter(judge(listeners, is_new)))
}

/// A host without IPv6 has no files for it, and those read as empty.
fn listeners() -> ProcResult<Vec<Listener>> {
    // The parser goes only by the byte order.
    let machine = ExplicitSystemInfo {
        boot_time_secs: 0,
        ticks_per_second: 0,
        page_size: 0,
        is_little_endian: cfg!(target_endian = "little"),
    };
    let mut listeners = Vec::new();
    for family in ["", "6"] {
        let tcp = read(format!("/proc/net/tcp{family}"));
        for socket in TcpNetEntries::from_buf_read(tcp.as_bytes(), &machine)?.0 {
            if socket.state == TcpState::Listen {
                listeners.push(Listener {
                    is_tcp: true,
                    address: socket.local_address,
                });
            }
        }
        let udp = read(format!("/proc/net/udp{family}"));
        for socket in UdpNetEntries::from_buf_read(udp.as_bytes(), &machine)?.0 {
            listeners.push(Listener {
                is_tcp: false,
                address: socket.local_address,
            });
        }
    }
    Ok(listeners)
}

/// Only TCP on IPv4 is certain to be in the way: a UDP port may be shared, and an IPv6 socket may leave
/// IPv4 alone. Only a new network is certain to need the port: an adopted one may serve no DNS.
fn judge(mut listeners: Vec<Listener>, network_is_new: bool) -> Option<Finding> {
    listeners.retain(|it| it.address.port() == DNS && it.address.ip().is_unspecified());
    if listeners.is_empty() {
        return None;
    }
    let mut finding = Code::PortTaken.warning(
        "another program holds port 53 on every address, and the cluster's network needs it for DNS",
        "`sudo ss -tulpn sport = :53` names the program; have it listen on its own addresses only \
         (for dnsmasq and Pi-hole: bind-interfaces, with interface=NAME)",
    );
    let mut seen = Vec::new();
    for Listener { is_tcp, address } in listeners {
        let protocol = if is_tcp { "TCP" } else { "UDP" };
        seen.push(format!("it listens on {address} ({protocol})"));
        if network_is_new && is_tcp && address.is_ipv4() {
            finding.severity = Severity::Error;
        }
    }
    Some(finding.seen(seen))
}

#[cfg(test)]
mod tests {
    use milner_model::Severity::{Error, Warning};

    use super::*;

    #[test]
    fn only_what_is_certain_to_stop_the_network_is_an_error() {
        for (is_tcp, address, is_new, expected) in [
            (true, "0.0.0.0:53", true, Some(Error)),
            (true, "0.0.0.0:53", false, Some(Warning)),
            (true, "[::]:53", true, Some(Warning)),
            (false, "0.0.0.0:53", true, Some(Warning)),
            (true, "127.0.0.53:53", true, None),
            (false, "0.0.0.0:5353", true, None),
        ] {
            let address = address.parse().unwrap();
            let finding = judge(vec![Listener { is_tcp, address }], is_new);
            assert_eq!(finding.map(|it| it.severity), expected, "{address}");
        }
    }
}
