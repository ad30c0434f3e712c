//! The routes of every table. libvirt looks only at the main one, and a VPN's table comes before that.

use std::error::Error;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::os::unix::net::UnixDatagram;

use ipnet::Ipv4Net;
use milner_core::{Document, Finding};
use milner_plan::host::ADOPT_HINT;
use milner_plan::network::overlap;
use netlink_bindings::rt_route;
use netlink_bindings::rt_rule::{self, FibRuleAttrs};
use netlink_socket2::NetlinkSocket;

use crate::Code;

const MAIN: u32 = libc::RT_TABLE_MAIN as u32;
const TAILSCALE: u32 = 52;

pub(super) struct Routing {
    routes: Vec<Route>,
    /// The tables that all of this host's packets are looked up in, in order, with the addresses that each is for.
    rules: Vec<(u32, Ipv4Net)>,
}

struct Route {
    to: Ipv4Net,
    table: u32,
    device: Option<String>,
    /// It sends the look-up on to the next table.
    throws: bool,
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let device = self.device.as_ref().map(|device| format!(" dev {device}")).unwrap_or_default();
        match u8::try_from(self.table) {
            Ok(libc::RT_TABLE_MAIN) => write!(f, "{}{device}", self.to),
            Ok(libc::RT_TABLE_LOCAL) => write!(f, "{}{device} table local", self.to),
            _ => write!(f, "{}{device} table {}", self.to, self.table),
        }
    }
}

fn subnet(address: Option<IpAddr>, length: u8) -> Result<Ipv4Net, Box<dyn Error>> {
    let address = if let Some(IpAddr::V4(address)) = address { address } else { Ipv4Addr::UNSPECIFIED };
    Ok(Ipv4Net::new(address, length)?)
}

pub(super) fn gather() -> Result<Routing, Box<dyn Error>> {
    let family = u8::try_from(libc::AF_INET)?;
    // Any socket can be asked for an interface's name.
    let (mut netlink, names) = (NetlinkSocket::new(), UnixDatagram::unbound()?);
    let mut routing = Routing { routes: Vec::new(), rules: Vec::new() };

    let request =
        rt_route::Request::new().op_getroute_dump(&rt_route::Rtmsg { rtm_family: family, ..Default::default() });
    let mut replies = netlink.request(&request)?;
    while let Some((header, route)) = replies.recv().transpose()? {
        if header.rtm_type != libc::RTN_BROADCAST {
            routing.routes.push(Route {
                to: subnet(route.get_dst().ok(), header.rtm_dst_len)?,
                table: route.get_table().unwrap_or(header.rtm_table.into()),
                device: route
                    .get_oif()
                    .ok()
                    .and_then(|index| rustix::net::netdevice::index_to_name(&names, index).ok()),
                throws: header.rtm_type == libc::RTN_THROW,
            });
        }
    }

    let request = rt_rule::Request::new().op_getrule_dump(&rt_rule::FibRuleHdr { family, ..Default::default() });
    let mut replies = netlink.request(&request)?;
    while let Some((header, rule)) = replies.recv().transpose()? {
        use FibRuleAttrs::{Dst, Priority, Protocol, SuppressPrefixlen, Table};
        let is_for_all = header.flags == 0
            && header.tos == 0
            && rule
                .clone()
                .all(|it| matches!(it, Ok(Dst(_) | Priority(_) | Protocol(_) | SuppressPrefixlen(_) | Table(_))));
        let table = rule.get_table().unwrap_or(header.table.into());
        let suppresses = rule.get_suppress_prefixlen().is_ok_and(|length| length != u32::MAX);
        // wg-quick suppresses only the main table's default route, which leaves the bridge's.
        if is_for_all && (table == MAIN || !suppresses) {
            routing.rules.push((table, subnet(rule.get_dst().ok(), header.dst_len)?));
        }
    }
    Ok(routing)
}

impl Routing {
    /// The route that takes packets for `ip` away from a bridge with `subnet`, once that is up.
    fn rival(&self, ip: Ipv4Addr, subnet: Ipv4Net) -> Option<&Route> {
        for (table, _) in self.rules.iter().filter(|(_, to)| to.contains(&ip)) {
            let matching = self.routes.iter().filter(|route| route.table == *table && route.to.contains(&ip));
            let best = matching.max_by_key(|route| route.to.prefix_len()).filter(|route| !route.throws);
            if *table == MAIN {
                return best.filter(|route| route.to.prefix_len() > subnet.prefix_len());
            } else if best.is_some() {
                return best;
            }
        }
        None
    }
}

/// `bridges` are those of libvirt's networks, whose clashes are judged by their definitions. `runs` is whether
/// the cluster's own is up.
pub(super) fn judge(doc: &Document, routing: &Routing, bridges: &[String], runs: bool) -> Option<Finding> {
    let cidr = doc.network.cidr;
    let is_foreign = |route: &&Route| route.device.as_ref().is_none_or(|device| !bridges.contains(device));
    let overlaps = |route: &&Route| route.to.prefix_len() > 0 && !route.throws && overlap(route.to, cidr);
    let rival = doc.selected().find_map(|node| Some((node, routing.rival(node.ip, cidr).filter(is_foreign)?)));
    let routes: Vec<&Route> = match rival {
        Some((_, route)) => vec![route],
        None => routing.routes.iter().filter(is_foreign).filter(overlaps).collect(),
    };
    let is_tailscale = |route: &&Route| {
        route.table == TAILSCALE || route.device.as_ref().is_some_and(|device| device.starts_with("tailscale"))
    };
    let first = routes.first()?;
    let other_way = match routes.iter().any(is_tailscale) {
        true if first.to.prefix_len() == 0 => "run `sudo tailscale set --exit-node-allow-lan-access`".to_owned(),
        true => "run `sudo tailscale set --accept-routes=false`".to_owned(),
        false => "remove that route".to_owned(),
    };
    let fix = format!("set another network.cidr, or {other_way}; {ADOPT_HINT}");
    let finding = match rival {
        // Tailscale exempts a subnet only once an interface has it, so its setting does not show yet.
        Some((_, route)) if !runs && route.table == TAILSCALE && route.to.prefix_len() == 0 => Code::SubnetInUse
            .warning(
                format!("Tailscale's exit node will take the packets for {cidr}, unless it allows LAN access"),
                format!("if it does not, {other_way}"),
            ),
        Some((node, _)) => {
            Code::SubnetInUse.error(format!("this host sends packets for {}, {}, elsewhere", node.name, node.ip), fix)
        }
        None => Code::SubnetInUse.warning(format!("{cidr} overlaps {}, which this host has a route to", first.to), fix),
    };
    Some(finding.seen(routes))
}

#[cfg(test)]
mod tests {
    use milner_core::Severity::{Error, Warning};

    use super::*;
    use crate::testing::{assert_found, doc};

    /// Each route is `SUBNET DEVICE TABLE`, where the device `throw` throws.
    fn judged(routes: &[&str], tables: &[u32]) -> Option<Finding> {
        judged_while(true, routes, tables)
    }

    fn judged_while(runs: bool, routes: &[&str], tables: &[u32]) -> Option<Finding> {
        let route = |line: &&str| {
            let words: Vec<&str> = line.split(' ').collect();
            let (to, table) = (words[0].parse().unwrap(), words[2].parse().unwrap());
            Route { to, table, device: Some(words[1].into()), throws: words[1] == "throw" }
        };
        let usual = ["0.0.0.0/0 end0 254", "192.168.1.0/24 end0 254", "10.5.0.0/24 cp-bridge 254"];
        let routing = Routing {
            routes: usual.iter().chain(routes).map(route).collect(),
            rules: tables.iter().map(|table| (*table, Ipv4Net::default())).collect(),
        };
        judge(&doc(""), &routing, &["cp-bridge".into()], runs)
    }

    #[test]
    fn a_route_is_an_error_only_where_it_wins() {
        let tailscale = [255, 52, 254, 253];
        assert_eq!(judged(&["100.100.100.100/32 tailscale0 52"], &tailscale), None);
        assert_eq!(judged(&["0.0.0.0/0 tailscale0 52", "10.5.0.0/24 throw 52"], &tailscale), None);
        assert_eq!(judged(&["0.0.0.0/0 wg0 51820"], &[255, 254, 51820]), None);
        for (route, tables, severity, text) in [
            ("10.0.0.0/8 tailscale0 52", &tailscale[..], Error, "--accept-routes=false"),
            ("0.0.0.0/0 tailscale0 52", &tailscale, Error, "--exit-node-allow-lan-access"),
            ("10.5.0.128/25 tailscale0 52", &tailscale, Warning, "10.5.0.128/25 dev tailscale0 table 52"),
            ("10.0.0.0/8 wg0 100", &[255, 254, 100], Warning, "table 100"),
            ("10.0.0.0/8 tun0 254", &[255, 254], Warning, "just adopt"),
            ("10.5.0.16/28 tun0 254", &[255, 254], Error, "milner-worker-1, 10.5.0.20"),
            ("10.5.0.2/32 lo 255", &[255, 254], Error, "table local"),
        ] {
            assert_found(judged(&[route], tables), severity, "subnet-in-use", &[text]);
        }
    }

    #[test]
    fn an_exit_node_is_only_a_warning_until_the_bridge_is_up() {
        for (route, severity) in [("0.0.0.0/0 tailscale0 52", Warning), ("10.0.0.0/8 tailscale0 52", Error)] {
            assert_found(judged_while(false, &[route], &[255, 52, 254]), severity, "subnet-in-use", &["tailscale set"]);
        }
    }
}
