//! Taking over a cluster that something else made: what is found, what is claimed, and the spec that says it.

mod claims;
mod describe;
mod found;

pub use claims::{changes, claim, file_claim, require};
pub use describe::describe;
pub use found::{address, domains, files, networks, pools, refusal};
