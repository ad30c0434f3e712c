//! Taking over a cluster that something else made: what is found, what is claimed, and the spec that says it.

mod claims;
mod describe;
mod finishing;
mod found;
mod strangers;

pub use claims::{changes, claim, file_claim, require};
pub use describe::describe;
pub use finishing::{as_claimed, finishing, without_additions};
pub use found::{address, domains, files, networks, pools, refusal};
pub use strangers::check_none_is_in_the_way;
