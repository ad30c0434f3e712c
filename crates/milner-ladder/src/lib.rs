//! How far a node has come on its way to being ready, and what holds it there.
//!
//! Nothing here does I/O. `milner-vm` brings what libvirt and the console say, `milner-talos` what the API says, and
//! `milner-state doctor` both, so that all three give one diagnosis.

pub mod code;
pub mod console;
mod pull;
mod rung;
mod scrub;
mod stall;
pub mod talos;
pub mod vm;

pub use code::CODES;
pub use console::Console;
pub use rung::{Board, Rung};
pub use scrub::scrub;
pub use vm::Vm;
