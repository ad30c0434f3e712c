//! The XML of the cluster's network.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use milner_model::host::{Reservation, Wiring};
use milner_model::{Mac, Result, Scope};

use super::element::{Element, element, parsed};
use super::metadata;

pub fn reservation(entry: &Reservation) -> String {
    dhcp_host(entry).to_xml()
}

fn dhcp_host(entry: &Reservation) -> Element {
    let mut host = element("host");
    if let Some(mac) = entry.mac {
        host.set("mac", mac);
    }
    if let Some(name) = &entry.name {
        host.set("name", name);
    }
    host.with("ip", entry.ip)
}

/// There is no dynamic range, so a node gets its own address or none. The bridge's MAC is fixed, so
/// that guests' ARP caches stay right when the network is made again.
pub fn render(scope: Scope, uuid: Option<&str>, reservations: &[Reservation]) -> String {
    let network = &scope.spec.network;
    let mark = metadata::mark("network", &scope.spec.cluster.name);
    let bridge = element("bridge")
        .with("name", &network.bridge)
        .with("stp", "off")
        .with("delay", 0);
    let ip = element("ip")
        .with("address", network.gateway())
        .with("prefix", network.cidr.prefix_len())
        .add(element("dhcp").add(reservations.iter().map(dhcp_host)));
    metadata::object("network", &network.name, uuid, mark)
        .add(element("forward").with("mode", "nat"))
        .add(bridge)
        .add(element("mac").with("address", Mac::for_ip(network.gateway())))
        .add(ip)
        .to_indented_xml()
}

/// The owning cluster, if any, and the wiring.
pub(crate) fn parse(xml: &str, cluster: &str) -> Result<(Option<String>, Wiring)> {
    let root = Element::parse(xml)?;
    let owner = metadata::find(&root, "network", cluster)?.and_then(|mark| mark.get("cluster"));
    let mut wiring = Wiring {
        bridge: root.get_at("bridge", "name").unwrap_or_default().into(),
        nat: root.at("forward").is_some()
            && matches!(root.get_at("forward", "mode"), None | Some("nat")),
        ..Wiring::default()
    };
    for ip in root.all("ip") {
        wiring.addresses.extend(parse_address(ip));
        for host in ip.descendants("host") {
            wiring.reservations.extend(parse_reservation(host));
        }
    }
    Ok((owner.map(str::to_owned), wiring))
}

fn parse_reservation(host: &Element) -> Option<Reservation> {
    Some(Reservation {
        name: host.get("name").map(str::to_owned),
        mac: parsed(host.get("mac")),
        ip: parsed(host.get("ip"))?,
    })
}

fn parse_address(ip: &Element) -> Option<Ipv4Net> {
    let address: Ipv4Addr = parsed(ip.get("address"))?;
    if let Some(prefix) = parsed(ip.get("prefix")) {
        return Ipv4Net::new(address, prefix).ok();
    }
    if let Some(mask) = parsed(ip.get("netmask")) {
        return Ipv4Net::with_netmask(address, mask).ok();
    }
    // libvirt then goes by the address's class.
    let prefix = match address.octets()[0] {
        0..128 => 8,
        128..192 => 16,
        _ => 24,
    };
    Ipv4Net::new(address, prefix).ok()
}
