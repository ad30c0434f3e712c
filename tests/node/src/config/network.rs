//! What a config means for the node's one link: its address, its VIP and its hostname.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::Value;

use super::{Config, sections};
use crate::domain::Nic;

sections! {
    struct Legacy {
        hostname: String,
        interfaces: Vec<Interface>,
    }
    struct Interface {
        interface: String,
        device_selector: Option<Selector>,
        dhcp: bool,
        addresses: Vec<String>,
        vip: Vip,
    }
    struct Selector {
        bus_path: Option<String>,
        hardware_addr: Option<String>,
        permanent_addr: Option<String>,
        driver: Option<String>,
        physical: Option<bool>,
    }
    struct Vip {
        ip: String,
    }
    struct Hostname {
        hostname: String,
        auto: String,
    }
    struct Document {
        name: String,
        link: String,
        addresses: Vec<Address>,
    }
    struct Address {
        address: String,
    }
}

/// Any one of these turns default DHCP off on every link.
const LINK_KINDS: &[&str] = &[
    "LinkConfig",
    "DHCPv4Config",
    "DHCPv6Config",
    "BondConfig",
    "BridgeConfig",
    "VLANConfig",
    "DummyLinkConfig",
    "WireguardConfig",
    "VRFConfig",
];

#[derive(Clone, PartialEq)]
pub enum Addressing {
    Dhcp,
    /// With its prefix length.
    Static(String),
    None,
}

/// Matches a pattern in which `*` stands for anything.
fn glob(pattern: &str, text: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else {
        return pattern == text;
    };
    text.strip_prefix(head).is_some_and(|tail| {
        (0..=tail.len()).any(|at| tail.get(at..).is_some_and(|end| glob(rest, end)))
    })
}

impl Selector {
    fn matches(&self, nic: &Nic) -> bool {
        let [bus, slot, function] = nic.pci;
        let fits = |pattern: &Option<String>, text: &str| {
            pattern.as_ref().is_none_or(|pattern| glob(pattern, text))
        };
        self.physical != Some(false)
            && fits(&self.hardware_addr, &nic.mac)
            && fits(&self.permanent_addr, &nic.mac)
            && fits(&self.driver, "virtio_net")
            && fits(
                &self.bus_path,
                &format!("0000:{bus:02x}:{slot:02x}.{function:x}"),
            )
    }
}

impl Config {
    /// On metal, links have predictable names: there is no `eth0`. An alias is taken to select the link.
    fn names_link(&self, name: &str, nic: &Nic) -> bool {
        name == format!("enp{}s{}", nic.pci[0], nic.pci[1])
            || (nic.pci[0] == 0 && name == format!("ens{}", nic.pci[1]))
            || name == format!("enx{}", nic.mac.replace(':', ""))
            || self
                .all::<Document>("LinkAliasConfig")
                .iter()
                .any(|alias| alias.name == name)
    }

    fn interfaces(&self, nic: &Nic) -> Vec<&Interface> {
        let selected = |interface: &&Interface| match &interface.device_selector {
            Some(selector) => selector.matches(nic),
            None => self.names_link(&interface.interface, nic),
        };
        self.machine
            .network
            .interfaces
            .iter()
            .filter(selected)
            .collect()
    }

    pub fn addressing(&self, nic: &Nic) -> Addressing {
        let interfaces = self.interfaces(nic);
        let ours = |kind| {
            self.all::<Document>(kind)
                .into_iter()
                .filter(|link| self.names_link(&link.name, nic))
        };
        let by_default = interfaces.is_empty() && !LINK_KINDS.iter().any(|kind| self.has(kind));
        if by_default
            || interfaces.iter().any(|interface| interface.dhcp)
            || ours("DHCPv4Config").next().is_some()
        {
            return Addressing::Dhcp;
        }
        (interfaces
            .iter()
            .flat_map(|interface| interface.addresses.clone()))
        .chain(
            ours("LinkConfig")
                .flat_map(|link| link.addresses)
                .map(|address| address.address),
        )
        .next()
        .map_or(Addressing::None, Addressing::Static)
    }

    /// The address that a service with this filter takes. Without one it does not start.
    pub fn address_for(&self, filter: &str, own: Ipv4Addr) -> Option<Ipv4Addr> {
        let subnets = |path| {
            let items = self
                .field(path)
                .and_then(Value::as_array)
                .into_iter()
                .flatten();
            Vec::from_iter(items.filter_map(Value::as_str))
        };
        let holds =
            |subnet: &str, ip: &Ipv4Addr| subnet.parse::<Ipv4Net>().is_ok_and(|it| it.contains(ip));
        let mut addresses = vec![own];
        if self
            .all::<Document>("ExtensionServiceConfig")
            .iter()
            .any(|it| it.name == "tailscale")
            && !self.text.contains("TS_USERSPACE=true")
        {
            addresses.push(Ipv4Addr::new(100, 64, 0, own.octets()[3]));
        }
        addresses.sort();
        for path in [
            "cluster.network.podSubnets",
            "cluster.network.serviceSubnets",
        ] {
            addresses.retain(|ip| !subnets(path).iter().any(|subnet| holds(subnet, ip)));
        }
        if subnets(filter).is_empty() {
            return addresses.first().copied();
        }
        let mut chosen = Vec::new();
        for subnet in subnets(filter) {
            match subnet.strip_prefix('!') {
                Some(excluded) => chosen.retain(|ip| !holds(excluded, ip)),
                None => chosen.extend(addresses.iter().copied().filter(|ip| holds(subnet, ip))),
            }
        }
        chosen.first().copied()
    }

    pub fn vip(&self, nic: &Nic) -> Option<Ipv4Addr> {
        let documents = self.all::<Document>("Layer2VIPConfig").into_iter();
        (self
            .interfaces(nic)
            .iter()
            .map(|interface| interface.vip.ip.clone()))
        .chain(
            documents
                .filter(|vip| self.names_link(&vip.link, nic))
                .map(|vip| vip.name),
        )
        .find_map(|ip| ip.parse().ok())
    }

    pub fn hostname(&self) -> Option<String> {
        let documents = self
            .all::<Hostname>("HostnameConfig")
            .into_iter()
            .map(|document| document.hostname);
        documents
            .chain([self.machine.network.hostname.clone()])
            .find(|name| !name.is_empty())
    }

    pub fn wants_stable_hostname(&self) -> bool {
        self.machine.features.stable_hostname
            || self
                .all::<Hostname>("HostnameConfig")
                .iter()
                .any(|document| document.auto == "stable")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listed_interface_loses_default_dhcp() {
        let nic = Nic {
            mtu: None,
            mac: "52:54:0a:05:00:02".into(),
            tap: None,
            pci: [1, 0, 0],
            cable_in: true,
        };
        for (interface, dhcp, vip) in [
            ("deviceSelector: {physical: true}, dhcp: true", true, true),
            ("deviceSelector: {hardwareAddr: '52:54:*'}", false, true),
            (
                "deviceSelector: {hardwareAddr: '52:54:00:00:00:01'}",
                true,
                false,
            ),
            ("interface: eth0, dhcp: true", true, false),
        ] {
            let text = format!(
                "machine: {{network: {{interfaces: [{{{interface}, vip: {{ip: 10.5.0.10}}}}]}}}}"
            );
            let config = Config::parse(&text).unwrap();
            assert_eq!(
                config.addressing(&nic) == Addressing::Dhcp,
                dhcp,
                "{interface}"
            );
            assert_eq!(config.vip(&nic).is_some(), vip, "{interface}");
        }
    }
}
