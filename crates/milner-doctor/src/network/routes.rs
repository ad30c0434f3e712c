//! Routes that take the nodes' packets elsewhere. libvirt looks only at the main table, and a VPN's
//! table comes before that.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use milner_libvirt::routes::{self, MAIN_TABLE, Route, Rule};
use milner_model::host::ADOPT_HINT;
use milner_model::{Code, Finding, Result, Scope};
use milner_plan::network::overlap;

const TAILSCALE_TABLE: u32 = 52;

struct Routing {
    routes: Vec<Route>,
    rules: Vec<Rule>,
}

impl Routing {
    /// The route that takes packets for `ip` away from a bridge with `subnet`, once that is up.
    fn rival(&self, ip: Ipv4Addr, subnet: Ipv4Net) -> Option<&Route> {
        for rule in &self.rules {
            if !rule.to.contains(&ip) {
                continue;
            }
            let best = self.look_up(rule.table, ip);
            if rule.table == MAIN_TABLE {
                return best.filter(|route| route.to.prefix_len() > subnet.prefix_len());
            }
            if best.is_some() {
                return best;
            }
        }
        None
    }

    fn look_up(&self, table: u32, ip: Ipv4Addr) -> Option<&Route> {
        let matching = self
            .routes
            .iter()
            .filter(|route| route.table == table && route.to.contains(&ip));
        let best = matching.max_by_key(|route| route.to.prefix_len())?;
        (!best.throws).then_some(best)
    }
}

/// `bridges` are those of libvirt's networks, whose clashes are judged by their definitions. `runs`
/// is whether the cluster's own is up.
pub(super) fn check(scope: Scope, bridges: &[String], runs: bool) -> Result<Option<Finding>> {
    let routing = Routing {
        routes: routes::routes()?,
        rules: routes::rules()?,
    };
    Ok(judge(scope, &routing, bridges, runs))
}

fn judge(scope: Scope, routing: &Routing, bridges: &[String], runs: bool) -> Option<Finding> {
    let cidr = scope.spec.network.cidr;
    let is_libvirts =
        |route: &Route| matches!(&route.device, Some(device) if bridges.contains(device));
    for node in scope.selected_here() {
        let Some(route) = routing
            .rival(node.ip, cidr)
            .filter(|route| !is_libvirts(route))
        else {
            continue;
        };
        // Tailscale exempts a subnet only once an interface has it, so its setting does not show yet.
        let finding = if !runs && route.table == TAILSCALE_TABLE && is_default(route) {
            let message = format!(
                "Tailscale's exit node will take the packets for {cidr}, unless it allows LAN access"
            );
            Code::SubnetInUse.warning(message, format!("if it does not, {}", removal(&[route])))
        } else {
            let message = format!(
                "this host sends packets for {}, {}, elsewhere",
                node.name, node.ip
            );
            Code::SubnetInUse.error(message, fix(&[route]))
        };
        return Some(finding.seen([route]));
    }

    let mut overlapping = Vec::new();
    for route in &routing.routes {
        if overlap(route.to, cidr) && !is_libvirts(route) && !is_default(route) && !route.throws {
            overlapping.push(route);
        }
    }
    let first = overlapping.first()?.to;
    let message = format!("{cidr} overlaps {first}, which this host has a route to");
    Some(
        Code::SubnetInUse
            .warning(message, fix(&overlapping))
            .seen(overlapping),
    )
}

fn is_default(route: &Route) -> bool {
    route.to.prefix_len() == 0
}

fn fix(routes: &[&Route]) -> String {
    format!(
        "set another network.cidr, or {}; {ADOPT_HINT}",
        removal(routes)
    )
}

/// How to be rid of some routes.
fn removal(routes: &[&Route]) -> &'static str {
    for route in routes {
        let device = route.device.as_deref().unwrap_or_default();
        if route.table == TAILSCALE_TABLE || device.starts_with("tailscale") {
            return if is_default(route) {
                "run `sudo tailscale set --exit-node-allow-lan-access`"
            } else {
                "run `sudo tailscale set --accept-routes=false`"
            };
        }
    }
    "remove that route"
}

#[cfg(test)]
mod tests {
    use milner_model::Severity::{Error, Warning};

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
            Route {
                to,
                table,
                device: Some(words[1].into()),
                throws: words[1] == "throw",
            }
        };
        let usual = [
            "0.0.0.0/0 end0 254",
            "192.168.1.0/24 end0 254",
            "10.5.0.0/24 cp-bridge 254",
        ];
        let routing = Routing {
            routes: usual.iter().chain(routes).map(route).collect(),
            rules: tables
                .iter()
                .map(|table| Rule {
                    table: *table,
                    to: Ipv4Net::default(),
                })
                .collect(),
        };
        judge(doc("").scope(), &routing, &["cp-bridge".into()], runs)
    }

    #[test]
    fn a_route_is_an_error_only_where_it_wins() {
        let tailscale = [255, 52, 254, 253];
        assert_eq!(
            judged(&["100.100.100.100/32 tailscale0 52"], &tailscale),
            None
        );
        assert_eq!(
            judged(
                &["0.0.0.0/0 tailscale0 52", "10.5.0.0/24 throw 52"],
                &tailscale
            ),
            None
        );
        assert_eq!(judged(&["0.0.0.0/0 wg0 51820"], &[255, 254, 51820]), None);
        for (route, tables, severity, text) in [
            (
                "10.0.0.0/8 tailscale0 52",
                &tailscale[..],
                Error,
                "--accept-routes=false",
            ),
            (
                "0.0.0.0/0 tailscale0 52",
                &tailscale,
                Error,
                "--exit-node-allow-lan-access",
            ),
            (
                "10.5.0.128/25 tailscale0 52",
                &tailscale,
                Warning,
                "10.5.0.128/25 dev tailscale0 table 52",
            ),
            ("10.0.0.0/8 wg0 100", &[255, 254, 100], Warning, "table 100"),
            ("10.0.0.0/8 tun0 254", &[255, 254], Warning, "just adopt"),
            (
                "10.5.0.16/28 tun0 254",
                &[255, 254],
                Error,
                "milner-worker-1, 10.5.0.20",
            ),
            ("10.5.0.2/32 lo 255", &[255, 254], Error, "table local"),
        ] {
            assert_found(
                judged(&[route], tables),
                severity,
                Code::SubnetInUse,
                &[text],
            );
        }
    }

    #[test]
    fn an_exit_node_is_only_a_warning_until_the_bridge_is_up() {
        for (route, severity) in [
            ("0.0.0.0/0 tailscale0 52", Warning),
            ("10.0.0.0/8 tailscale0 52", Error),
        ] {
            assert_found(
                judged_while(false, &[route], &[255, 52, 254]),
                severity,
                Code::SubnetInUse,
                &["tailscale set"],
            );
        }
    }
}
