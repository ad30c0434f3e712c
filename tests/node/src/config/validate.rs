//! Refuses the configs that Talos refuses. Talos's own validator judges what it knows, at 1.12
//! and at 1.13; the rules of the other releases, and those that only a node checks, are here.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::{Config, kind};
use crate::release::{self, Release};

/// The kinds that each minor release added, without their `Config` suffix.
const ADDED: &[(u32, &str)] = &[
    (
        12,
        "Bond Bridge DHCPv4 DHCPv6 DummyLink HCloudVIP Hostname Layer2VIP LinkAlias Link OOM RegistryAuth \
          RegistryMirror RegistryTLS Resolver StaticHost TimeSync VLAN Wireguard",
    ),
    (
        13,
        "BlackholeRoute Environment ExternalVolume ImageVerification KubeSpan RoutingRule TCPProbe VRF",
    ),
    (
        14,
        "BGPInstance CRIBaseRuntimeSpec CRICustomization Container DiscoveryIdentity DiscoveryService EtcFile \
          FilesystemScrub FilesystemTrim HTTPProbe ImageCache KernelModule KubeAPIServerCA KubeAPIServer \
          KubeAdmissionControl KubeAggregatorCA KubeAuditPolicy KubeAuthentication KubeAuthorizer KubeCluster \
          KubeControllerManager KubeCoreDNS KubeCredentialProvider KubeEtcdEncryption KubeExternalManifest \
          KubeFlannelCNI KubeInlineManifest KubeNetwork KubeNode KubePrism KubeProxy KubeScheduler \
          KubeServiceAccount KubeStaticPod KubeTalosAPIAccess Kubelet LVMLogicalVolume LVMVolumeGroup RAIDArray \
          SecurityProfile Sysctl Sysfs UdevRules UnattendedInstall Veth",
    ),
];

/// A kind, and the v1alpha1 fields that may not appear beside it.
const CONFLICTS: &[(&str, &str)] = &[
    ("CRIBaseRuntimeSpec", "machine.baseRuntimeSpecOverrides"),
    ("DiscoveryIdentity", "cluster.id cluster.secret"),
    ("DiscoveryService", "cluster.discovery"),
    ("ImageCache", "machine.features.imageCache"),
    ("KubeAPIServer", "cluster.apiServer"),
    ("KubeAPIServerCA", "cluster.ca"),
    ("KubeAdmissionControl", "cluster.apiServer.admissionControl"),
    ("KubeAggregatorCA", "cluster.aggregatorCA"),
    ("KubeAuditPolicy", "cluster.apiServer.auditPolicy"),
    ("KubeAuthorizer", "cluster.apiServer.admissionControl"),
    (
        "KubeCluster",
        "cluster.clusterName cluster.controlPlane.endpoint",
    ),
    ("KubeControllerManager", "cluster.controllerManager"),
    ("KubeCoreDNS", "cluster.coreDNS"),
    ("KubeCredentialProvider", "machine.kubelet"),
    (
        "KubeEtcdEncryption",
        "cluster.secretboxEncryptionSecret cluster.aescbcEncryptionSecret",
    ),
    ("KubeFlannelCNI", "cluster.network"),
    ("KubeNetwork", "cluster.network"),
    (
        "KubeNode",
        "cluster.allowSchedulingOnControlPlanes machine.nodeLabels machine.nodeAnnotations \
                  machine.nodeTaints machine.kubelet.nodeIP",
    ),
    ("KubePrism", "machine.features.kubePrism"),
    ("KubeProxy", "cluster.proxy"),
    ("KubeScheduler", "cluster.scheduler"),
    ("KubeServiceAccount", "cluster.serviceAccount"),
    ("KubeSpan", "machine.network.kubespan"),
    (
        "KubeTalosAPIAccess",
        "machine.features.kubernetesTalosAPIAccess",
    ),
    ("Kubelet", "machine.kubelet"),
    ("UnattendedInstall", "machine.install"),
];

/// Talos 1.11 and 1.12 in maintenance tell these apart.
pub enum Refusal {
    Unparsable(anyhow::Error),
    Invalid(anyhow::Error),
}

fn added_in(document: &Value) -> Option<u32> {
    let name = kind(document).strip_suffix("Config")?;
    ADDED
        .iter()
        .find(|(_, names)| names.split_whitespace().any(|known| known == name))
        .map(|(minor, _)| *minor)
}

pub fn check_vocabulary(config: &Config, release: &Release) -> Result<()> {
    for document in &config.documents {
        let too_new = added_in(document).is_some_and(|minor| minor > release.minor);
        ensure!(
            !too_new,
            "error decoding document: {:?} \"v1alpha1\": not registered",
            kind(document)
        );
        let volume_type =
            kind(document) == "UserVolumeConfig" && document.get("volumeType").is_some();
        ensure!(
            release.minor >= 12 || !volume_type,
            "unknown keys found during decoding:\nvolumeType"
        );
    }
    let uki = config.field("machine.install.grubUseUKICmdline").is_some();
    ensure!(
        release.minor >= 12 || !uki,
        "unknown keys found during decoding:\nmachine.install.grubUseUKICmdline"
    );
    Ok(())
}

fn check_rules(config: &Config, release: &Release) -> Result<()> {
    for (name, fields) in CONFLICTS {
        if config.has(&format!("{name}Config"))
            && let Some(field) = fields
                .split_whitespace()
                .find(|field| config.field(field).is_some())
        {
            bail!("{name}Config conflicts with .{field}, which is already set in v1alpha1 config");
        }
    }
    let cluster = &config.cluster;
    if release.minor >= 14 && config.is_control_plane() {
        let encrypted = config.has("KubeEtcdEncryptionConfig")
            || !cluster.secretbox_encryption_secret.is_empty()
            || config.field("cluster.aescbcEncryptionSecret").is_some();
        ensure!(
            encrypted,
            "etcd encryption config is required for control plane machines"
        );
    }
    let control_plane = [
        &cluster.api_server,
        &cluster.controller_manager,
        &cluster.scheduler,
    ];
    let components = control_plane
        .into_iter()
        .filter(|_| config.is_control_plane())
        .chain([&config.machine.kubelet]);
    for component in components.filter(|component| !component.image.is_empty()) {
        let image = &component.image;
        let minor = component.tag().and_then(release::minor_of);
        let minor =
            minor.with_context(|| format!("image {image} has no Kubernetes version in its tag"))?;
        let range = release.kubernetes_range();
        let age = if minor < *range.start() { "old" } else { "new" };
        ensure!(
            range.contains(&minor),
            "version of Kubernetes in {image} is too {age} to be used with Talos {release}"
        );
    }
    Ok(())
}

/// What the validator nearest to this release finds wrong, if anything.
async fn judge(
    config: &Config,
    release: &Release,
    installed: bool,
    scratch: &Path,
) -> Result<Option<String>> {
    let (program, its_minor) = if release.minor < 13 {
        ("talosctl", 12)
    } else {
        ("lab-judge", 13)
    };
    let known = |document: &&Value| added_in(document).is_none_or(|minor| minor <= its_minor);
    let text = if config.documents.iter().all(|document| known(&document)) {
        config.text.clone()
    } else {
        let documents = config
            .legacy
            .iter()
            .chain(config.documents.iter().filter(known));
        documents
            .map(|document| format!("---\n{document}\n"))
            .collect()
    };
    if text.is_empty() {
        return Ok(None);
    }
    std::fs::write(scratch, text)?;
    // The modes differ in one rule: metal wants an install section, which an installed node does not need.
    let output = tokio::process::Command::new(program)
        .args([
            "validate",
            "--mode",
            if installed { "cloud" } else { "metal" },
            "--config",
        ])
        .arg(scratch)
        .output()
        .await
        .with_context(|| format!("cannot run {program}"))?;
    Ok((!output.status.success())
        .then(|| String::from_utf8_lossy(&output.stderr).trim().to_owned()))
}

pub async fn check(
    bytes: &[u8],
    release: &Release,
    installed: bool,
    scratch: &Path,
) -> Result<Config, Refusal> {
    let config = Config::parse(&String::from_utf8_lossy(bytes)).map_err(Refusal::Unparsable)?;
    check_vocabulary(&config, release).map_err(Refusal::Unparsable)?;
    match judge(&config, release, installed, scratch)
        .await
        .map_err(Refusal::Invalid)?
    {
        Some(faults) if faults.contains(" occurred:") => {
            return Err(Refusal::Invalid(anyhow::Error::msg(faults)));
        }
        Some(fault) => return Err(Refusal::Unparsable(anyhow::Error::msg(fault))),
        None => {}
    }
    check_rules(&config, release).map_err(Refusal::Invalid)?;
    Ok(config)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_release_refuses_what_it_does_not_know_or_allow() {
        let kubelet = |version| {
            format!("machine: {{kubelet: {{image: 'ghcr.io/siderolabs/kubelet:{version}'}}}}")
        };
        for (tag, text, accepted) in [
            ("v1.11.6", "kind: HostnameConfig".to_owned(), false),
            ("v1.12.6", "kind: HostnameConfig".to_owned(), true),
            (
                "v1.11.6",
                "machine: {install: {grubUseUKICmdline: true}}".to_owned(),
                false,
            ),
            ("v1.13.9", "kind: KubeNodeConfig".to_owned(), false),
            ("v1.14.0", "kind: KubeNodeConfig".to_owned(), true),
            (
                "v1.14.0",
                "machine: {nodeLabels: {a: b}}\n---\nkind: KubeNodeConfig".to_owned(),
                false,
            ),
            ("v1.11.6", kubelet("v1.34.0"), true),
            ("v1.11.6", kubelet("v1.35.2"), false),
            ("v1.14.0", kubelet("v1.37.0-rc.0"), true),
            ("v1.14.0", kubelet("v1.31.9"), false),
        ] {
            let (config, release) = (Config::parse(&text).unwrap(), tag.parse().unwrap());
            let verdict =
                check_vocabulary(&config, &release).and_then(|()| check_rules(&config, &release));
            assert_eq!(verdict.is_ok(), accepted, "{tag}: {text}");
        }
    }
}
