//! The booted tier. A real guest (`tests/guest`) has the domain's MAC and address and relays the
//! node's ports here, over a second subnet on the same bridge.

use std::fs;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Node;
use crate::domain::Nic;
use crate::sys;

const ORDERS_PORT: u16 = 50100;

pub fn is_in_use() -> bool {
    std::env::var("LAB_TIER").is_ok_and(|tier| tier == "boot")
}

/// Our address and the guest's, in 198.18.0.0/15. Both end as the MAC does.
fn addresses(nic: &Nic) -> Result<(Ipv4Addr, Ipv4Addr)> {
    let [.., high, low] = u64::from_str_radix(&nic.mac.replace(':', ""), 16)?.to_be_bytes();
    Ok((
        Ipv4Addr::new(198, 18, high, low),
        Ipv4Addr::new(198, 19, high, low),
    ))
}

async fn ask(nic: &Nic, order: &str) -> Result<String> {
    let connecting = TcpStream::connect((addresses(nic)?.1, ORDERS_PORT));
    let mut guest = tokio::time::timeout(Duration::from_secs(3), connecting).await??;
    guest.write_all(format!("{order}\n").as_bytes()).await?;
    let mut answer = String::new();
    guest.read_to_string(&mut answer).await?;
    Ok(answer.trim().to_owned())
}

/// Gives the node the address that its guest has leased, once the guest has booted from the right medium.
pub async fn attach(node: &Node, nic: &Nic) -> Result<()> {
    // Only the guest may speak for that address on the bridge.
    for (setting, value) in [("arp_ignore", "1"), ("arp_announce", "2")] {
        fs::write(format!("/proc/sys/net/ipv4/conf/all/{setting}"), value)?;
    }
    let own = addresses(nic)?.0;
    sys::run(
        "ip",
        &["address", "replace", &format!("{own}/15"), "dev", "eth0"],
    )?;

    let status = ask(nic, "status")
        .await
        .context("the guest does not answer")?;
    let (medium, ip) = status.split_once(' ').context("the guest gave no status")?;
    ensure!(
        (medium == "iso") == node.on_iso,
        "the guest has booted from {medium}, against expectation"
    );
    sys::run(
        "ip",
        &["address", "replace", &format!("{ip}/32"), "dev", "lo"],
    )?;
    sys::run("ip", &["route", "replace", "default", "dev", "eth0"])?;
    let ip = ip.parse()?;
    node.update(|state| state.ip = Some(ip));
    Ok(())
}

/// Has the guest write a system that boots to the disk that `path` names.
pub async fn install(node: &Node, path: &str) -> Result<()> {
    let nic = node
        .domain
        .nic
        .as_ref()
        .context("the domain has no network interface")?;
    let disks = node.domain.disk_paths();
    let found = disks
        .iter()
        .find(|(_, paths)| paths.iter().any(|known| known == path));
    let device = found
        .and_then(|(_, paths)| paths.first())
        .with_context(|| format!("there is no disk {path}"))?;
    let answer = ask(nic, &format!("install {device}")).await?;
    ensure!(answer == "ok", "the guest says: {answer}");
    Ok(())
}

/// Logs a line, and puts it on the guest's console too if there is a guest.
pub async fn say(node: &Node, line: &str) {
    node.say(line);
    if let Some(nic) = node.domain.nic.as_ref().filter(|_| is_in_use())
        && let Err(error) = ask(nic, &format!("say {line}")).await
    {
        node.note("console", &error);
    }
}
