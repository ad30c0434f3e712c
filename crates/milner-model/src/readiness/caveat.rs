//! What is wrong with a node although no wait would mend it.

use crate::Node;
use crate::cluster::Cluster;

/// Why a node is not well although no wait would mend it. None of these holds up the steps that may.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Caveat<'a> {
    /// With what the Node says.
    NoCni { trouble: &'a str },
    /// It waits for its own configuration, and keeps the boot from ending.
    Extension { service: &'a str, message: &'a str },
    /// With Talos's error, if it has one.
    Unmounted {
        volume: &'a str,
        error: Option<&'a str>,
    },
}

/// Whether a Node's reason for not being Ready is the want of a network plugin, and nothing else.
pub fn is_about_cni(trouble: &str) -> bool {
    // The kubelet lists several reasons in brackets.
    trouble.contains("NetworkPluginNotReady") && !trouble.starts_with('[')
}

/// What `up` leaves to the user.
pub fn caveats<'a>(cluster: &'a Cluster, node: &Node) -> Vec<Caveat<'a>> {
    let Some(facts) = cluster.facts(&node.name) else {
        return Vec::new();
    };
    // Only a control plane's config says what the cluster installs. A Ready Node shows that the user has brought one.
    let mut control_planes = cluster
        .nodes
        .keys()
        .filter_map(|name| cluster.facts(name))
        .filter(|it| it.etcd.is_some());
    let none_comes = control_planes
        .next()
        .is_some_and(|it| it.lacks_cni && !it.has_manifests)
        && cluster
            .kubernetes
            .iter()
            .flat_map(|it| it.nodes.values())
            .all(|it| it.trouble.is_some());
    let trouble = cluster
        .kube_node(&node.name)
        .and_then(|it| it.trouble.as_deref());
    let cni = trouble
        .filter(|trouble| none_comes && is_about_cni(trouble))
        .map(|trouble| Caveat::NoCni { trouble });
    let extensions = (facts.waiting.iter())
        .filter(|(service, message)| {
            service.starts_with("ext-") && message.contains("extension service config")
        })
        .map(|(service, message)| Caveat::Extension { service, message });
    let volumes = facts
        .unmounted
        .iter()
        .map(|(volume, error)| Caveat::Unmounted {
            volume,
            error: error.as_deref(),
        });
    cni.into_iter().chain(extensions).chain(volumes).collect()
}
