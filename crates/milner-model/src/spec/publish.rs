//! The host's ports that lead into the cluster.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::num::NonZeroU16;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::names;
use crate::value::as_text;

/// The names of the two ports that `publish.api` stands for.
pub const KUBERNETES: &str = "kubernetes";
pub const TALOS: &str = "talos";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Published {
    pub name: String,
    pub listen: SocketAddrV4,
    pub to: Destination,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Destination {
    KubernetesApi,
    TalosApi,
    Service(ServicePort),
    /// By its full name.
    Node {
        name: String,
        port: u16,
    },
}

impl Published {
    pub const KUBERNETES_PORT: u16 = 6443;
    pub const TALOS_PORT: u16 = 50000;

    /// The APIs, each on its usual port of one address.
    pub fn apis(address: Ipv4Addr) -> [Self; 2] {
        [
            Self {
                name: KUBERNETES.into(),
                listen: SocketAddrV4::new(address, Self::KUBERNETES_PORT),
                to: Destination::KubernetesApi,
            },
            Self {
                name: TALOS.into(),
                listen: SocketAddrV4::new(address, Self::TALOS_PORT),
                to: Destination::TalosApi,
            },
        ]
    }

    pub fn is_api(&self) -> bool {
        matches!(self.to, Destination::KubernetesApi | Destination::TalosApi)
    }

    /// The key under `[publish]` that asks for it.
    pub fn key(&self) -> &str {
        if self.is_api() { "api" } else { &self.name }
    }

    /// Whether one host cannot listen both here and there.
    pub fn clashes_with(&self, other: SocketAddrV4) -> bool {
        let (mine, theirs) = (self.listen.ip(), other.ip());
        self.listen.port() == other.port()
            && (mine == theirs || mine.is_unspecified() || theirs.is_unspecified())
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::KubernetesApi => f.write_str("the Kubernetes API"),
            Self::TalosApi => f.write_str("the Talos API"),
            Self::Service(port) => write!(f, "the Service {port}"),
            Self::Node { name, port } => write!(f, "{name}:{port}"),
        }
    }
}

/// `namespace/name:port`.
#[derive(Clone, Debug, PartialEq)]
pub struct ServicePort {
    pub namespace: String,
    pub name: String,
    /// Its number or its name.
    pub port: String,
}

as_text!(ServicePort, "a Service's port such as \"vault/vault:8200\"");

impl FromStr for ServicePort {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some((namespace, rest)) = text.split_once('/')
            && let Some((name, port)) = rest.split_once(':')
            && [namespace, name, port].into_iter().all(names::is_label)
        {
            return Ok(Self {
                namespace: namespace.into(),
                name: name.into(),
                port: port.into(),
            });
        }
        Err("write NAMESPACE/NAME:PORT, such as \"vault/vault:8200\"")
    }
}

impl fmt::Display for ServicePort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}:{}", self.namespace, self.name, self.port)
    }
}

/// `node:port`, as the config has it.
#[derive(Clone, Debug, PartialEq)]
pub struct NodePort {
    pub node: String,
    pub port: NonZeroU16,
}

as_text!(NodePort, "a node's port such as \"worker-1:30080\"");

impl FromStr for NodePort {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some((node, port)) = text.split_once(':')
            && let Ok(port) = port.parse()
        {
            let node = node.into();
            return Ok(Self { node, port });
        }
        Err("write NODE:PORT, such as \"worker-1:30080\"")
    }
}

impl fmt::Display for NodePort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.node, self.port)
    }
}
