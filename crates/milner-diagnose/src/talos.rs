//! What the Talos and Kubernetes APIs say of a node, from its Talos port up.

use milner_model::cluster::{Cluster, Talos};
use milner_model::readiness::Caveat;
use milner_model::{Code, Finding, Node, readiness};

use crate::console::console_hint;
use crate::scrub::quote;
use crate::stall;
pub use crate::stall::advice;

/// What no amount of waiting would mend, in a node that should have its config by now.
pub fn fault(cluster: &Cluster, node: &Node) -> Option<Finding> {
    let name = &node.name;
    if matches!(cluster.nodes.get(name), Some(Talos::Maintenance(_))) {
        return Some(unconfigured(name));
    }
    if cluster.is_evicted(node) || cluster.has_left_etcd(node) {
        let message = format!("{name} is no longer a member of etcd");
        let fix = "`just up` plans its return";
        return Some(Code::NotAMember.error(message, fix).on(name));
    }
    None
}

/// A node that was given its config and is in maintenance mode has failed to install.
pub fn unconfigured(name: &str) -> Finding {
    let message =
        format!("{name} is in maintenance mode: it was given no config, or its install failed");
    let fix = format!(
        "an install needs the Image Factory, so check that the node can reach the \
         internet; {}, and `just up` tries again",
        console_hint(name)
    );
    Code::InstallFailed.error(message, fix).on(name)
}

/// What a node that is not ready waits for. `log` is its kernel's, followed by the ends of its services'.
pub fn stall(cluster: &Cluster, node: &Node, log: &str) -> Option<Finding> {
    let symptom = readiness::obstacle(cluster, node)?;
    Some(stall::of(cluster, node, log).finding(&node.name, &symptom))
}

/// What is left for the user to do about a node that has come as far as milner can bring it.
pub fn caveats(cluster: &Cluster, node: &Node) -> Vec<Finding> {
    let mut findings = Vec::new();
    for caveat in readiness::caveats(cluster, node) {
        findings.push(explain(caveat, node).on(&node.name));
    }
    findings
}

fn explain(caveat: Caveat, node: &Node) -> Finding {
    let Node { name, ip, .. } = node;
    match caveat {
        Caveat::NoCni { trouble } => {
            let message = format!(
                "{name} is registered but not Ready: the config turns the default CNI off, and no \
                 other runs"
            );
            let fix = "add a CNI under [charts] or to cluster.manifests, and run `just up`";
            Code::NoCni.warning(message, fix).seen([quote(trouble)])
        }
        Caveat::Unmounted { volume, error } => {
            let message = format!("{name} has not mounted its volume at /var/mnt/{volume}");
            let fix = format!(
                "`talosctl -n {ip} get volumestatus u-{volume} -o yaml` shows why; correct any \
                 patch of its UserVolumeConfig, then run `just up`"
            );
            Code::VolumeNotMounted
                .error(message, fix)
                .seen(error.map(quote))
        }
        Caveat::Extension { service, message } => {
            let evidence = quote(format!("{service}: {message}"));
            let message = format!(
                "{name} cannot finish booting, and reboots every 70 minutes: the extension \
                 service {service} waits for its own configuration"
            );
            let fix = format!(
                "add an ExtensionServiceConfig named {} to `patches`, then run `just up`",
                service.trim_start_matches("ext-")
            );
            Code::ExtensionWaiting.error(message, fix).seen([evidence])
        }
    }
}

/// Whether a stall quotes an error. A healthy boot also waits for images, etcd and its CNI, if not for long.
pub fn is_alarming(stall: &Finding) -> bool {
    [Code::NoDns, Code::NoTimeSync, Code::ImagePull].contains(&stall.code)
        && !stall.evidence.is_empty()
}
