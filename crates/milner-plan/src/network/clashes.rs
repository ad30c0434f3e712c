//! What else on the host has the wanted network's name, subnet or bridge.

use ipnet::Ipv4Net;
use milner_model::host::{ADOPT_HINT, not_ours};
use milner_model::{Code, Error, HostStatus, Scope};

pub fn overlap(a: Ipv4Net, b: Ipv4Net) -> bool {
    a.contains(&b.network()) || b.contains(&a.network())
}

/// What the wanted network shares with networks that are not this cluster's.
pub fn clashes(scope: Scope, host: &HostStatus) -> Vec<Error> {
    let wanted = &scope.spec.network;
    let mut found = Vec::new();
    for other in &host.networks {
        if host.owns(&other.owner) {
            continue;
        }
        let name = &other.name;
        let owner = other.owner.as_deref();
        if *name == wanted.name {
            let what = format!("the network {name}");
            found.push(not_ours(what, owner, "set another network.name"));
        }
        let mut subnets = other
            .live_and_defined()
            .flat_map(|wiring| &wiring.addresses);
        if let Some(theirs) = subnets.find(|theirs| overlap(**theirs, wanted.cidr)) {
            let what = format!(
                "{} overlaps {} of the network {name}, which",
                wanted.cidr,
                theirs.trunc()
            );
            let code = Code::SubnetInUse;
            found.push(Error {
                code,
                ..not_ours(what, owner, "set another network.cidr")
            });
        }
        if other
            .live_and_defined()
            .any(|wiring| wiring.bridge == wanted.bridge)
        {
            let what = format!("the bridge {} of the network {name}", wanted.bridge);
            let code = Code::BridgeTaken;
            found.push(Error {
                code,
                ..not_ours(what, owner, "set another network.bridge")
            });
        }
    }
    found
}

/// The host's interfaces and routes that keep the wanted network from starting.
pub fn obstacles(scope: Scope, host: &HostStatus) -> Vec<Error> {
    let cidr = scope.spec.network.cidr;
    let mut found = Vec::new();
    for (name, routes) in &host.interfaces {
        let mut running = host.own_networks().flat_map(|network| &network.live);
        if running.any(|live| live.bridge == *name) {
            continue;
        }
        if *name == scope.spec.network.bridge {
            let what = format!("the interface {name}");
            let code = Code::BridgeTaken;
            found.push(Error {
                code,
                ..not_ours(what, None, "set another network.bridge")
            });
        }
        // A wide route, such as a VPN's, only loses a corner to the more specific one.
        let is_in_the_way = |route: &&Ipv4Net| route.prefix_len() >= 16 && overlap(**route, cidr);
        if let Some(route) = routes.iter().find(is_in_the_way) {
            let message =
                format!("{cidr} overlaps {route}, which this host reaches through {name}");
            let hint = format!("set another network.cidr; {ADOPT_HINT}");
            found.push(Error::failed(Code::SubnetInUse, message, hint));
        }
    }
    found
}
