//! What a cluster keeps from the day it was created.

use std::net::Ipv4Addr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Endpoint, KubernetesVersion, Minor};

/// A default never changes a running cluster, so these are read from its control planes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Settings {
    pub endpoint: Endpoint,
    pub kubernetes_version: KubernetesVersion,
    /// The Talos release whose config format the cluster uses.
    pub contract: Minor,
    pub vip: Option<Ipv4Addr>,
}
