//! A node's machine config: the main v1alpha1 document and any others.

use std::fmt;
use std::net::Ipv4Addr;

use milner_core::{Endpoint, Error, Minor, Result, Settings};

use crate::yaml::{self, Yaml};

/// The node annotation that records the cluster's contract.
pub(crate) const CONTRACT: &str = "milner/contract";

#[derive(Clone, PartialEq, Eq)]
pub struct MachineConfig {
    pub(crate) documents: Vec<Yaml>,
}

impl MachineConfig {
    /// Reads a config as a node returns it.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let text = str::from_utf8(bytes).map_err(|_| unreadable("it is not text"))?;
        let documents = yaml::read(text).map_err(|error| unreadable(&format!("it has {error}")))?;
        for document in &documents {
            DocumentId::of(document).map_err(|why| unreadable(&why))?;
        }
        let config = Self { documents };
        config.text("machine.type").ok_or_else(|| unreadable("it lacks machine.type"))?;
        Ok(config)
    }

    /// The text to apply. It holds the cluster's secrets.
    pub fn to_yaml(&self) -> String {
        yaml::write(&self.documents)
    }

    /// The settings of the cluster that a control plane with this config belongs to.
    pub fn settings(&self, fallback_contract: Minor) -> Result<Settings> {
        let endpoint = self.text("cluster.controlPlane.endpoint").or(self.text_in("KubeClusterConfig", "endpoint"));
        let images = [
            self.text("cluster.apiServer.image"),
            self.text_in("KubeAPIServerConfig", "image"),
            self.text("machine.kubelet.image"),
        ];
        let tag = |image: &str| image.split('@').next()?.rsplit_once(':')?.1.parse().ok();
        let annotation = self.main().and_then(|main| main.at("machine.nodeAnnotations")?.get(CONTRACT)?.text());
        let endpoint: Endpoint =
            endpoint.and_then(|url| url.parse().ok()).ok_or_else(|| unreadable("it has no https endpoint"))?;
        // Ours is on the first interface, unless a patch has moved it. A patch may also add more.
        let first = self.interfaces().first().and_then(|interface| interface.text_at("vip.ip")?.parse().ok());
        Ok(Settings {
            vip: first.or_else(|| self.vips().find(|vip| Some(*vip) == endpoint.ip())),
            endpoint,
            kubernetes_version: (images.into_iter().flatten().find_map(tag))
                .ok_or_else(|| unreadable("no image in it names a Kubernetes version"))?,
            contract: annotation.and_then(|text| text.parse().ok()).unwrap_or(fallback_contract),
        })
    }

    /// The labels that Talos is to put on the Node.
    pub fn node_labels(&self) -> milner_core::labels::Labels {
        let labels = self.main().and_then(|main| main.at("machine.nodeLabels")).map(Yaml::entries).unwrap_or_default();
        labels.iter().filter_map(|(key, value)| Some((key.clone(), value.text()?.to_owned()))).collect()
    }

    pub fn hostname(&self) -> Option<&str> {
        self.text_in("HostnameConfig", "hostname").or(self.text("machine.network.hostname"))
    }

    /// The image that the node was, or would be, installed from.
    pub fn installer_image(&self) -> Option<&str> {
        self.text("machine.install.image")
    }

    /// Talos installs no CNI, so Nodes are not Ready until something else does.
    pub fn lacks_cni(&self) -> bool {
        let flannel_is_a_document = self.document("KubeNetworkConfig").is_some();
        self.text("cluster.network.cni.name") == Some("none")
            || (flannel_is_a_document && self.document("KubeFlannelCNIConfig").is_none())
    }

    /// It has inline or extra manifests, which may install a CNI. Only a control plane's count.
    pub fn has_manifests(&self) -> bool {
        let is_filled = |path: &&str| self.at(path).is_some_and(|list| !list.items().is_empty());
        ["cluster.inlineManifests", "cluster.extraManifests"].iter().any(is_filled)
            || ["KubeInlineManifestConfig", "KubeExternalManifestConfig"].iter().any(|it| self.document(it).is_some())
    }

    /// Whether it has the ExtensionServiceConfig of this extension service.
    pub fn configures_extension(&self, service: &str) -> bool {
        self.all("ExtensionServiceConfig").any(|document| document.text_at("name") == Some(service))
    }

    pub(crate) fn interfaces(&self) -> &[Yaml] {
        self.at("machine.network.interfaces").map_or(&[], Yaml::items)
    }

    /// In the legacy form and in the new one.
    pub(crate) fn vips(&self) -> impl Iterator<Item = Ipv4Addr> {
        let legacy = self.interfaces().iter().map(|interface| interface.text_at("vip.ip"));
        legacy.chain(self.all("Layer2VIPConfig").map(|vip| vip.text_at("name"))).filter_map(|ip| ip?.parse().ok())
    }

    pub(crate) fn all(&self, kind: &str) -> impl Iterator<Item = &Yaml> {
        self.documents.iter().filter(move |document| document.text_at("kind") == Some(kind))
    }

    /// The value at a dotted path of the main document.
    pub(crate) fn at(&self, path: &str) -> Option<&Yaml> {
        self.main()?.at(path)
    }

    pub(crate) fn main(&self) -> Option<&Yaml> {
        self.documents.iter().find(|document| document.get("kind").is_none())
    }

    pub(crate) fn main_mut(&mut self) -> Option<&mut Yaml> {
        self.documents.iter_mut().find(|document| document.get("kind").is_none())
    }

    pub(crate) fn document(&self, kind: &str) -> Option<&Yaml> {
        self.documents.iter().find(|document| document.text_at("kind") == Some(kind))
    }

    pub(crate) fn text(&self, path: &str) -> Option<&str> {
        self.main()?.text_at(path)
    }

    pub(crate) fn text_in(&self, kind: &str, path: &str) -> Option<&str> {
        self.document(kind)?.text_at(path)
    }
}

impl fmt::Debug for MachineConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MachineConfig").field("hostname", &self.hostname()).finish_non_exhaustive()
    }
}

fn unreadable(why: &str) -> Error {
    Error::failed(
        "bad-machine-config",
        format!("cannot use a node's machine config: {why}"),
        "`talosctl get machineconfig -o yaml` shows it, and `talosctl edit machineconfig` corrects it",
    )
}

/// What makes two documents the same one.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum DocumentId {
    Main,
    Other { kind: String, name: Option<String> },
}

impl DocumentId {
    pub fn of(document: &Yaml) -> Result<Self, String> {
        if !matches!(document, Yaml::Map(_)) {
            return Err("it has a document that is not a map of fields".into());
        }
        match (document.text_at("apiVersion"), document.text_at("kind")) {
            (None, None) if document.get("kind").is_none() => Ok(Self::Main),
            _ if document.get("metadata").is_some() => {
                Err("it has a Kubernetes object, which belongs in `manifests` under [cluster]".into())
            }
            (Some(_), Some(kind)) => {
                Ok(Self::Other { kind: kind.into(), name: document.text_at("name").map(Into::into) })
            }
            _ => Err("it has a document that lacks either `apiVersion: v1alpha1` or a `kind`".into()),
        }
    }

    /// Where the paths of its fields start.
    pub fn root(&self) -> Vec<String> {
        match self {
            Self::Main => Vec::new(),
            Self::Other { kind, .. } => vec![kind.clone()],
        }
    }
}

impl fmt::Display for DocumentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Main => f.write_str("the main document"),
            Self::Other { kind, name: None } => f.write_str(kind),
            Self::Other { kind, name: Some(name) } => write!(f, "{kind}[{name}]"),
        }
    }
}
