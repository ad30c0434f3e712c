//! The files in the pools: images, system disks and persistent volumes.

pub(crate) mod adopted;
pub mod cloud_images;
mod disks;
mod guards;
pub mod images;
mod tidy;

pub use disks::{SEED_SIZE, Wanted, of_node};
pub(crate) use disks::{diff, wanted_by};
pub(crate) use guards::check_no_stranger_uses;
pub use guards::check_space;
use milner_model::{HostStatus, Result, Scope};
pub(crate) use tidy::discard;
pub use tidy::tidy;

use crate::op::Planned;

/// What is needed whichever nodes are selected: unfinished files go, and the images come.
pub(crate) fn shared(scope: Scope, host: &HostStatus) -> Result<Vec<Planned>> {
    let mut planned = Vec::new();
    for file in host.leftovers() {
        if host.user_of(&file).is_none() {
            planned.push(discard(file, Some("left over from an interrupted run")));
        }
    }
    planned.extend(images::diff(scope, host)?);
    Ok(planned)
}
