//! The pure diff between a config and a live cluster.
//!
//! Other crates observe ([`Host`], [`Cluster`]) and act. Nothing here does I/O, and the plan and the
//! tools call the same functions, so a plan cannot disagree with a run.

pub mod adopt;
mod backups;
pub mod cluster;
pub mod domains;
pub mod files;
pub mod host;
pub mod hostnames;
pub mod losses;
pub mod machines;
mod memory;
pub mod network;
pub mod nodes;
mod notes;
pub mod op;
pub mod plan;
pub mod pools;
pub mod quorum;
pub mod rebuild;
pub mod record;
pub mod safekeeping;
pub mod settings;
mod situation;
mod steps;
pub mod teardown;
pub mod upgrades;
mod wipes;

pub use cluster::Cluster;
pub use host::Host;
pub use notes::minimum;
pub use op::{Op, Planned};
