//! Checks the host.
//!
//! Each check gathers its facts (I/O), judges them (pure), and words a fix for this distribution.
//! What the plan refuses is asked of the plan, so the two cannot disagree. `checks` lists them all.

mod access;
mod budget;
mod certificates;
mod checks;
mod connection;
mod context;
mod data_root;
mod firmware;
mod names;
mod network;
mod preflight;
mod processor;
mod secrets;
mod shutdown;
mod system;
#[cfg(test)]
mod testing;

pub use access::explain;
pub use checks::{describe, examine};
pub use connection::{is_session, reach, stand_in_for_refusals};
pub use context::Purpose;
pub use preflight::{Preflight, preflight};
pub use system::System;
