//! Which Kubernetes goes with which Talos.

use milner_core::{Error, KubernetesVersion, Result, TalosVersion};
use semver::Version;

/// The Kubernetes that a new cluster gets: the default of the release's latest patch.
pub fn default_kubernetes(talos: &TalosVersion) -> KubernetesVersion {
    KubernetesVersion(match talos.minor().0 {
        ..=11 => Version::new(1, 34, 1),
        12 => Version::new(1, 35, 4),
        // Talos 1.14.0-rc.1 defaults to a release candidate of Kubernetes, which suits no cluster.
        _ => Version::new(1, 36, 3),
    })
}

/// Refuses a Kubernetes that nodes of this release would refuse.
pub fn check_kubernetes(talos: &TalosVersion, kubernetes: &KubernetesVersion) -> Result<()> {
    // Talos 1.11 runs 1.29 to 1.34, and each later release moves both ends by one.
    let (oldest, newest) = (talos.minor().0.saturating_add(18), talos.minor().0.saturating_add(23));
    if (oldest..=newest).contains(&kubernetes.0.minor) {
        return Ok(());
    }
    Err(Error::input(
        "kubernetes-version",
        format!("Talos {talos} runs Kubernetes v1.{oldest} to v1.{newest}, not {kubernetes}"),
        "change `talos_version` or `kubernetes_version`",
    ))
}
