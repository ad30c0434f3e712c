//! A patch may configure the VM's one interface in any way that leaves the node its address and its VIP.

use std::net::Ipv4Addr;

use milner_model::{Node, Role};

use super::{Fit, Verdict, refuse, table};
use crate::MachineConfig;
use crate::generate::{Generator, our_selector};
use crate::yaml::Yaml;

const INTERFACES: &str = "machine.network.interfaces";

/// Any one of these turns Talos's default DHCP off on every link.
const LINK_KINDS: &[&str] = &[
    "BondConfig",
    "BridgeConfig",
    "DHCPv6Config",
    "DummyLinkConfig",
    "LinkConfig",
    "VLANConfig",
    "WireguardConfig",
];

pub(super) fn settle(config: &mut MachineConfig, ours: &Generator) -> Verdict {
    let node = ours.node;
    check_static_addresses(config, ours)?;
    for entry in config.interfaces() {
        if entry.flag("ignore") == Some(true) && fit(entry, node) == Fit::Yes {
            let why = "it has Talos ignore the interface on which milner reaches the node";
            return refuse(INTERFACES, why, "remove `ignore` from the patch");
        }
    }
    let mut rival = Fit::No;
    for entry in config.interfaces() {
        if entry.flag("dhcp") == Some(false) && addresses(entry).contains(&node.ip) {
            rival = rival.max(fit(entry, node));
        }
    }
    if let Some(Yaml::List(entries)) = config.main_mut().and_then(|main| main.at_mut(INTERFACES)) {
        give_way(entries, rival)?;
    }
    if has_its_address(config, node) {
        return Ok(());
    }
    let why = format!(
        "it leaves the interface without DHCP, by which milner gives the node {}",
        node.ip
    );
    let hint = format!(
        "leave DHCP on, or add the address {}/{}",
        node.ip,
        ours.spec.network.cidr.prefix_len()
    );
    refuse(INTERFACES, why, hint)
}

/// An address in the cluster's subnet, without DHCP, is meant as the node's own.
fn check_static_addresses(config: &MachineConfig, ours: &Generator) -> Verdict {
    let node = ours.node;
    let mut fixed = Vec::new();
    for entry in config.interfaces() {
        if fit(entry, node) != Fit::No && !has_dhcp(entry) {
            fixed.extend(addresses(entry));
        }
    }
    if !config.has("DHCPv4Config") {
        fixed.extend(config.all("LinkConfig").flat_map(addresses));
    }
    if let Some(other) = fixed.iter().find(|ip| ours.spec.network.cidr.contains(*ip))
        && !fixed.contains(&node.ip)
    {
        let why = format!(
            "it gives the node the address {other}, but milner gives it {}",
            node.ip
        );
        let hint = format!("put `ip = \"{other}\"` under {}", table(ours));
        return refuse(INTERFACES, why, hint);
    }
    Ok(())
}

/// Takes DHCP out of milner's entry, where another entry turns it off.
fn give_way(entries: &mut Vec<Yaml>, rival: Fit) -> Verdict {
    let Some(index) = entries.iter().position(is_our_dhcp) else {
        return Ok(());
    };
    let entry = &mut entries[index];
    match rival {
        Fit::No => {}
        Fit::Yes => drop(entry.remove("dhcp")),
        // If the patch has the name wrong, Talos's default DHCP then keeps the node reachable.
        Fit::Perhaps if entry.entries().len() == 2 => drop(entries.remove(index)),
        Fit::Perhaps => {
            return refuse(
                INTERFACES,
                "it turns DHCP off on an interface that may be the one on which milner sets DHCP and the VIP",
                "name the interface as milner does: `deviceSelector: {driver: virtio_net}`",
            );
        }
    }
    Ok(())
}

fn is_our_dhcp(entry: &Yaml) -> bool {
    let selector = entry.get("deviceSelector").unwrap_or(&Yaml::Null);
    selector.same(&our_selector()) && has_dhcp(entry)
}

fn has_dhcp(entry: &Yaml) -> bool {
    entry.flag("dhcp") == Some(true) && entry.flag("dhcpOptions.ipv4") != Some(false)
}

fn has_its_address(config: &MachineConfig, node: &Node) -> bool {
    let mut has_default_dhcp = !LINK_KINDS.iter().any(|kind| config.has(kind));
    for entry in config.interfaces() {
        let fit = fit(entry, node);
        let may_be_ours = fit != Fit::No || entry.get("bond").or(entry.get("bridge")).is_some();
        if may_be_ours && has_dhcp(entry) {
            return true;
        }
        has_default_dhcp &= fit != Fit::Yes;
    }
    let links = config.interfaces().iter().chain(&config.documents);
    has_default_dhcp
        || config.has("DHCPv4Config")
        || links.flat_map(addresses).any(|ip| ip == node.ip)
}

pub(super) fn check_vip(config: &MachineConfig, ours: &Generator) -> Verdict {
    let (Some(wanted), Role::ControlPlane) = (ours.settings.vip, ours.node.role) else {
        return Ok(());
    };
    if let Some(other) = config
        .vips()
        .find(|vip| *vip != wanted && ours.spec.network.cidr.contains(vip))
    {
        let why = format!("it sets the VIP to {other}, but milner sets it to {wanted}");
        return refuse(
            INTERFACES,
            why,
            format!("put `vip = \"{other}\"` under [network]"),
        );
    }
    if config.vips().any(|vip| vip == wanted) {
        return Ok(());
    }
    let why = format!("it removes the VIP {wanted}, which milner sets");
    refuse(
        INTERFACES,
        why,
        "keep the VIP in the patch, or put `vip = false` under [network]; if `just adopt` wrote the patch, run that again first",
    )
}

/// Of an entry of `interfaces`, or of a link's document.
pub(super) fn addresses(link: &Yaml) -> Vec<Ipv4Addr> {
    let mut texts = Vec::new();
    for item in link.items_at("addresses") {
        texts.extend(item.text().or(item.text_at("address")));
    }
    texts.extend(link.text_at("cidr"));
    texts
        .iter()
        .filter_map(|text| text.split('/').next()?.parse().ok())
        .collect()
}

/// Whether an entry of `interfaces` is about the VM's interface.
fn fit(entry: &Yaml, node: &Node) -> Fit {
    let Some(selector) = entry.get("deviceSelector") else {
        let name = entry.text_at("interface").unwrap_or_default();
        let could_be = name == "eth0" || name.starts_with("en");
        return if could_be { Fit::Perhaps } else { Fit::No };
    };
    let mut fits = Vec::new();
    for (key, value) in selector.entries() {
        let pattern = value.text().unwrap_or_default();
        fits.push(match key.as_str() {
            "driver" => glob(pattern, "virtio_net"),
            "hardwareAddr" | "permanentAddr" => glob(pattern, &node.mac.to_string()),
            "physical" if selector.flag(key) == Some(true) => Fit::Yes,
            "physical" => Fit::No,
            _ => Fit::Perhaps,
        });
    }
    fits.into_iter().min().unwrap_or(Fit::Perhaps)
}

fn glob(pattern: &str, text: &str) -> Fit {
    match pattern.split_once('*') {
        Some((_, end)) if end.contains('*') => Fit::Perhaps,
        Some((start, end)) if text.starts_with(start) && text.ends_with(end) => Fit::Yes,
        None if pattern == text => Fit::Yes,
        _ => Fit::No,
    }
}
