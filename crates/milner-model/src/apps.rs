//! How the objects and releases in Kubernetes compare with the config. No secret is in it.

use crate::Change;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Apps {
    pub changes: Vec<Change>,
    pub notes: Vec<String>,
    /// Every workload is ready.
    pub are_ready: bool,
}
