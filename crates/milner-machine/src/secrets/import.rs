//! Reads a cluster's secrets from the files that talosctl and Terraform leave behind.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use milner_core::{Error, Result, files};

use super::{Secrets, terraform};
use crate::MachineConfig;
use crate::yaml::{self, Yaml};

const ACCEPTED: &str =
    "give a talosctl secrets.yaml, a controlplane.yaml, or a Terraform or OpenTofu state with talos_machine_secrets";

/// Why a file is of no use. It never quotes the file.
pub(super) struct Unusable {
    pub why: String,
    pub hint: String,
}

impl Unusable {
    pub fn new(why: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { why: why.into(), hint: hint.into() }
    }
}

impl From<String> for Unusable {
    fn from(why: String) -> Self {
        Self::new(why, ACCEPTED)
    }
}

/// Each field of `secrets.yaml`, and where the v1alpha1 document has it.
const IN_MAIN: &[(&str, &str)] = &[
    ("cluster", "cluster"),
    ("secrets.bootstraptoken", "cluster.token"),
    ("secrets.secretboxencryptionsecret", "cluster.secretboxEncryptionSecret"),
    ("secrets.aescbcencryptionsecret", "cluster.aescbcEncryptionSecret"),
    ("trustdinfo.token", "machine.token"),
    ("certs.etcd", "cluster.etcd.ca"),
    ("certs.k8saggregator", "cluster.aggregatorCA"),
    ("certs.k8sserviceaccount", "cluster.serviceAccount"),
    ("certs.k8s", "cluster.ca"),
    ("certs.os", "machine.ca"),
];

/// The same for the documents of Talos 1.14, which hold certificates and keys as plain PEM.
const IN_DOCUMENTS: &[(&str, &str, &str)] = &[
    ("cluster.id", "DiscoveryIdentityConfig", "clusterID"),
    ("cluster.secret", "DiscoveryIdentityConfig", "clusterSecret"),
    ("certs.k8s.crt", "KubeAPIServerCAConfig", "issuingCA.cert"),
    ("certs.k8s.key", "KubeAPIServerCAConfig", "issuingCA.key"),
    ("certs.k8saggregator.crt", "KubeAggregatorCAConfig", "issuingCA.cert"),
    ("certs.k8saggregator.key", "KubeAggregatorCAConfig", "issuingCA.key"),
    ("certs.k8sserviceaccount.key", "KubeServiceAccountConfig", "issuer.privateKey"),
];

impl Secrets {
    /// Reads a talosctl `secrets.yaml`, a control plane's machine config, or a Terraform or OpenTofu state.
    pub fn import(file: &Path) -> Result<Self> {
        Self::import_resource(file, None)
    }

    /// The same. `resource` is the address of one of a state's several `talos_machine_secrets`.
    pub fn import_resource(file: &Path, resource: Option<&str>) -> Result<Self> {
        let text = files::read_text(file).map_err(|cause| Unusable::from(cause.to_string()));
        text.and_then(|text| read(&text, resource)).map_err(|Unusable { why, hint }| {
            let file = file.display().to_string();
            Error::input(
                "bad-secrets",
                format!("cannot import secrets from {file}: {why}"),
                hint.replace("FILE", &file),
            )
        })
    }
}

fn read(text: &str, resource: Option<&str>) -> Result<Secrets, Unusable> {
    if let Some(found) = terraform::read(text, resource) {
        return found;
    }
    if resource.is_some() {
        return Err(Unusable::new("it is not a Terraform or OpenTofu state", "leave out --resource"));
    }
    from_documents(yaml::read(text).map_err(|error| format!("it has {error}"))?)
}

fn from_documents(documents: Vec<Yaml>) -> Result<Secrets, Unusable> {
    let with = |key: &str| documents.iter().find(|document| document.get(key).is_some());
    if with("sops").is_some() {
        return Err(Unusable::new("it is encrypted with SOPS", "import `<(sops --decrypt FILE)` instead"));
    }
    if with("contexts").is_some() {
        return Err("it is a talosconfig or a kubeconfig, which holds no key of a CA".to_owned().into());
    }
    if let Some(bundle) = with("certs") {
        return Ok(Secrets::from_fields(|path| bundle.text_at(path).map(str::to_owned))?);
    }
    if let Some(main) = with("machine") {
        if main.text_at("machine.type") == Some("worker") {
            return Err("it is a worker's config, which holds no key of a CA".to_owned().into());
        }
        let config = MachineConfig { documents };
        return Ok(Secrets::from_fields(|path| in_config(&config, path))?);
    }
    // As `talosctl get machineconfig -o yaml` prints it.
    match with("metadata").and_then(|resource| resource.get("spec")) {
        Some(Yaml::Text(text)) => from_documents(yaml::read(text).map_err(|error| format!("its spec has {error}"))?),
        Some(spec) => from_documents(vec![spec.clone()]),
        None if documents.is_empty() => Err("it is empty".to_owned().into()),
        None => Err("it holds no Talos secrets".to_owned().into()),
    }
}

fn in_config(config: &MachineConfig, field: &str) -> Option<String> {
    let legacy = IN_MAIN.iter().find_map(|(ours, theirs)| Some(format!("{theirs}{}", field.strip_prefix(ours)?)));
    if let Some(value) = config.text(&legacy?) {
        return Some(value.to_owned());
    }
    if let Some(provider) = field.strip_prefix("secrets.").and_then(|name| name.strip_suffix("encryptionsecret")) {
        let resources = config.document("KubeEtcdEncryptionConfig")?.at("config.resources")?.items();
        let mut providers = resources.iter().filter_map(|it| it.get("providers")).flat_map(Yaml::items);
        let keys = providers.find_map(|it| it.get(provider)?.get("keys"))?;
        return keys.items().first()?.text_at("secret").map(str::to_owned);
    }
    let (_, kind, path) = IN_DOCUMENTS.iter().find(|(ours, ..)| *ours == field)?;
    let value = config.text_in(kind, path)?;
    Some(if field.starts_with("certs.") { BASE64_STANDARD.encode(value) } else { value.to_owned() })
}
