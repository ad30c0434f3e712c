//! The XML of the cluster's network.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use milner_core::{Document, Mac, Result};
use milner_plan::host::{Reservation, Wiring};
use roxmltree::Node;

use super::{at, attribute, children, escape, metadata, ownership, read, uuid_line};

pub fn reservation(entry: &Reservation) -> String {
    let mac = entry.mac.map(|mac| format!(" mac='{mac}'")).unwrap_or_default();
    let name = entry.name.as_ref().map(|name| format!(" name='{}'", escape(name))).unwrap_or_default();
    format!("<host{mac}{name} ip='{}'/>", entry.ip)
}

/// There is no dynamic range, so a node gets its own address or none. The bridge's MAC is fixed, so
/// that guests' ARP caches stay right when the network is made again.
pub fn render(doc: &Document, uuid: Option<&str>, reservations: &[Reservation]) -> String {
    let network = &doc.network;
    let hosts: String = reservations.iter().map(|entry| format!("\n      {}", reservation(entry))).collect();
    format!(
        "<network>
  <name>{name}</name>{uuid}
  <metadata>
    <milner:network {ownership}/>
  </metadata>
  <forward mode='nat'/>
  <bridge name='{bridge}' stp='off' delay='0'/>
  <mac address='{mac}'/>
  <ip address='{gateway}' prefix='{prefix}'>
    <dhcp>{hosts}
    </dhcp>
  </ip>
</network>
",
        name = escape(&network.name),
        uuid = uuid_line(uuid),
        ownership = ownership(&doc.cluster.name),
        bridge = escape(&network.bridge),
        mac = Mac::for_ip(network.gateway()),
        gateway = network.gateway(),
        prefix = network.cidr.prefix_len(),
    )
}

/// The owning cluster, if any, and the wiring.
pub(crate) fn parse(xml: &str, cluster: &str) -> Result<(Option<String>, Wiring)> {
    let xml = read(xml)?;
    let root = xml.root_element();
    let owner = metadata(root, "network", cluster)?.and_then(|ours| ours.attribute("cluster")).map(str::to_owned);
    let hosts = children(root, "ip").filter_map(|ip| at(ip, "dhcp")).flat_map(|dhcp| children(dhcp, "host"));
    let entry = |host: Node| {
        Some(Reservation {
            name: host.attribute("name").map(str::to_owned),
            mac: host.attribute("mac").and_then(|mac| mac.parse().ok()),
            ip: host.attribute("ip")?.parse().ok()?,
        })
    };
    let wiring = Wiring {
        bridge: attribute(root, "bridge", "name").unwrap_or_default().to_owned(),
        nat: at(root, "forward").is_some_and(|forward| forward.attribute("mode").is_none_or(|mode| mode == "nat")),
        addresses: children(root, "ip").filter_map(address).collect(),
        reservations: hosts.filter_map(entry).collect(),
    };
    Ok((owner, wiring))
}

fn address(ip: Node) -> Option<Ipv4Net> {
    let address: Ipv4Addr = ip.attribute("address")?.parse().ok()?;
    match (ip.attribute("prefix"), ip.attribute("netmask")) {
        (Some(prefix), _) => Ipv4Net::new(address, prefix.parse().ok()?).ok(),
        (None, Some(mask)) => Ipv4Net::with_netmask(address, mask.parse().ok()?).ok(),
        // libvirt then goes by the address's class.
        (None, None) => Ipv4Net::new(address, [8, 8, 16, 24][usize::from(address.octets()[0] >> 6)]).ok(),
    }
}
