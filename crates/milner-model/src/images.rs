//! The container images in a machine config, which say what Talos and Kubernetes a node has, and the
//! releases that it could have.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{KubernetesVersion, TalosVersion};

/// The parts of Kubernetes, in the order in which they are upgraded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Component {
    #[strum(to_string = "kube-apiserver")]
    ApiServer,
    #[strum(to_string = "kube-controller-manager")]
    ControllerManager,
    #[strum(to_string = "kube-scheduler")]
    Scheduler,
    #[strum(to_string = "kubelet")]
    Kubelet,
    #[strum(to_string = "kube-proxy")]
    Proxy,
}

impl Component {
    pub const ALL: [Self; 5] = [
        Self::ApiServer,
        Self::ControllerManager,
        Self::Scheduler,
        Self::Kubelet,
        Self::Proxy,
    ];
}

/// Such as `registry.k8s.io/kube-proxy:v1.36.3`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImageRef(pub String);

impl ImageRef {
    fn repository_and_tag(&self) -> Option<(&str, &str)> {
        self.0.split('@').next()?.rsplit_once(':')
    }

    pub fn talos_version(&self) -> Option<TalosVersion> {
        self.repository_and_tag()?.1.parse().ok()
    }

    pub fn kubernetes_version(&self) -> Option<KubernetesVersion> {
        let (_, tag) = self.repository_and_tag()?;
        // The kubelet comes in these two flavours.
        let version = tag.trim_end_matches("-fat").trim_end_matches("-slim");
        version.parse().ok()
    }

    /// The schematic of an Image Factory's installer.
    pub fn schematic(&self) -> Option<&str> {
        let (_, id) = self.repository_and_tag()?.0.rsplit_once('/')?;
        (id.len() == 64 && id.bytes().all(|digit| digit.is_ascii_hexdigit())).then_some(id)
    }
}

impl fmt::Display for ImageRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Images {
    pub installer: Option<ImageRef>,
    pub components: BTreeMap<Component, ImageRef>,
}

impl Images {
    pub fn version_of(&self, component: Component) -> Option<KubernetesVersion> {
        self.components.get(&component)?.kubernetes_version()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Releases {
    pub talos: Published<TalosVersion>,
    pub kubernetes: Published<KubernetesVersion>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Published<V> {
    /// The newest stable patch of each minor release, the newest first.
    Stable(Vec<V>),
    /// Why there is no telling.
    Unknown(String),
}

impl<V> From<Result<Vec<V>, String>> for Published<V> {
    fn from(outcome: Result<Vec<V>, String>) -> Self {
        outcome.map_or_else(Self::Unknown, Self::Stable)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_a_digest_or_a_flavour_is_no_part_of_a_version() {
        let id = "ab".repeat(32);
        for (image, version, schematic) in [
            (
                format!("127.0.0.1:80/metal-installer/{id}:v1.13.9"),
                Some("v1.13.9"),
                Some(id.as_str()),
            ),
            (
                format!("ghcr.io/siderolabs/installer:v1.11.1@sha256:{id}"),
                Some("v1.11.1"),
                None,
            ),
            (
                "ghcr.io/siderolabs/kubelet:v1.34.1-fat".into(),
                Some("v1.34.1"),
                None,
            ),
            (format!("mirror:5000/installer@sha256:{id}"), None, None),
            ("installer:latest".into(), None, None),
        ] {
            let image = ImageRef(image);
            assert_eq!(
                image
                    .kubernetes_version()
                    .map(|version| version.to_string())
                    .as_deref(),
                version,
                "{image}"
            );
            assert_eq!(image.schematic(), schematic, "{image}");
        }
    }
}
