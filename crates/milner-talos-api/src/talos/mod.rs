//! The Talos API. Each node is dialled directly, and the only way to a client is [`probe()`].

mod client;
mod components;
mod connection;
mod etcd;
mod files;
pub mod logs;
mod probe;
pub mod snapshot;
mod tls;
mod types;
pub mod upgrade;

pub use client::{Apply, Client, MaintenanceClient};
pub use etcd::{EtcdMember, EtcdStatus};
pub use probe::{PORT, Probe, probe, probe_address};
pub use types::{Service, ServiceState, Status};
