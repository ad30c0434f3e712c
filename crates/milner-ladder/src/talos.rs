//! What the Talos and Kubernetes APIs say of a node, from its Talos port up.

use milner_core::{Finding, Node, Role, Severity};
use milner_plan::cluster::{Cluster, RUNNING, Talos};
use milner_plan::nodes::{self, Caveat};

use crate::scrub::quote;
pub use crate::stall::advice;
use crate::vm::console_hint;
use crate::{Rung, code, stall};

/// `None` while it does not answer. A worker stands on the cluster's etcd and API server.
pub fn rung(cluster: &Cluster, node: &Node) -> Option<Rung> {
    let facts = match cluster.nodes.get(&node.name)? {
        Talos::Silent(_) => return None,
        Talos::Foreign => return Some(Rung::TalosPort),
        Talos::Maintenance(_) => return Some(Rung::Maintenance),
        Talos::Ours(facts) => facts,
    };
    match facts.stage.as_str() {
        "installing" | "upgrading" => return Some(Rung::Installing),
        "booting" | RUNNING => {}
        _ => return None,
    }
    let has_etcd = match node.role {
        Role::ControlPlane => cluster.is_healthy_member(&node.name),
        Role::Worker => cluster.members().is_some(),
    };
    let is_ready = cluster
        .kube_node(&node.name)
        .is_some_and(|it| it.trouble.is_none() && it.boot_id.is_some() && it.boot_id == facts.boot_id);
    Some(match (has_etcd, facts.api_trouble.is_none() && cluster.kubernetes.is_ok(), is_ready) {
        (false, ..) => Rung::Configured,
        (true, false, _) => Rung::Etcd,
        (true, true, false) => Rung::ApiServer,
        (true, true, true) => Rung::NodeReady,
    })
}

/// What no amount of waiting would mend, in a node that should have its config by now.
pub fn fault(cluster: &Cluster, node: &Node) -> Option<Finding> {
    let name = &node.name;
    if matches!(cluster.nodes.get(name), Some(Talos::Maintenance(_))) {
        return Some(unconfigured(name));
    }
    (nodes::is_evicted(cluster, node) || nodes::has_left_etcd(cluster, node)).then(|| {
        let message = format!("{name} is no longer a member of etcd");
        Finding::new(Severity::Error, code::NOT_A_MEMBER, message, "`just up` plans its return").on(name)
    })
}

/// A node that was given its config and is in maintenance mode has failed to install.
pub fn unconfigured(name: &str) -> Finding {
    let message = format!("{name} is in maintenance mode: it was given no config, or its install failed");
    let fix = format!(
        "an install needs the Image Factory, so check that the node can reach the internet; {}, and `just up` tries again",
        console_hint(name)
    );
    Finding::new(Severity::Error, code::INSTALL_FAILED, message, fix).on(name)
}

/// What a node that is not ready waits for. `log` is its kernel's, followed by the ends of its services'.
pub fn stall(cluster: &Cluster, node: &Node, log: &str) -> Option<Finding> {
    let symptom = nodes::obstacle(cluster, node)?;
    Some(stall::of(cluster, node, log).finding(&node.name, &symptom))
}

/// What is left for the user to do about a node that has come as far as milner can bring it.
pub fn caveats(cluster: &Cluster, node: &Node) -> Vec<Finding> {
    let name = &node.name;
    let finding = |caveat| match caveat {
        Caveat::NoCni { trouble } => Finding::new(
            Severity::Warning,
            code::NO_CNI,
            format!("{name} is registered but not Ready: the config turns the default CNI off and supplies no other"),
            "install a CNI with helm or kubectl, or add its manifests to cluster.manifests",
        )
        .seen([quote(trouble)]),
        Caveat::Unmounted { volume, error } => Finding::new(
            Severity::Error,
            code::VOLUME_NOT_MOUNTED,
            format!("{name} has not mounted its volume at /var/mnt/{volume}"),
            format!(
                "`talosctl -n {} get volumestatus u-{volume} -o yaml` shows why; correct any patch of its \
                 UserVolumeConfig, then run `just up`",
                node.ip
            ),
        )
        .seen(error.map(quote)),
        Caveat::Extension { service, message } => Finding::new(
            Severity::Error,
            code::EXTENSION_WAITING,
            format!(
                "{name} cannot finish booting, and reboots every 70 minutes: the extension service {service} waits \
                 for its own configuration"
            ),
            format!(
                "add an ExtensionServiceConfig named {} to `patches`, then run `just up`",
                service.trim_start_matches("ext-")
            ),
        )
        .seen([quote(format!("{service}: {message}"))]),
    };
    nodes::caveats(cluster, node).into_iter().map(|caveat| finding(caveat).on(name)).collect()
}

/// Whether a stall quotes an error. A healthy boot also waits for images, etcd and its CNI, if not for long.
pub fn is_alarming(stall: &Finding) -> bool {
    [code::NO_DNS, code::NO_TIME_SYNC, code::IMAGE_PULL].contains(&stall.code.as_str()) && !stall.evidence.is_empty()
}
