//! Reads a cluster's secrets from the files that talosctl and Terraform leave behind.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use milner_files::sops;
use milner_model::{Code, Error, Result};

use super::unusable::Unusable;
use super::{Secrets, terraform};
use crate::MachineConfig;
use crate::yaml::{self, Yaml};

/// Each field of `secrets.yaml`, and where the v1alpha1 document has it.
const IN_MAIN: &[(&str, &str)] = &[
    ("cluster", "cluster"),
    ("secrets.bootstraptoken", "cluster.token"),
    (
        "secrets.secretboxencryptionsecret",
        "cluster.secretboxEncryptionSecret",
    ),
    (
        "secrets.aescbcencryptionsecret",
        "cluster.aescbcEncryptionSecret",
    ),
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
    (
        "certs.k8saggregator.crt",
        "KubeAggregatorCAConfig",
        "issuingCA.cert",
    ),
    (
        "certs.k8saggregator.key",
        "KubeAggregatorCAConfig",
        "issuingCA.key",
    ),
    (
        "certs.k8sserviceaccount.key",
        "KubeServiceAccountConfig",
        "issuer.privateKey",
    ),
];

impl Secrets {
    /// Reads a talosctl `secrets.yaml`, a control plane's machine config, or any JSON or YAML that holds
    /// Terraform's `machine_secrets`. `resource` is the address of one of several such objects.
    ///
    /// Only a `secrets.yaml` may be encrypted, since nothing else could be stored as it is.
    pub fn import_resource(file: &Path, resource: Option<&str>) -> Result<Self> {
        let secrets = match milner_files::read_text(file) {
            Ok(text) if sops::is_encrypted(&text) => Self::open(text, file)?.map_err(|why| {
                Unusable::new(
                    format!("it is encrypted with sops, and is not a whole secrets.yaml: {why}"),
                    "import `<(sops decrypt FILE)`, which stores the secrets in the clear, \
                     and then encrypt the secrets.yaml in place",
                )
            }),
            Ok(text) => read(&text, resource),
            Err(cause) => Err(Unusable::because(cause)),
        };
        secrets.map_err(|Unusable { why, hint }| {
            let file = file.display().to_string();
            let message = format!("cannot import secrets from {file}: {why}");
            Error::input(Code::BadSecrets, message, hint.replace("FILE", &file))
        })
    }
}

fn read(text: &str, resource: Option<&str>) -> Result<Secrets, Unusable> {
    if let Some(found) = terraform::read(text, resource) {
        return found;
    }
    from_text(text, "it", resource)
}

/// `subject` is what an error calls the text.
fn from_text(text: &str, subject: &str, resource: Option<&str>) -> Result<Secrets, Unusable> {
    match yaml::read(text) {
        Ok(documents) => from_documents(documents, resource),
        Err(error) => Err(Unusable::because(format!("{subject} has {error}"))),
    }
}

fn from_documents(documents: Vec<Yaml>, resource: Option<&str>) -> Result<Secrets, Unusable> {
    let with = |key: &str| {
        documents
            .iter()
            .find(|document| document.get(key).is_some())
    };
    if let Some(found) = terraform::search(&documents, resource) {
        return found;
    }
    if resource.is_some() {
        return Err(Unusable::new(
            "it is not a Terraform or OpenTofu state",
            "leave out --resource",
        ));
    }
    if with("contexts").is_some() {
        return Err(Unusable::because(
            "it is a talosconfig or a kubeconfig, which holds no key of a CA",
        ));
    }
    if let Some(bundle) = with("certs") {
        return Secrets::from_document(bundle).map_err(Unusable::because);
    }
    if let Some(main) = with("machine") {
        if main.text_at("machine.type") == Some("worker") {
            return Err(Unusable::because(
                "it is a worker's config, which holds no key of a CA",
            ));
        }
        let config = MachineConfig { documents };
        return Secrets::from_fields(|path| in_config(&config, path)).map_err(Unusable::because);
    }
    // As `talosctl get machineconfig -o yaml` prints it.
    match with("metadata").and_then(|resource| resource.get("spec")) {
        Some(Yaml::Text(text)) => from_text(text, "its spec", None),
        Some(spec) => from_documents(vec![spec.clone()], None),
        None if documents.is_empty() => Err(Unusable::because("it is empty")),
        None => Err(Unusable::because("it holds no Talos secrets")),
    }
}

fn in_config(config: &MachineConfig, field: &str) -> Option<String> {
    let legacy = IN_MAIN
        .iter()
        .find_map(|(ours, theirs)| Some(format!("{theirs}{}", field.strip_prefix(ours)?)));
    if let Some(value) = config.text(&legacy?) {
        return Some(value.to_owned());
    }
    if let Some(name) = field.strip_prefix("secrets.")
        && let Some(provider) = name.strip_suffix("encryptionsecret")
    {
        return encryption_key(config, provider).map(str::to_owned);
    }
    let (_, kind, path) = IN_DOCUMENTS.iter().find(|(ours, ..)| *ours == field)?;
    let value = config.text_in(kind, path)?;
    Some(if field.starts_with("certs.") {
        BASE64_STANDARD.encode(value)
    } else {
        value.to_owned()
    })
}

/// The first key of this provider in the document of Talos 1.14.
fn encryption_key<'a>(config: &'a MachineConfig, provider: &str) -> Option<&'a str> {
    for resource in config
        .document("KubeEtcdEncryptionConfig")?
        .items_at("config.resources")
    {
        for entry in resource.items_at("providers") {
            if let Some(keys) = entry.at(&format!("{provider}.keys")) {
                return keys.items().first()?.text_at("secret");
            }
        }
    }
    None
}
