//! Converges what the config puts into Kubernetes: the manifests, the charts and the storage class.
//!
//! [`Wanted`] reads the files. [`Diff`] compares them with a cluster and changes nothing; a plan lists
//! its changes, and a [`Deploy`] makes them. The cluster's inventory says what milner has applied.

mod deploy;
mod diff;
mod drift;
mod helm;
mod inventory;
mod manifest;
mod object;
mod owners;
mod release;
mod server;
mod storage;
mod wanted;

pub use deploy::{Deploy, Run, Wait};
pub use diff::{Diff, look};
pub use inventory::has_inventory;
pub use wanted::Wanted;
