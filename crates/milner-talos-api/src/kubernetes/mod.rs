//! The few Kubernetes calls that running a cluster's nodes needs.

mod api;
mod deprecations;
mod drain;
mod emptiness;
mod manifests;
pub mod marks;
mod nodes;
mod pods;
mod services;
mod static_pods;
mod volumes;
mod workloads;

pub use api::{Api, SERVER_NAME};
pub use deprecations::deprecated_apis;
pub use drain::{Budgets, RemainingPod};
pub use manifests::Manifests;
pub use nodes::NodeSummary;
pub use pods::{Prospect, Trouble};
pub use static_pods::PodVersion;
pub use workloads::Workload;
