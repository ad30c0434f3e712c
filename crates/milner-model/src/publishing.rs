//! What was seen of the published ports: the host's forwarders, and the Services behind them.

use std::collections::BTreeMap;
use std::net::SocketAddrV4;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Publishing {
    pub forwarders: Vec<Forwarder>,
    /// Those of every namespace. `None` unless they were asked for, and given.
    pub services: Option<Vec<Service>>,
    pub notes: Vec<String>,
}

/// The systemd units of one published port.
#[derive(Clone, Debug, PartialEq)]
pub struct Forwarder {
    pub name: String,
    /// `None` where a file is missing, or does not say.
    pub listen: Option<SocketAddrV4>,
    pub target: Option<SocketAddrV4>,
    pub is_listening: bool,
    /// Its files are as milner writes them, and it starts at boot.
    pub is_intact: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    pub namespace: String,
    pub name: String,
    /// The published port that milner made it for. `None` for anyone else's.
    pub made_for: Option<String>,
    pub selector: BTreeMap<String, String>,
    /// It leads to pods that are not ready too, such as a sealed Vault.
    pub includes_unready: bool,
    /// Those for TCP.
    pub ports: Vec<Port>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    pub name: Option<String>,
    pub number: u16,
    /// The pods' port, by number or by name.
    pub target: String,
    /// Where every node serves it.
    pub on_nodes: Option<u16>,
}

impl Service {
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}
