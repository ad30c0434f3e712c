//! Talos 1.14's documents that replace v1alpha1 fields which milner sets.

/// A kind, the field that it cannot stand beside, and where its own fields go: `own=legacy`, or one name for both.
/// A legacy path that starts with a dot starts at that field.
pub(crate) const KINDS: &[(&str, &str, &str)] = &[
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
    (AUTHORIZER, "cluster.apiServer.admissionControl", ""),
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

pub(crate) const ADMISSION: &str = "KubeAdmissionControlConfig";
pub(crate) const AUTHORIZER: &str = "KubeAuthorizerConfig";
pub(crate) const INSTALL: &str = "UnattendedInstallConfig";
/// Only one of its fields clashes, and the others stay in it.
pub(crate) const RESOLVER: &str = "ResolverConfig";

/// Each field of a row of [`KINDS`], with the legacy field that it replaces.
pub(crate) fn moves(field: &str, row: &'static str) -> Vec<(&'static str, String)> {
    let mut moves = Vec::new();
    for entry in row.split_whitespace() {
        moves.push(match entry.split_once('=') {
            Some((own, legacy)) if legacy.starts_with('.') => (own, format!("{field}{legacy}")),
            Some((own, legacy)) => (own, legacy.to_owned()),
            None => (entry, format!("{field}.{entry}")),
        });
    }
    moves
}

/// The kind that has a legacy field, and its path there.
pub(crate) fn place_of(path: &str) -> Option<(&'static str, String)> {
    for (kind, field, row) in KINDS {
        for (own, legacy) in moves(field, row) {
            if let Some(rest) = path.strip_prefix(&legacy)
                && (rest.is_empty() || rest.starts_with('.'))
            {
                return Some((kind, format!("{own}{rest}")));
            }
        }
    }
    None
}
