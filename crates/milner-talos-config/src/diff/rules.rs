//! Which fields take effect only after a reboot or a restart, and which only in part.

use milner_model::{Minor, Restarts};

use crate::fields::listed;

/// The parts of `machine` that Talos up to 1.13 changes without a reboot; it refuses the rest.
/// Talos 1.14 refuses nothing, but still reads most of the rest only at boot.
const LIVE: &[&str] = &[
    "machine.acceptedCAs.**",
    "machine.ca.**",
    "machine.certSANs.**",
    "machine.controlPlane.**",
    "machine.features.hostDNS.**",
    "machine.features.imageCache.**",
    "machine.features.kubePrism.**",
    "machine.features.kubernetesTalosAPIAccess.**",
    "machine.features.nodeAddressSortAlgorithm",
    "machine.install.**",
    "machine.kernel.**",
    "machine.kubelet.**",
    "machine.logging.**",
    "machine.network.**",
    "machine.nodeAnnotations.**",
    "machine.nodeLabels.**",
    "machine.nodeTaints.**",
    "machine.pods.**",
    "machine.registries.**",
    "machine.seccompProfiles.**",
    "machine.sysctls.**",
    "machine.sysfs.**",
    "machine.time.**",
];

const LIVE_SINCE_1_14: &[&str] = &["machine.baseRuntimeSpecOverrides.**", "machine.udev.**"];

/// Accepted without a reboot, yet without effect until one.
const READ_AT_BOOT: &[&str] = &[
    // The issuer of every pod's token.
    "cluster.controlPlane.endpoint",
    "KubeClusterConfig.endpoint",
    // etcd is never restarted for a new config.
    "cluster.etcd.advertisedSubnets",
    "cluster.etcd.extraArgs.**",
    "cluster.etcd.image",
    "cluster.etcd.listenSubnets",
    "cluster.etcd.subnet",
    "machine.kernel.modules.*.parameters",
    "KernelModuleConfig.parameters",
    "EnvironmentConfig.**",
    "SecurityProfileConfig.**",
    "VolumeConfig.**",
];

/// Talos 1.14 restarts the container runtime when its configuration changes.
const READ_AT_BOOT_UNTIL_1_14: &[&str] = &[
    "machine.registries.config.*.auth.**",
    "RegistryAuthConfig.**",
];

/// These volumes come and go live, but one that exists is sized and opened once for each boot.
const SET_UP_ONCE: &[&str] = &[
    "RawVolumeConfig.encryption.**",
    "RawVolumeConfig.provisioning.**",
    "SwapVolumeConfig.encryption.**",
    "SwapVolumeConfig.provisioning.**",
    "UserVolumeConfig.encryption.**",
    "UserVolumeConfig.filesystem.**",
    "UserVolumeConfig.provisioning.**",
];

/// Talos restarts the kubelet for these.
const OF_THE_KUBELET: &[&str] = &[
    "machine.kubelet.**",
    "machine.features.kubePrism.**",
    "cluster.acceptedCAs.**",
    "cluster.ca.**",
    "cluster.externalCloudProvider.enabled",
    "cluster.network.dnsDomain",
    "KubeAPIServerCAConfig.**",
    "KubeCredentialProviderConfig.**",
    "KubeletConfig.**",
    "KubePrismConfig.**",
];

/// And a static pod of the control plane for these.
const OF_THE_CONTROL_PLANE: &[&str] = &[
    "machine.controlPlane.**",
    "cluster.aescbcEncryptionSecret",
    "cluster.aggregatorCA.**",
    "cluster.apiServer.**",
    "cluster.controlPlane.localAPIServerPort",
    "cluster.controllerManager.**",
    "cluster.network.podSubnets",
    "cluster.network.serviceSubnets",
    "cluster.scheduler.**",
    "cluster.secretboxEncryptionSecret",
    "cluster.serviceAccount.**",
    "KubeAPIServerConfig.**",
    "KubeAdmissionControlConfig.**",
    "KubeAggregatorCAConfig.**",
    "KubeAuditPolicyConfig.**",
    "KubeAuthenticationConfig.**",
    "KubeAuthorizerConfig.**",
    "KubeControllerManagerConfig.**",
    "KubeEtcdEncryptionConfig.**",
    "KubeNetworkConfig.**",
    "KubeSchedulerConfig.**",
    "KubeServiceAccountConfig.**",
];

/// Manifests that the user supplies.
const MANIFESTS: &[&str] = &[
    "cluster.extraManifests",
    "cluster.inlineManifests.*",
    "KubeExternalManifestConfig.url",
    "KubeInlineManifestConfig.manifest",
];

/// Talos makes manifests of its own from these.
const BOOTSTRAP_OBJECTS: &[&str] = &[
    "cluster.coreDNS.**",
    "cluster.network.cni.**",
    "cluster.proxy.disabled",
    "cluster.proxy.extraArgs.**",
    "cluster.proxy.mode",
];

/// Every release creates a manifest's missing objects, and never updates or deletes one.
pub(super) fn left_undone(path: &[String], was_set: bool, is_set: bool) -> Option<&'static str> {
    if listed(BOOTSTRAP_OBJECTS, path) {
        return Some(
            "not applied to objects that exist; `kubectl -n kube-system` edits or deletes them",
        );
    }
    listed(MANIFESTS, path).then_some(match (was_set, is_set) {
        (false, _) => "Talos creates those of its objects that are missing",
        (true, true) => {
            "not applied to objects that exist, as Talos only creates missing ones; \
             `up` updates those in `manifests` under [cluster]"
        }
        (true, false) => "not applied to its objects, which stay",
    })
}

pub(super) fn restarts(path: &[String]) -> Option<Restarts> {
    let kubelet = listed(OF_THE_KUBELET, path).then_some(Restarts::Kubelet);
    kubelet.or(listed(OF_THE_CONTROL_PLANE, path).then_some(Restarts::ControlPlane))
}

/// `edited` says that the field's document is in both configs.
pub(super) fn needs_reboot(path: &[String], edited: bool, release: Minor) -> bool {
    let since_1_14 = release >= Minor(14);
    let live = listed(LIVE, path) || (since_1_14 && listed(LIVE_SINCE_1_14, path));
    (listed(&["machine.**", "persist", "version"], path) && !live)
        || listed(READ_AT_BOOT, path)
        || (!since_1_14 && listed(READ_AT_BOOT_UNTIL_1_14, path))
        || (edited && listed(SET_UP_ONCE, path))
}
