//! Whether the control planes hold etcd data. Where none is seen and none is unknown, there is none.

use milner_model::Scope;
use milner_model::cluster::Cluster;

/// Whether a control plane is known to hold data.
pub fn exists(scope: Scope, cluster: &Cluster) -> bool {
    scope
        .control_planes()
        .any(|name| scope.has_data(cluster, name) == Some(true))
}

/// The control planes of which there is no telling.
pub fn unknown_on<'a>(scope: Scope<'a>, cluster: &Cluster) -> Vec<&'a str> {
    scope
        .control_planes()
        .filter(|name| scope.has_data(cluster, name).is_none())
        .collect()
}
