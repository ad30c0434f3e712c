//! The address that `api = true` stands for.

use std::net::{IpAddr, Ipv4Addr};
use std::os::unix::net::UnixDatagram;

use milner_model::spec::TALOS;
use milner_model::{Code, Error, Result};
use netlink_bindings::rt_route;
use netlink_socket2::NetlinkSocket;
use rustix::net::netdevice::index_to_name;

use crate::forwarders::Forwarders;

/// The host's Tailscale address, or else loopback.
///
/// While Tailscale is down, the APIs stay on the tailnet address that they have.
pub fn api_address(cluster: &str) -> Result<Ipv4Addr> {
    let found = tailscale_address().map_err(|cause| {
        Error::failed(
            Code::Io,
            format!("cannot read this host's addresses: {cause}"),
            "give publish.api an address in place of `true`",
        )
    })?;
    if let Some(address) = found {
        return Ok(address);
    }
    match Forwarders::of(cluster)?.listen(TALOS) {
        Some(listen) if is_on_a_tailnet(*listen.ip()) => Ok(*listen.ip()),
        _ => Ok(Ipv4Addr::LOCALHOST),
    }
}

/// 100.64.0.0/10.
fn is_on_a_tailnet(address: Ipv4Addr) -> bool {
    matches!(address.octets(), [100, 64..128, ..])
}

/// It goes by the interface's name, because internet providers hand out the same range.
fn tailscale_address() -> Result<Option<Ipv4Addr>, Box<dyn std::error::Error>> {
    let request = rt_route::Request::new().op_getroute_dump(&rt_route::Rtmsg {
        rtm_family: libc::AF_INET as u8,
        ..Default::default()
    });
    // Any socket can be asked for an interface's name.
    let socket = UnixDatagram::unbound()?;
    let mut netlink = NetlinkSocket::new();
    let mut replies = netlink.request(&request)?;
    while let Some((header, route)) = replies.recv().transpose()? {
        if header.rtm_type == libc::RTN_LOCAL
            && let (Ok(IpAddr::V4(address)), Ok(index)) = (route.get_dst(), route.get_oif())
            && index_to_name(&socket, index).is_ok_and(|name| name.starts_with("tailscale"))
        {
            return Ok(Some(address));
        }
    }
    Ok(None)
}
