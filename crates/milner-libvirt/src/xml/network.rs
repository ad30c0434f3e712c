//! The XML of the cluster's network.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use milner_model::host::{DnsEntry, Link, Reservation, Wiring};
use milner_model::{Mac, Result, Scope};

use super::element::{Element, element, leaf, parsed};
use super::metadata;

pub fn reservation(entry: &Reservation) -> String {
    dhcp_host(entry).to_xml()
}

pub fn dns_entry(entry: &DnsEntry) -> String {
    dns_host(entry).to_xml()
}

fn dns_host(entry: &DnsEntry) -> Element {
    element("host")
        .with("ip", entry.ip)
        .add(entry.names.iter().map(|name| leaf("hostname", name)))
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
pub fn render(scope: Scope, uuid: Option<&str>, wiring: &Wiring) -> String {
    let (network, cluster) = (&scope.spec.network, &scope.spec.cluster.name);
    let gateway = scope.host.gateway(network.cidr);
    let link = wiring.link.as_ref();
    let mut mark =
        metadata::mark("network", cluster).add(link.map(|link| for_the_hook(cluster, link)));
    let mut dns = Vec::new();
    if let Some(domain) = &wiring.domain {
        mark.set("domain", domain);
        dns.push(
            element("domain")
                .with("name", domain)
                .with("localOnly", "yes"),
        );
        dns.push(element("dns").add(wiring.names.iter().map(dns_host)));
    }
    let bridge = element("bridge")
        .with("name", &network.bridge)
        .with("stp", "off")
        .with("delay", 0);
    let ip = element("ip")
        .with("address", gateway)
        .with("prefix", network.cidr.prefix_len())
        .add(element("dhcp").add(wiring.reservations.iter().map(dhcp_host)));
    metadata::object("network", &network.name, uuid, mark)
        .add(element("forward").with("mode", "nat"))
        .add(bridge)
        .add(element("mac").with("address", Mac::for_ip(gateway)))
        .add(dns)
        .add(ip)
        .add(link.map(dnsmasq_options))
        .to_indented_xml()
}

fn for_the_hook(cluster: &str, link: &Link) -> Element {
    let peers = Vec::from_iter(link.peers.iter().map(Ipv4Addr::to_string));
    element("milner:link")
        .with("device", Link::device(cluster))
        .with("id", Link::id(cluster))
        .with("address", link.address)
        .with("over", &link.over)
        .with("peers", peers.join(" "))
        .with("mtu", link.mtu)
}

/// It must not answer the other hosts' guests, and tells its own of the MTU.
fn dnsmasq_options(link: &Link) -> Element {
    let options = [
        "dhcp-ignore=tag:!known".into(),
        format!("dhcp-option=26,{}", link.mtu),
    ];
    element("dnsmasq:options")
        .with(
            "xmlns:dnsmasq",
            "http://libvirt.org/schemas/network/dnsmasq/1.0",
        )
        .add(options.map(|it: String| element("dnsmasq:option").with("value", it)))
}

fn parse_link(mark: &Element) -> Option<Link> {
    let link = mark.children.iter().find(|it| it.name.ends_with("link"))?;
    Some(Link {
        address: parsed(link.get("address"))?,
        over: link.get("over")?.into(),
        peers: link.get("peers")?.split(' ').flat_map(str::parse).collect(),
        mtu: parsed(link.get("mtu"))?,
    })
}

/// The owning cluster, if any, and the wiring.
pub(crate) fn parse(xml: &str, cluster: &str) -> Result<(Option<String>, Wiring)> {
    let root = Element::parse(xml)?;
    let mark = metadata::find(&root, "network", cluster)?;
    let owner = mark.and_then(|mark| mark.get("cluster"));
    let mut wiring = Wiring {
        bridge: root.get_at("bridge", "name").unwrap_or_default().into(),
        nat: root.at("forward").is_some()
            && matches!(root.get_at("forward", "mode"), None | Some("nat")),
        link: mark.and_then(parse_link),
        domain: mark.and_then(|mark| mark.get("domain")).map(str::to_owned),
        ..Wiring::default()
    };
    if let Some(dns) = root.at("dns").filter(|_| wiring.domain.is_some()) {
        wiring
            .names
            .extend(dns.all("host").filter_map(parse_dns_entry));
        wiring.names.sort();
    }
    for ip in root.all("ip") {
        wiring.addresses.extend(parse_address(ip));
        for host in ip.descendants("host") {
            wiring.reservations.extend(parse_reservation(host));
        }
    }
    Ok((owner.map(str::to_owned), wiring))
}

fn parse_dns_entry(host: &Element) -> Option<DnsEntry> {
    Some(DnsEntry {
        ip: parsed(host.get("ip"))?,
        names: host.all("hostname").map(|name| name.text.clone()).collect(),
    })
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
