//! Why a node is not ready: findings from its VM, its console, its Talos and its logs.
//!
//! Nothing here does I/O. `milner-vm` brings what libvirt and the console say, `milner-talos` what the API says, and
//! `milner-state doctor` both, so that all three give one diagnosis.

mod cloud_init;
pub mod console;
mod lines;
mod pull;
mod scrub;
mod stall;
pub mod talos;
pub mod vm;

pub use console::Console;
pub use scrub::scrub;
