//! A machine config: the bytes as applied, and the fields that the stand-in acts on.

pub mod change;
pub mod kubernetes;
pub mod network;
pub mod validate;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::pki::Authority;

/// A map whose values Talos reads as strings, even where YAML would not.
#[derive(Clone, Default, PartialEq)]
pub struct Strings(pub BTreeMap<String, String>);

impl<'de> Deserialize<'de> for Strings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = |value| match value {
            Value::String(text) => text,
            other => other.to_string(),
        };
        let map = BTreeMap::<String, Value>::deserialize(deserializer)?;
        Ok(Self(
            map.into_iter()
                .map(|(key, value)| (key, text(value)))
                .collect(),
        ))
    }
}

/// Declares config sections, in which every key is optional.
macro_rules! sections {
    ($(struct $name:ident { $($(#[$meta:meta])* $field:ident: $type:ty,)* })*) => {$(
        #[derive(Clone, Default, PartialEq, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name { $($(#[$meta])* pub $field: $type,)* }
    )*};
}
pub(crate) use sections;

sections! {
    struct Machine {
        r#type: String,
        token: String,
        ca: Authority,
        #[serde(rename = "certSANs")]
        cert_sans: Vec<String>,
        kubelet: Component,
        network: network::Legacy,
        install: Option<Install>,
        files: Vec<File>,
        time: Time,
        features: Features,
        node_labels: Strings,
        node_annotations: Strings,
        node_taints: Strings,
    }
    struct Install {
        disk: String,
        disk_selector: Option<DiskSelector>,
        image: String,
    }
    struct DiskSelector {
        serial: Option<String>,
    }
    struct File {
        path: String,
        op: String,
        content: String,
    }
    struct Time {
        disabled: bool,
    }
    struct Features {
        kube_prism: Switch,
        stable_hostname: bool,
    }
    struct Switch {
        enabled: bool,
    }
    struct Cluster {
        id: String,
        secret: String,
        cluster_name: String,
        control_plane: ControlPlane,
        token: String,
        secretbox_encryption_secret: String,
        ca: Authority,
        service_account: Authority,
        api_server: Component,
        controller_manager: Component,
        scheduler: Component,
        proxy: kubernetes::Addon,
        #[serde(rename = "coreDNS")]
        core_dns: kubernetes::Addon,
        network: kubernetes::Network,
        inline_manifests: Vec<kubernetes::InlineManifest>,
        etcd: Etcd,
        discovery: Discovery,
        allow_scheduling_on_control_planes: bool,
    }
    struct ControlPlane {
        endpoint: String,
    }
    struct Component {
        image: String,
        extra_args: Strings,
        #[serde(rename = "certSANs")]
        cert_sans: Vec<String>,
        admission_control: Vec<Value>,
    }
    struct Etcd {
        ca: Authority,
    }
    struct Discovery {
        enabled: bool,
        registries: Registries,
    }
    struct Registries {
        service: Registry,
    }
    struct Registry {
        disabled: bool,
    }
    struct V1Alpha1 {
        machine: Machine,
        cluster: Cluster,
    }
}

impl Component {
    pub fn extra_flags(&self) -> impl Iterator<Item = String> {
        let arguments = self.extra_args.0.iter();
        arguments.map(|(flag, value)| format!("--{flag}={value}"))
    }

    pub fn tag(&self) -> Option<&str> {
        let name = self.image.split('@').next()?.rsplit('/').next()?;
        Some(name.split_once(':')?.1)
    }
}

#[derive(PartialEq)]
pub struct Config {
    pub text: String,
    /// The v1alpha1 document, without its nulls.
    pub legacy: Option<Value>,
    /// Every document that has a `kind`, without its nulls.
    pub documents: Vec<Value>,
    pub machine: Machine,
    pub cluster: Cluster,
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(map) => {
            map.retain(|_, value| !value.is_null());
            map.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

pub fn kind(document: &Value) -> &str {
    document["kind"].as_str().unwrap_or_default()
}

impl Config {
    pub fn parse(text: &str) -> Result<Self> {
        let options = serde_saphyr::options! { strict_booleans: true };
        let mut all: Vec<Value> = serde_saphyr::from_multiple_with_options(text, options)?;
        all.retain(|document| !document.is_null());
        all.iter_mut().for_each(drop_nulls);
        anyhow::ensure!(!all.is_empty(), "config not found");
        let (legacy, documents): (Vec<_>, Vec<_>) = all
            .into_iter()
            .partition(|document| kind(document).is_empty());
        anyhow::ensure!(legacy.len() < 2, "duplicate v1alpha1 document");
        let legacy = legacy.into_iter().next();
        let V1Alpha1 { machine, cluster } = legacy
            .as_ref()
            .map(V1Alpha1::deserialize)
            .transpose()
            .context("error decoding document")?
            .unwrap_or_default();
        Ok(Self {
            text: text.to_owned(),
            legacy,
            documents,
            machine,
            cluster,
        })
    }

    /// The documents of one kind. Validation has already refused any that do not fit.
    pub fn all<T: DeserializeOwned>(&self, wanted: &str) -> Vec<T> {
        let documents = self
            .documents
            .iter()
            .filter(|document| kind(document) == wanted);
        documents
            .filter_map(|document| T::deserialize(document).ok())
            .collect()
    }

    pub fn has(&self, wanted: &str) -> bool {
        self.documents
            .iter()
            .any(|document| kind(document) == wanted)
    }

    /// A value in the v1alpha1 document, by a path such as `machine.install`.
    pub fn field(&self, path: &str) -> Option<&Value> {
        path.split('.')
            .try_fold(self.legacy.as_ref()?, |value, key| value.get(key))
    }

    pub fn is_control_plane(&self) -> bool {
        matches!(self.machine.r#type.as_str(), "controlplane" | "init")
    }

    pub fn endpoint_host(&self) -> Option<String> {
        Some(
            reqwest::Url::parse(&self.cluster.control_plane.endpoint)
                .ok()?
                .host_str()?
                .to_owned(),
        )
    }
}
