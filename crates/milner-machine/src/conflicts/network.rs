//! A patch may configure the VM's one interface in any way that leaves the node its address and its VIP.

use std::net::Ipv4Addr;

use milner_core::{Node, Role};

use super::{Conflict, Verdict, table};
use crate::MachineConfig;
use crate::generate::{Generator, our_selector};
use crate::yaml::Yaml;

const INTERFACES: &str = "machine.network.interfaces";
const ADDRESSES: &str = "machine.network.interfaces.addresses LinkConfig.addresses";
const DHCP: &str = "machine.network.interfaces.dhcp LinkConfig.name";
const VIP: &str = "machine.network.interfaces.vip Layer2VIPConfig.name";

/// Any one of these turns Talos's default DHCP off on every link.
const LINK_KINDS: &[&str] =
    &["BondConfig", "BridgeConfig", "DHCPv6Config", "DummyLinkConfig", "LinkConfig", "VLANConfig", "WireguardConfig"];

/// Whether an entry of `interfaces` is about the VM's interface. Its name and bus depend on the PCI layout.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    No,
    Perhaps,
    Yes,
}

pub(super) fn settle(config: &mut MachineConfig, ours: &Generator) -> Verdict {
    let node = ours.node;
    check_static_addresses(config, ours)?;
    let turns_dhcp_off = |entry: &&Yaml| entry.flag("dhcp") == Some(false) && addresses(entry).any(|ip| ip == node.ip);
    let rival = config.interfaces().iter().filter(turns_dhcp_off).map(|entry| fit(entry, node)).max();
    if let Some(Yaml::List(entries)) = config.main_mut().and_then(|main| main.at_mut(INTERFACES)) {
        give_way(entries, rival.unwrap_or(Fit::No))?;
    }
    if has_its_address(config, node) {
        return Ok(());
    }
    let why = format!("it leaves the interface without DHCP, by which milner gives the node {}", node.ip);
    let hint = format!("leave DHCP on, or add the address {}/{}", node.ip, ours.doc.network.cidr.prefix_len());
    Err(Conflict::new(DHCP, why, hint))
}

/// An address in the cluster's subnet, without DHCP, is meant as the node's own.
fn check_static_addresses(config: &MachineConfig, ours: &Generator) -> Verdict {
    let node = ours.node;
    let entries = config.interfaces().iter().filter(|it| fit(it, node) != Fit::No && it.flag("dhcp") != Some(true));
    let links = config.all("LinkConfig").filter(|_| config.document("DHCPv4Config").is_none());
    let fixed: Vec<_> = entries.chain(links).flat_map(addresses).collect();
    match fixed.iter().find(|ip| ours.doc.network.cidr.contains(*ip)) {
        Some(other) if !fixed.contains(&node.ip) => Err(Conflict::new(
            ADDRESSES,
            format!("it gives the node the address {other}, but milner gives it {}", node.ip),
            format!("put `ip = \"{other}\"` under {}", table(ours)),
        )),
        _ => Ok(()),
    }
}

/// Takes DHCP out of milner's entry, where another entry turns it off.
fn give_way(entries: &mut Vec<Yaml>, rival: Fit) -> Verdict {
    let is_ours = |entry: &Yaml| entry.get("deviceSelector").is_some_and(|selector| selector.same(&our_selector()));
    let found = entries.iter_mut().enumerate().find(|(_, entry)| is_ours(entry) && entry.flag("dhcp") == Some(true));
    let Some((index, entry)) = found else { return Ok(()) };
    match rival {
        Fit::No => {}
        Fit::Yes => drop(entry.remove("dhcp")),
        // If the patch has the name wrong, Talos's default DHCP then keeps the node reachable.
        Fit::Perhaps if entry.entries().len() == 2 => drop(entries.remove(index)),
        Fit::Perhaps => {
            return Err(Conflict::new(
                DHCP,
                "it turns DHCP off on an interface that may be the one on which milner sets DHCP and the VIP",
                "name the interface as milner does: `deviceSelector: {driver: virtio_net}`",
            ));
        }
    }
    Ok(())
}

fn has_its_address(config: &MachineConfig, node: &Node) -> bool {
    let entries = config.interfaces();
    let is_ours = |entry: &&Yaml| fit(entry, node) != Fit::No || entry.get("bond").or(entry.get("bridge")).is_some();
    let by_default = entries.iter().all(|entry| fit(entry, node) != Fit::Yes)
        && LINK_KINDS.iter().all(|kind| config.document(kind).is_none());
    by_default
        || config.document("DHCPv4Config").is_some()
        || entries.iter().filter(is_ours).any(|entry| entry.flag("dhcp") == Some(true))
        || entries.iter().chain(&config.documents).flat_map(addresses).any(|ip| ip == node.ip)
}

pub(super) fn check_vip(config: &MachineConfig, ours: &Generator) -> Verdict {
    let Some(wanted) = ours.settings.vip.filter(|_| ours.node.role == Role::ControlPlane) else { return Ok(()) };
    if let Some(other) = config.vips().find(|vip| *vip != wanted && ours.doc.network.cidr.contains(vip)) {
        let why = format!("it sets the VIP to {other}, but milner sets it to {wanted}");
        return Err(Conflict::new(VIP, why, format!("put `vip = \"{other}\"` under [network]")));
    }
    if config.vips().any(|vip| vip == wanted) {
        return Ok(());
    }
    let why = format!("it removes the VIP {wanted}, which milner sets");
    Err(Conflict::new(VIP, why, "keep the VIP in the patch, or put `vip = false` under [network]"))
}

/// Of an entry of `interfaces`, or of a link's document.
fn addresses(link: &Yaml) -> impl Iterator<Item = Ipv4Addr> {
    let listed = link.get("addresses").map_or(&[][..], Yaml::items);
    let texts = listed.iter().map(|item| item.text().or(item.text_at("address"))).chain([link.text_at("cidr")]);
    texts.filter_map(|text| text?.split('/').next()?.parse().ok())
}

fn fit(entry: &Yaml, node: &Node) -> Fit {
    let Some(selector) = entry.get("deviceSelector") else {
        let could_be = entry.text_at("interface").is_some_and(|name| name == "eth0" || name.starts_with("en"));
        return if could_be { Fit::Perhaps } else { Fit::No };
    };
    let glob = |pattern: &Yaml, text: &str| match pattern.text().unwrap_or_default().split_once('*') {
        Some((_, end)) if end.contains('*') => Fit::Perhaps,
        Some((start, end)) if text.starts_with(start) && text.ends_with(end) => Fit::Yes,
        None if pattern.text() == Some(text) => Fit::Yes,
        _ => Fit::No,
    };
    let fits = selector.entries().iter().map(|(key, value)| match key.as_str() {
        "driver" => glob(value, "virtio_net"),
        "hardwareAddr" | "permanentAddr" => glob(value, &node.mac.to_string()),
        "physical" if selector.flag(key) == Some(true) => Fit::Yes,
        "physical" => Fit::No,
        _ => Fit::Perhaps,
    });
    fits.min().unwrap_or(Fit::Perhaps)
}
