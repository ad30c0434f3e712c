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

/// A cluster that another tool made is on one libvirt.
pub fn check_one_host(spec: &milner_model::Spec) -> milner_model::Result<()> {
    if !spec.has_several_hosts() {
        return Ok(());
    }
    Err(refusal(
        "an adoption takes one host, and this cluster has several",
        "adopt without [hosts], and add those afterwards",
    ))
}
