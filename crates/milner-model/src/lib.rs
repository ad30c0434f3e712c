//! The types that all of milner shares. Nothing here does I/O.
//!
//! A [`Spec`] is what is wanted, a [`Status`] what was seen, a [`Plan`] the way from one to the
//! other, and a [`Run`] what one command selects, may do and has done. A [`Document`] carries the
//! four from tool to tool. Libraries get a [`Scope`], which shows only the first two.

pub mod apps;
pub mod backup;
mod change;
pub mod cluster;
mod code;
pub mod configs;
pub mod document;
mod error;
pub mod fault;
mod finding;
pub mod guest;
pub mod host;
pub mod hostnames;
pub mod images;
pub mod labels;
pub mod names;
mod observed;
mod patch;
mod plan;
pub mod publishing;
pub mod readiness;
pub mod record;
pub mod roster;
mod run;
mod scope;
pub mod settings;
pub mod spec;
mod status;
pub mod validate;
mod value;
pub mod vms;

pub use change::{Action, Change, Impact, Resource, shown};
pub use cluster::Cluster;
pub use code::Code;
pub use configs::{ConfigDifference, Restarts};
pub use document::Document;
pub use error::{Error, Exit, Result};
pub use finding::{Finding, Severity};
pub use host::HostStatus;
pub use observed::{Observed, Unseen};
pub use patch::Patch;
pub use plan::{Plan, Request, Step, StepKind};
pub use readiness::{Layer, Obstacle, Readiness};
pub use run::{Done, Reached, Restore, Run};
pub use scope::Scope;
pub use spec::{Image, Node, Spec};
pub use status::{Devices, Machine, ResolvedImage, Retired, Status, Vm};
pub use value::{
    Accel, Arch, Boot, Effect, Endpoint, KubernetesVersion, Mac, Minor, Role, Settings, Size,
    Taint, TalosVersion, Timestamp, VmState,
};
