//! The few Kubernetes calls that running a cluster's nodes needs.

mod api;
mod deprecations;
mod drain;
mod emptiness;
mod manifests;
mod nodes;
mod services;
mod static_pods;
mod volumes;

pub use api::Api;
pub use deprecations::deprecated_apis;
pub use drain::{Budgets, RemainingPod};
pub use manifests::{Manifests, Rollout};
pub use nodes::NodeSummary;
pub use static_pods::PodVersion;
