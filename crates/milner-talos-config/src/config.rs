//! A node's machine config: the main v1alpha1 document and any others.

use std::fmt;
use std::net::Ipv4Addr;

use milner_model::{Code, Endpoint, Error, KubernetesVersion, Minor, Result, Settings, Size};

use crate::fields::below;
use crate::newer;
use crate::yaml::{self, Yaml};

/// The node annotation that records the cluster's contract.
pub(crate) const CONTRACT: &str = "milner/contract";
/// The keys that say which document this is.
pub(crate) const HEADER: [&str; 4] = ["apiVersion", "kind", "name", "version"];
/// The most that patches may add to one node's config. Talos's messages end at 32 MiB, and the one
/// that returns a config holds it twice.
pub(crate) const LARGEST: Size = Size::mib(10);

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
        config
            .text("machine.type")
            .ok_or_else(|| unreadable("it lacks machine.type"))?;
        Ok(config)
    }

    /// The text to apply. It holds the cluster's secrets.
    pub fn to_yaml(&self) -> String {
        yaml::write(&self.documents)
    }

    /// The settings of the cluster that a control plane with this config belongs to.
    pub fn settings(&self, fallback_contract: Minor) -> Result<Settings> {
        let endpoint = self
            .endpoint()
            .ok_or_else(|| unreadable("it has no https endpoint"))?;
        let images = [
            self.text("cluster.apiServer.image"),
            self.text_in("KubeAPIServerConfig", "image"),
            self.text("machine.kubelet.image"),
        ];
        let Some(kubernetes_version) = images.into_iter().flatten().find_map(version_in_tag) else {
            return Err(unreadable("no image in it names a Kubernetes version"));
        };
        // Ours is on the first interface, unless a patch has moved it. A patch may also add more.
        let first_vip = self.interfaces().first().and_then(vip_of);
        let endpoint_vip = self.vips().find(|vip| Some(*vip) == endpoint.ip());
        Ok(Settings {
            vip: first_vip.or(endpoint_vip),
            endpoint,
            kubernetes_version,
            contract: self.contract().unwrap_or(fallback_contract),
        })
    }

    fn endpoint(&self) -> Option<Endpoint> {
        let legacy = self.text("cluster.controlPlane.endpoint");
        legacy
            .or(self.text_in("KubeClusterConfig", "endpoint"))?
            .parse()
            .ok()
    }

    fn contract(&self) -> Option<Minor> {
        self.contract_annotation()?.text()?.parse().ok()
    }

    pub(crate) fn contract_annotation(&self) -> Option<&Yaml> {
        self.at("machine.nodeAnnotations")?.get(CONTRACT)
    }

    /// The labels that Talos is to put on the Node.
    pub fn node_labels(&self) -> milner_model::labels::Labels {
        self.entries("machine.nodeLabels")
            .iter()
            .filter_map(|(key, value)| Some((key.clone(), value.text()?.to_owned())))
            .collect()
    }

    pub fn hostname(&self) -> Option<&str> {
        self.text_in("HostnameConfig", "hostname")
            .or(self.text("machine.network.hostname"))
    }

    /// The image that the node was, or would be, installed from.
    pub fn installer_image(&self) -> Option<&str> {
        self.text("machine.install.image")
    }

    /// Talos installs no CNI, so Nodes are not Ready until something else does.
    pub fn lacks_cni(&self) -> bool {
        let flannel_is_a_document = self.has("KubeNetworkConfig");
        self.text("cluster.network.cni.name") == Some("none")
            || (flannel_is_a_document && !self.has("KubeFlannelCNIConfig"))
    }

    /// It has inline or extra manifests, which may install a CNI. Only a control plane's count.
    pub fn has_manifests(&self) -> bool {
        !self.items("cluster.inlineManifests").is_empty()
            || !self.items("cluster.extraManifests").is_empty()
            || self.has("KubeInlineManifestConfig")
            || self.has("KubeExternalManifestConfig")
    }

    pub(crate) fn interfaces(&self) -> &[Yaml] {
        self.items("machine.network.interfaces")
    }

    /// In the legacy form and in the new one.
    pub(crate) fn vips(&self) -> impl Iterator<Item = Ipv4Addr> {
        let legacy = self.interfaces().iter().filter_map(vip_of);
        let documents = self.all("Layer2VIPConfig");
        legacy.chain(documents.filter_map(|vip| vip.text_at("name")?.parse().ok()))
    }

    pub(crate) fn all(&self, kind: &str) -> impl Iterator<Item = &Yaml> {
        self.documents
            .iter()
            .filter(move |document| document.is_kind(kind))
    }

    /// The value at a dotted path of the main document.
    pub(crate) fn at(&self, path: &str) -> Option<&Yaml> {
        self.main()?.at(path)
    }

    /// The same, or the value in the document that replaces the field from Talos 1.14.
    pub(crate) fn setting(&self, path: &str) -> Option<&Yaml> {
        self.at(path).or_else(|| {
            let (kind, field) = newer::place_of(path)?;
            self.document(kind)?.at(&field)
        })
    }

    /// The scalar or the scalars of a [setting](Self::setting).
    pub(crate) fn texts(&self, path: &str) -> Vec<&str> {
        let Some(value) = self.setting(path) else {
            return Vec::new();
        };
        let items = value.items().iter().filter_map(Yaml::text);
        value
            .text()
            .into_iter()
            .chain(items)
            .filter(|text| !text.is_empty())
            .collect()
    }

    /// The document of this kind and name.
    pub(crate) fn named(&self, kind: &str, name: &str) -> Option<&Yaml> {
        self.documents
            .iter()
            .find(|document| document.is_kind(kind) && document.text_at("name") == Some(name))
    }

    pub(crate) fn items(&self, path: &str) -> &[Yaml] {
        self.at(path).map_or(&[], Yaml::items)
    }

    pub(crate) fn entries(&self, path: &str) -> &[(String, Yaml)] {
        self.at(path).map_or(&[], Yaml::entries)
    }

    pub(crate) fn is_on(&self, path: &str) -> bool {
        self.text(path).and_then(yaml::boolean) == Some(true)
    }

    pub(crate) fn has(&self, kind: &str) -> bool {
        self.document(kind).is_some()
    }

    pub(crate) fn main(&self) -> Option<&Yaml> {
        self.documents.iter().find(|document| document.is_main())
    }

    pub(crate) fn main_mut(&mut self) -> Option<&mut Yaml> {
        self.documents
            .iter_mut()
            .find(|document| document.is_main())
    }

    pub(crate) fn document(&self, kind: &str) -> Option<&Yaml> {
        self.documents
            .iter()
            .find(|document| document.is_kind(kind))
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
        f.debug_struct("MachineConfig")
            .field("hostname", &self.hostname())
            .finish_non_exhaustive()
    }
}

fn vip_of(interface: &Yaml) -> Option<Ipv4Addr> {
    interface.text_at("vip.ip")?.parse().ok()
}

fn version_in_tag(image: &str) -> Option<KubernetesVersion> {
    let (_, tag) = image.split('@').next()?.rsplit_once(':')?;
    tag.parse().ok()
}

fn unreadable(why: &str) -> Error {
    Error::failed(
        Code::BadMachineConfig,
        format!("cannot use a node's machine config: {why}"),
        "`talosctl get machineconfig -o yaml` shows it, and `talosctl edit machineconfig` corrects it",
    )
}

/// What makes two documents the same one.
#[derive(Clone, PartialEq, Eq, Hash)]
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
            (None, None) if document.is_main() => Ok(Self::Main),
            _ if document.get("metadata").is_some() => Err(
                "it has a Kubernetes object, which belongs in `manifests` under [cluster]".into(),
            ),
            (Some(_), Some(kind)) => Ok(Self::Other {
                kind: kind.into(),
                name: document.text_at("name").map(Into::into),
            }),
            _ => {
                Err("it has a document that lacks either `apiVersion: v1alpha1` or a `kind`".into())
            }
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
            Self::Other {
                kind,
                name: Some(name),
            } => write!(f, "{kind}[{name}]"),
        }
    }
}

/// Where the paths of a document's fields start. A list of operations has no root either.
pub(crate) fn root_of(document: &Yaml) -> Vec<String> {
    DocumentId::of(document).unwrap_or(DocumentId::Main).root()
}

/// Visits every value with its path. The scalars of a list have the list's own path.
pub(crate) fn walk<'a>(documents: &'a [Yaml], mut visit: impl FnMut(&[String], &'a Yaml)) {
    for document in documents {
        walk_below(document, &root_of(document), &mut visit);
    }
}

fn walk_below<'a>(value: &'a Yaml, path: &[String], visit: &mut impl FnMut(&[String], &'a Yaml)) {
    visit(path, value);
    for (key, child) in value.entries() {
        walk_below(child, &below(path, key), visit);
    }
    for item in value.items() {
        match item.text() {
            Some(_) => visit(path, item),
            None => walk_below(item, &below(path, "[]"), visit),
        }
    }
}
