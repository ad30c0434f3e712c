//! Talos 1.14's documents that replace v1alpha1 fields which milner sets.
//!
//! Talos refuses such a document next to those fields, so its values are moved into them.

use super::delete::is_deletion;
use super::fault::{Fault, Outcome};
use crate::config::HEADER;
use crate::yaml::{Yaml, map};

/// A kind, the field that it cannot stand beside, and where its own fields go: `own=legacy`, or one name for both.
/// A legacy path that starts with a dot starts at that field.
const KINDS: &[(&str, &str, &str)] = &[
    (
        "DiscoveryIdentityConfig",
        "cluster.id",
        "clusterID=cluster.id clusterSecret=cluster.secret",
    ),
    (
        "DiscoveryServiceConfig",
        "cluster.discovery",
        "endpoint=.registries.service.endpoint",
    ),
    ("KubeAPIServerCAConfig", "cluster.ca", ""),
    (
        "KubeAPIServerConfig",
        "cluster.apiServer",
        "image extraArgs env resources certExtraSANs=.certSANs apiPort=cluster.controlPlane.localAPIServerPort",
    ),
    (ADMISSION, "cluster.apiServer.admissionControl", ""),
    ("KubeAggregatorCAConfig", "cluster.aggregatorCA", ""),
    (
        "KubeAuditPolicyConfig",
        "cluster.apiServer.auditPolicy",
        "configuration=cluster.apiServer.auditPolicy",
    ),
    (
        "KubeAuthorizerConfig",
        "cluster.apiServer.admissionControl",
        "",
    ),
    (
        "KubeClusterConfig",
        "cluster.controlPlane",
        "clusterName=cluster.clusterName endpoint",
    ),
    (
        "KubeControllerManagerConfig",
        "cluster.controllerManager",
        "image extraArgs env resources enabled=machine.controlPlane.controllerManager.disabled",
    ),
    (
        "KubeCredentialProviderConfig",
        "machine.kubelet",
        "configuration=.credentialProviderConfig",
    ),
    (
        "KubeEtcdEncryptionConfig",
        "cluster.secretboxEncryptionSecret",
        "",
    ),
    ("KubeFlannelCNIConfig", "cluster.network", ""),
    (
        "KubeNetworkConfig",
        "cluster.network",
        "dnsDomain podSubnets serviceSubnets",
    ),
    (
        "KubeNodeConfig",
        "machine.nodeLabels",
        "labels=machine.nodeLabels annotations=machine.nodeAnnotations taints=machine.nodeTaints \
         nodeIP=machine.kubelet.nodeIP registerWithFQDN=machine.kubelet.registerWithFQDN \
         skipNodeRegistration=machine.kubelet.skipNodeRegistration",
    ),
    ("KubePrismConfig", "machine.features.kubePrism", "port"),
    (
        "KubeProxyConfig",
        "cluster.proxy",
        "image mode extraArgs enabled=.disabled",
    ),
    (
        "KubeSchedulerConfig",
        "cluster.scheduler",
        "image config extraArgs env resources enabled=machine.controlPlane.scheduler.disabled",
    ),
    ("KubeServiceAccountConfig", "cluster.serviceAccount", ""),
    (
        "KubeletConfig",
        "machine.kubelet",
        "image extraArgs clusterDNS defaultRuntimeSeccompProfileEnabled config=.extraConfig",
    ),
    (
        RESOLVER,
        "machine.features.hostDNS",
        "hostDNS=machine.features.hostDNS",
    ),
    (
        INSTALL,
        "machine.install",
        "installer.image=.image provisioning.wipe=.wipe",
    ),
];

const ADMISSION: &str = "KubeAdmissionControlConfig";
const INSTALL: &str = "UnattendedInstallConfig";
/// Only one of its fields clashes, and the others stay in it.
const RESOLVER: &str = "ResolverConfig";
const CONTROL_PLANE_TAINT: &str = "node-role.kubernetes.io/control-plane";

/// The patches to apply in place of `patch`.
pub(super) fn fold(documents: &[Yaml], mut patch: Yaml) -> Outcome<Vec<Yaml>> {
    let Some(&(kind, field, moves)) = KINDS.iter().find(|(kind, ..)| patch.is_kind(kind)) else {
        return Ok(vec![patch]);
    };
    if !documents
        .iter()
        .any(|own| own.is_main() && own.at(field).is_some())
    {
        return Ok(vec![patch]);
    }
    let mut main = map! {};
    if kind == ADMISSION {
        patch.remove("apiVersion");
        patch.remove("kind");
        main.set_at(field, vec![patch]);
        return Ok(vec![main]);
    }
    if is_deletion(&patch) {
        let Some((field, value)) = switched_off(kind) else {
            return Ok(vec![patch]);
        };
        main.set_at(field, value);
        return Ok(vec![main]);
    }
    match kind {
        INSTALL => move_install_disk(&mut patch, &mut main),
        "KubeNodeConfig" => move_scheduling(&mut patch, &mut main),
        _ => {}
    }
    move_fields(&mut patch, &mut main, field, moves);

    let left = patch
        .entries()
        .iter()
        .find(|(key, value)| !HEADER.contains(&key.as_str()) && !is_hollow(value));
    match left {
        None => Ok(vec![main]),
        Some(_) if kind == RESOLVER => Ok(vec![main, patch]),
        Some((key, _)) => {
            let why = format!(
                "Talos refuses its {kind} next to {field}, which milner sets; patch that field instead"
            );
            Err(Fault::at(std::slice::from_ref(key), why))
        }
    }
}

/// Follows one row of [`KINDS`].
fn move_fields(patch: &mut Yaml, main: &mut Yaml, field: &str, moves: &str) {
    for entry in moves.split_whitespace() {
        let (own, legacy) = match entry.split_once('=') {
            Some((own, legacy)) if legacy.starts_with('.') => (own, format!("{field}{legacy}")),
            Some((own, legacy)) => (own, legacy.to_owned()),
            None => (entry, format!("{field}.{entry}")),
        };
        match (patch.flag(own), patch.remove_at(own)) {
            (Some(enabled), _) if legacy.ends_with(".disabled") => main.set_at(&legacy, !enabled),
            (_, Some(value)) => main.set_at(&legacy, value),
            (_, None) => {}
        }
    }
}

/// What it means to delete a document that `talosctl gen config` would have made.
fn switched_off(kind: &str) -> Option<(&'static str, Yaml)> {
    Some(match kind {
        "DiscoveryServiceConfig" => ("cluster.discovery.enabled", false.into()),
        "KubeFlannelCNIConfig" => ("cluster.network.cni.name", "none".into()),
        "KubePrismConfig" => ("machine.features.kubePrism.enabled", false.into()),
        "KubeProxyConfig" => ("cluster.proxy.disabled", true.into()),
        _ => return None,
    })
}

/// Only a selector that names a device has a legacy form.
fn move_install_disk(patch: &mut Yaml, main: &mut Yaml) {
    const SELECTOR: &str = "provisioning.diskSelector.match";
    let Some((subject, device)) = patch.text_at(SELECTOR).unwrap_or_default().split_once("==")
    else {
        return;
    };
    let device = device.trim().trim_matches(['"', '\'']);
    if subject.trim() == "disk.dev_path" && !device.contains(['"', '\'', ' ']) {
        main.set_at("machine.install.disk", device);
        patch.remove_at(SELECTOR);
    }
}

/// The legacy form has a switch where the document has a taint.
fn move_scheduling(patch: &mut Yaml, main: &mut Yaml) {
    let Some(taints) = patch.get_mut("taints") else {
        return;
    };
    let allowed = match taints.remove(CONTROL_PLANE_TAINT) {
        Some(taint) => is_deletion(&taint),
        None if is_deletion(taints) => true,
        None => return,
    };
    main.set_at("cluster.allowSchedulingOnControlPlanes", allowed);
}

fn is_hollow(value: &Yaml) -> bool {
    matches!(value, Yaml::Null | Yaml::Map(_))
        && value.entries().iter().all(|(_, child)| is_hollow(child))
}
