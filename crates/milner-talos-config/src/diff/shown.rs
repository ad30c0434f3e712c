//! Which values of a config may be shown.
//!
//! They are those of the parts of Talos's config reference, less its secrets and its free text. A part that is
//! newer than this list is hidden, since it may be either.

use milner_redact::{is_secret_name, mentions_a_secret};

use crate::fields::listed;

/// Each with all that is below it.
const KNOWN_FIELDS: &str = "debug persist version \
    machine.type machine.baseRuntimeSpecOverrides machine.certSANs machine.controlPlane machine.disks machine.features \
    machine.files machine.install machine.kernel machine.kubelet machine.logging machine.network machine.nodeAnnotations \
    machine.nodeLabels machine.nodeTaints machine.registries machine.seccompProfiles machine.sysctls machine.sysfs \
    machine.systemDiskEncryption machine.time machine.udev \
    cluster.adminKubeconfig cluster.allowSchedulingOnControlPlanes cluster.allowSchedulingOnMasters cluster.apiServer \
    cluster.clusterName cluster.controlPlane.endpoint cluster.controllerManager cluster.coreDNS cluster.discovery cluster.etcd \
    cluster.externalCloudProvider cluster.extraManifests cluster.inlineManifests cluster.network cluster.proxy cluster.scheduler";

/// Each without its `Config`.
const KNOWN_KINDS: &str = "BlackholeRoute Bond Bridge DHCPv4 DHCPv6 DummyLink Ethernet EventSink ExistingVolume \
    ExtensionService ExternalVolume FilesystemScrub FilesystemTrim Hostname ImageCache ImageVerification KernelModule KmsgLog \
    KubeAPIServer KubeAdmissionControl KubeAuditPolicy KubeAuthorizer KubeCluster KubeControllerManager KubeCoreDNS \
    KubeFlannelCNI KubeNetwork KubeNode KubePrism KubeProxy KubeScheduler KubeSpan KubeSpanEndpoints KubeTalosAPIAccess \
    Kubelet LVMLogicalVolume LVMVolumeGroup Layer2VIP Link LinkAlias NetworkDefaultAction NetworkRule OOM PCIDriverRebind \
    RAIDArray RawVolume RegistryMirror RegistryTLS Resolver RoutingRule SecurityProfile StaticHost SwapVolume Sysctl Sysfs \
    TCPProbe TimeSync UdevRules UnattendedInstall UserVolume VLAN VRF Veth Volume WatchdogTimer Wireguard Zswap";

/// Wherever these keys are, what is below them is a credential, or text that often holds one.
const PRIVATE_KEYS: &[&str] = &[
    "auth",
    "ca",
    "clientIdentity",
    "content",
    "contents",
    "credentialProviderConfig",
    "env",
    "environment",
    "extraTags",
    "static",
    "staticPodURLHeader",
];

/// These match a secret's name, and are none.
const HARMLESS: &[&str] = &[
    "machine.network.interfaces.*.wireguard.peers.*.publicKey",
    "machine.network.kubespan.allowDownPeerBypass",
    "KubeSpanConfig.allowDownPeerBypass",
    "WireguardConfig.peers.*.publicKey",
];

pub(crate) fn may_show(path: &[String], value: &str) -> bool {
    let has_login = value.contains("://") && value.contains(['@', '?']);
    is_known(path) && !has_login && !is_private(path) && !assigns_a_secret(value)
}

fn is_known(path: &[String]) -> bool {
    if let Some(kind) = path.first().and_then(|first| first.strip_suffix("Config")) {
        return KNOWN_KINDS.split(' ').any(|known| known == kind);
    }
    let starts_with = |field: &str| {
        path.iter()
            .take(field.split('.').count())
            .eq(field.split('.'))
    };
    KNOWN_FIELDS.split(' ').any(starts_with)
}

fn is_private(path: &[String]) -> bool {
    let name = path.last().map_or("", String::as_str);
    (is_secret_name(name) && !listed(HARMLESS, path))
        || path
            .iter()
            .any(|part| PRIVATE_KEYS.contains(&part.as_str()))
}

/// As a kernel's or a program's argument can.
fn assigns_a_secret(value: &str) -> bool {
    value
        .rsplit_once('=')
        .is_some_and(|(names, _)| mentions_a_secret(names))
}
