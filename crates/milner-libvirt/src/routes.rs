//! This machine's IPv4 routes in every table, and the rules that choose among the tables.

use std::error::Error as StdError;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::os::unix::net::UnixDatagram;

use ipnet::Ipv4Net;
use milner_model::{Code, Error, Result};
use netlink_bindings::rt_rule::FibRuleAttrs::{Dst, Priority, Protocol, SuppressPrefixlen, Table};
use netlink_bindings::{rt_route, rt_rule};
use netlink_socket2::NetlinkSocket;
use rustix::net::netdevice::index_to_name;

pub const MAIN_TABLE: u32 = libc::RT_TABLE_MAIN as u32;
const LOCAL_TABLE: u32 = libc::RT_TABLE_LOCAL as u32;
const IPV4: u8 = libc::AF_INET as u8;

type Netlink<T> = Result<T, Box<dyn StdError>>;

pub struct Route {
    pub to: Ipv4Net,
    pub table: u32,
    pub device: Option<String>,
    /// It sends the look-up on to the next table.
    pub throws: bool,
}

/// All of this machine's packets for some addresses are looked up in a table.
pub struct Rule {
    pub to: Ipv4Net,
    pub table: u32,
}

/// As `ip route` shows it.
impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.to)?;
        if let Some(device) = &self.device {
            write!(f, " dev {device}")?;
        }
        match self.table {
            MAIN_TABLE => Ok(()),
            LOCAL_TABLE => write!(f, " table local"),
            table => write!(f, " table {table}"),
        }
    }
}

pub fn routes() -> Result<Vec<Route>> {
    dump_routes().map_err(unreadable)
}

/// In the order that they are tried. Those for only some packets, such as marked ones, are left out.
pub fn rules() -> Result<Vec<Rule>> {
    dump_rules().map_err(unreadable)
}

fn unreadable(cause: impl fmt::Display) -> Error {
    let message = format!("cannot read the routes: {cause}");
    Error::failed(Code::Io, message, "see `ip route show table all`")
}

fn dump_routes() -> Netlink<Vec<Route>> {
    let request = rt_route::Request::new().op_getroute_dump(&rt_route::Rtmsg {
        rtm_family: IPV4,
        ..Default::default()
    });
    // Any socket can be asked for an interface's name.
    let socket = UnixDatagram::unbound()?;
    let mut netlink = NetlinkSocket::new();
    let mut replies = netlink.request(&request)?;
    let mut routes = Vec::new();
    while let Some((header, route)) = replies.recv().transpose()? {
        if header.rtm_type == libc::RTN_BROADCAST {
            continue;
        }
        let index = route.get_oif().ok();
        routes.push(Route {
            to: subnet(route.get_dst().ok(), header.rtm_dst_len)?,
            table: route.get_table().unwrap_or(header.rtm_table.into()),
            device: index.and_then(|index| index_to_name(&socket, index).ok()),
            throws: header.rtm_type == libc::RTN_THROW,
        });
    }
    Ok(routes)
}

fn dump_rules() -> Netlink<Vec<Rule>> {
    let request = rt_rule::Request::new().op_getrule_dump(&rt_rule::FibRuleHdr {
        family: IPV4,
        ..Default::default()
    });
    let mut netlink = NetlinkSocket::new();
    let mut replies = netlink.request(&request)?;
    let mut rules = Vec::new();
    while let Some((header, rule)) = replies.recv().transpose()? {
        let goes_by_destination = rule.clone().all(|attribute| {
            matches!(
                attribute,
                Ok(Dst(_) | Priority(_) | Protocol(_) | SuppressPrefixlen(_) | Table(_))
            )
        });
        let is_for_all = goes_by_destination && header.flags == 0 && header.tos == 0;
        let table = rule.get_table().unwrap_or(header.table.into());
        let suppresses = rule.get_suppress_prefixlen().unwrap_or(u32::MAX) != u32::MAX;
        // wg-quick suppresses only the main table's default route, which leaves the bridge's.
        if is_for_all && (table == MAIN_TABLE || !suppresses) {
            let to = subnet(rule.get_dst().ok(), header.dst_len)?;
            rules.push(Rule { to, table });
        }
    }
    Ok(rules)
}

/// A default route has no address.
fn subnet(address: Option<IpAddr>, length: u8) -> Netlink<Ipv4Net> {
    let address = match address {
        Some(IpAddr::V4(address)) => address,
        _ => Ipv4Addr::UNSPECIFIED,
    };
    Ok(Ipv4Net::new(address, length)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_has_a_route_to_loopback_and_a_rule_for_the_main_table() {
        let shown: Vec<_> = routes().unwrap().iter().map(Route::to_string).collect();
        assert!(
            shown.contains(&"127.0.0.0/8 dev lo table local".into()),
            "{shown:?}"
        );
        assert!(rules().unwrap().iter().any(|rule| rule.table == MAIN_TABLE));
    }
}
