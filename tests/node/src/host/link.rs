//! A node's cable: a veth pair that carries the domain's MAC and goes wherever its tap goes.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use crate::domain::Nic;
use crate::node::relay;
use crate::sys;

const ETHERNET_MTU: u16 = 1500;

pub struct Link {
    /// The host's end. The node's end is `eth0`.
    name: String,
}

fn bridge_of(device: &str) -> Option<String> {
    let master = fs::read_link(Path::new("/sys/class/net").join(device).join("master")).ok()?;
    Some(master.file_name()?.to_string_lossy().into_owned())
}

impl Link {
    /// Gives the process `pid`, which is about to enter a network namespace of its own, its link.
    pub fn create(pid: u32, nic: &Nic) -> Result<Self> {
        let own = fs::read_link("/proc/self/ns/net")?;
        while fs::read_link(format!("/proc/{pid}/ns/net"))? == own {
            std::thread::sleep(Duration::from_millis(1));
        }
        let (name, pid) = (format!("node{pid}"), pid.to_string());
        let mtu = nic.mtu.unwrap_or(ETHERNET_MTU).to_string();
        let mut add = vec!["link", "add", &name, "up", "mtu", &mtu, "type", "veth"];
        add.extend(["peer", "name", "eth0", "mtu", &mtu, "netns", &pid]);
        // A real guest uses the MAC itself.
        if !relay::is_in_use() {
            add.extend(["address", &nic.mac]);
        }
        sys::run("ip", &add)?;
        Ok(Self { name })
    }

    /// Joins the tap's bridge, or leaves any bridge if the tap is on none or there is no `nic`.
    pub fn follow(&self, nic: Option<&Nic>) -> Result<()> {
        let wanted = nic
            .filter(|nic| nic.cable_in)
            .and_then(|nic| bridge_of(nic.tap.as_ref()?));
        if wanted == bridge_of(&self.name) {
            return Ok(());
        }
        match wanted {
            Some(bridge) => {
                // Spanning tree holds a new port back for four seconds. A real guest spends them in firmware.
                sys::run(
                    "ip",
                    &["link", "set", &bridge, "type", "bridge", "stp_state", "0"],
                )?;
                sys::run("ip", &["link", "set", &self.name, "master", &bridge])?
            }
            None => sys::run("ip", &["link", "set", &self.name, "nomaster"])?,
        };
        Ok(())
    }
}
