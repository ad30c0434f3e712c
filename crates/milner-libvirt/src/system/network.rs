//! A host's interfaces and routes, and what answers from there.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::Ipv4Net;
use milner_model::host::Card;
use milner_model::{Code, Error, HostStatus, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{System, quoted};

/// The headers of IPv4 and ICMP.
const PING_HEADERS: u32 = 28;
const MOST_LISTINGS: usize = 10;

/// As `ip -json` prints it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Interface {
    ifname: String,
    mtu: u32,
    master: Option<String>,
    linkinfo: LinkInfo,
    addr_info: Vec<Address>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LinkInfo {
    info_kind: String,
}

#[derive(Deserialize)]
struct Address {
    local: Option<IpAddr>,
}

#[derive(Deserialize)]
struct Route {
    dst: String,
    dev: Option<String>,
}

impl From<Interface> for Card {
    fn from(interface: Interface) -> Self {
        let Interface {
            ifname: name,
            linkinfo,
            ..
        } = interface;
        let addresses = interface
            .addr_info
            .into_iter()
            .filter_map(|it| match it.local? {
                IpAddr::V4(address) => Some(address),
                IpAddr::V6(_) => None,
            });
        Self {
            is_encrypted: linkinfo.info_kind == "wireguard" || name.starts_with("tailscale"),
            name,
            addresses: addresses.collect(),
            mtu: interface.mtu,
            master: interface.master,
        }
    }
}

impl Route {
    fn subnet(&self) -> Option<Ipv4Net> {
        match self.dst.as_str() {
            "default" => Some(Ipv4Net::default()),
            dst => dst
                .parse()
                .ok()
                .or(dst.parse::<Ipv4Addr>().ok().map(Ipv4Net::from)),
        }
    }
}

impl System {
    /// Fills in the cards and the routes.
    pub(crate) fn observe_network(&self, host: &mut HostStatus) -> Result<()> {
        // `ip` complains of an interface that comes or goes while it lists them, as a VM's tap does.
        let mut listing = self.list_network();
        for _ in 1..MOST_LISTINGS {
            listing = listing.or_else(|_| self.list_network());
        }
        let (cards, routes) = listing?;

        host.cards = cards.into_iter().map(Card::from).collect();
        let names = host
            .cards
            .iter()
            .map(|card| (card.name.clone(), Vec::new()));
        host.interfaces = BTreeMap::from_iter(names);
        for route in routes {
            // One that drops its packets is in the way too, and has no device.
            let device = route.dev.clone().unwrap_or("*".into());
            host.interfaces
                .entry(device)
                .or_default()
                .extend(route.subnet());
        }
        Ok(())
    }

    fn list_network(&self) -> Result<(Vec<Interface>, Vec<Route>)> {
        let [cards, routes] = self
            .shell
            .ask_all(["ip -json -details address", "ip -json -4 route"])?;
        let cards = list(&self.required(cards, "the interfaces")?)?;
        // The main table does not exist until it has a route.
        Ok((cards, list(&routes.ok().unwrap_or_default())?))
    }

    pub(crate) fn is_on_a_bridge(&self, tap: &str) -> Result<bool> {
        let master = quoted([format!("/sys/class/net/{tap}/master")]);
        Ok(self.shell.ask(&format!("[[ -e {master} ]]"))?.status == 0)
    }

    /// For each address and size, whether such a packet gets there in one piece and is answered.
    pub(crate) fn ping_all<const N: usize>(
        &self,
        pings: [(Ipv4Addr, u32); N],
    ) -> Result<[bool; N]> {
        let mut command =
            String::from("command -v ping >/dev/null || { echo ping is missing; false; } && {\n");
        for (index, (ip, size)) in pings.iter().enumerate() {
            let payload = size.saturating_sub(PING_HEADERS);
            command += &format!(
                "ping -c 1 -w 3 -i 0.3 -M do -s {payload} {ip} &>/dev/null && echo {index} &\n"
            );
        }
        let answered = self.required(self.shell.ask(&(command + "wait; }"))?, "the pings")?;
        Ok(std::array::from_fn(|index| {
            answered.lines().any(|line| line == index.to_string())
        }))
    }
}

fn list<T: DeserializeOwned>(json: &str) -> Result<Vec<T>> {
    if json.is_empty() {
        return Ok(Vec::new());
    }
    serde_json::from_str(json).map_err(|cause| {
        let message = format!("cannot read what `ip -json` prints ({cause}): {json:.80}");
        Error::failed(Code::Io, message, "install iproute2")
    })
}
