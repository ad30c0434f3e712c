//! The harness of the black-box scenarios.
//!
//! A scenario is a `#[test]` that calls [`lab`], which runs that same test again inside a lab of
//! its own, as the unprivileged user:
//!
//! ```no_run
//! milner_scenarios::lab(|lab| {
//!     lab.config("[workers]\ncount = 2");
//!     lab.just("up").ok();
//!     lab.assert_ready(&["milner-cp-1", "milner-worker-1", "milner-worker-2"]);
//! });
//! ```
//!
//! What needs neither libvirt nor nodes uses a [`Desk`] instead. Both need `cargo build --workspace` first.

mod cluster;
mod desk;
mod factory;
mod handmade;
mod host;
mod lab;
mod laptop;
mod nodes;
mod process;
mod shell;
mod sweep;
mod tap;
mod user_systemd;
mod vms;
mod volumes;
mod web;
mod workloads;

pub use desk::Desk;
pub use factory::Factory;
pub use handmade::HandmadeVm;
pub use host::Snapshot;
pub use lab::{
    Lab, big_hosts_lab, big_lab, booted_lab, containers_hosts_lab, containers_lab, controllers_lab,
    hosts_lab, lab, real_lab,
};
pub use laptop::Laptop;
pub use process::{Output, Running, eventually};
pub use serde_json::{Value, json};
pub use shell::{Shell, checkout};
pub use sweep::{Sweep, Then};
pub use tap::Tap;
pub use user_systemd::UserSystemd;
pub use vms::CLOUD_IMAGE;
pub use volumes::Drive;
pub use web::WebServer;
