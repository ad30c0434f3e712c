//! The link that joins the hosts' bridges into one subnet, and the interfaces that it can run over.

use std::fmt;
use std::net::Ipv4Addr;

use super::HostStatus;
use crate::names;

/// One host's end. libvirt's hook makes it from the network's metadata.
#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    pub address: Ipv4Addr,
    /// The interface that has this address. No other carries the link.
    pub over: String,
    pub peers: Vec<Ipv4Addr>,
    /// The largest packet of a guest's that crosses it in one piece.
    pub mtu: u32,
}

impl Link {
    pub const PORT: u16 = 4789;
    /// What VXLAN adds to each packet.
    pub const OVERHEAD: u32 = 50;

    pub fn device(cluster: &str) -> String {
        format!("ml-{}", names::digest(cluster))
    }

    /// The VNI, which tells one cluster's packets from another's. Flannel and Calico use 1 and 4096 on the same port.
    pub fn id(cluster: &str) -> u32 {
        let digest = u32::from_str_radix(&names::digest(cluster), 16).unwrap_or_default();
        (digest >> 8).max(4097)
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            address, over, mtu, ..
        } = self;
        let peers = Vec::from_iter(self.peers.iter().map(Ipv4Addr::to_string)).join(" and ");
        write!(f, "{address} on {over} to {peers}, MTU {mtu}")
    }
}

/// A network interface of a host.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Card {
    pub name: String,
    pub addresses: Vec<Ipv4Addr>,
    pub mtu: u32,
    /// Tailscale or WireGuard.
    pub is_encrypted: bool,
    /// The bridge that it is on.
    pub master: Option<String>,
}

/// The addresses of milner's SSH connection, as the host sees them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SshEnds {
    pub client: Ipv4Addr,
    pub server: Ipv4Addr,
}

impl HostStatus {
    pub fn card_with(&self, address: Ipv4Addr) -> Option<&Card> {
        let mut cards = self.cards.iter().filter(|_| !address.is_loopback());
        cards.find(|card| card.addresses.contains(&address))
    }

    /// The bridge that an interface is on.
    pub fn master_of(&self, interface: &str) -> Option<&String> {
        self.cards
            .iter()
            .find(|card| card.name == interface)?
            .master
            .as_ref()
    }

    /// The link as the cluster's network has it here.
    pub fn link(&self) -> Option<&Link> {
        self.own_networks()
            .find_map(|network| network.wiring()?.link.as_ref())
    }
}
