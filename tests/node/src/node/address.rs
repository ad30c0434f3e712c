//! The node's side of its link: its own address, and the VIP while it holds it.

mod firewall;

use std::fs;
use std::net::Ipv4Addr;

use anyhow::{Context, Result};

use super::{Node, State, dhcp, relay};
use crate::config::network::Addressing;
use crate::domain::Nic;
use crate::sys;

/// Makes the kernel send a gratuitous ARP for each address, as it does when a MAC is set.
fn announce(nic: &Nic) -> Result<()> {
    if relay::is_in_use() {
        return Ok(());
    }
    sys::run("ip", &["link", "set", "eth0", "address", &nic.mac]).map(drop)
}

async fn configure(node: &Node, nic: &Nic, addressing: Addressing) -> Result<()> {
    while !fs::read_to_string("/proc/net/dev")?.contains("eth0:") {
        sys::pause(5).await;
    }
    if node.state().ip.is_some() {
        node.update(|state| state.ip = None);
        sys::run("ip", &["address", "flush", "eth0"])?;
    }
    for (setting, value) in [
        ("all/rp_filter", "0"),
        ("eth0/rp_filter", "0"),
        ("eth0/arp_notify", "1"),
    ] {
        fs::write(format!("/proc/sys/net/ipv4/conf/{setting}"), value)?;
    }
    for link in ["lo", "eth0"] {
        sys::run("ip", &["link", "set", link, "up"])?;
    }
    match addressing {
        Addressing::None => Ok(()),
        Addressing::Static(cidr) => assign(node, nic, &cidr, None, None).await,
        Addressing::Dhcp if relay::is_in_use() => relay::attach(node, nic).await,
        Addressing::Dhcp => hold_lease(node, nic).await,
    }
}

/// A node asks for a name at each boot, but at a renewal only if its name came from DHCP. So a name
/// that is added to its reservation reaches a node with a made-up one at the next boot.
async fn hold_lease(node: &Node, nic: &Nic) -> Result<()> {
    let own_name = |state: &State| {
        node.full_hostname(state)
            .filter(|name| Some(name) != state.dhcp_hostname.as_ref())
    };
    loop {
        let told = own_name(&node.state());
        let lease = dhcp::lease(&nic.mac, told.clone()).await?;
        if let Some(mtu) = lease
            .mtu
            .filter(|&mtu| nic.mtu.is_none_or(|most| mtu <= most))
        {
            sys::run("ip", &["link", "set", "eth0", "mtu", &mtu.to_string()])?;
        }
        let (held, kept) = (node.state().ip, node.state().dhcp_hostname.clone());
        let hostname = if told.is_some() { kept } else { lease.hostname };
        if held == Some(lease.ip) {
            node.update(|state| state.dhcp_hostname = hostname);
        } else {
            if held.is_some() {
                sys::run("ip", &["address", "flush", "eth0"])?;
            }
            assign(
                node,
                nic,
                &format!("{}/{}", lease.ip, lease.prefix),
                lease.router,
                hostname,
            )
            .await?;
        }
        let _ =
            tokio::time::timeout(lease.lasts / 2, node.when(|state| own_name(state) != told)).await;
    }
}

async fn assign(
    node: &Node,
    nic: &Nic,
    cidr: &str,
    router: Option<Ipv4Addr>,
    hostname: Option<String>,
) -> Result<()> {
    let ip = cidr.split('/').next().context("empty address")?.parse()?;
    sys::run("ip", &["address", "replace", cidr, "dev", "eth0"])?;
    if let Some(router) = router {
        sys::run(
            "ip",
            &["route", "replace", "default", "via", &router.to_string()],
        )?;
    }
    sys::log(format_args!("address: {cidr}"));
    node.update(|state| (state.ip, state.dhcp_hostname) = (Some(ip), hostname));
    // The API listens first, so that packets queued for this address are not refused.
    sys::pause(10).await;
    announce(nic)
}

pub async fn run(node: &Node) {
    let Some(nic) = &node.domain.nic else { return };
    let spec = |state: &State| {
        Some(
            state
                .config
                .as_ref()
                .map_or(Addressing::Dhcp, |config| config.addressing(nic)),
        )
    };
    let address = node.keep("network", spec, async |addressing| {
        configure(node, nic, addressing).await
    });
    tokio::join!(address, firewall::run(node));
}

/// Holds `vip`, or none.
pub fn set_vip(node: &Node, vip: Option<Ipv4Addr>) -> Result<()> {
    let held = node.state().vip;
    if held == vip {
        return Ok(());
    }
    sys::log(format_args!("VIP: {vip:?}"));
    if let Some(held) = held {
        node.update(|state| state.vip = None);
        sys::run(
            "ip",
            &["address", "delete", &format!("{held}/32"), "dev", "eth0"],
        )?;
    }
    if let (Some(vip), Some(nic)) = (vip, &node.domain.nic) {
        sys::run(
            "ip",
            &["address", "replace", &format!("{vip}/32"), "dev", "eth0"],
        )?;
        node.update(|state| state.vip = Some(vip));
        announce(nic)?;
    }
    Ok(())
}
