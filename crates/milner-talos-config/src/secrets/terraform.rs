//! Finds Terraform's `machine_secrets`: by its resource in a state or in the output of `show -json`, and
//! by its shape anywhere else.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::Secrets;
use super::unusable::Unusable;
use crate::yaml::{self, Yaml};

const TYPE: &str = "talos_machine_secrets";
const PULL: &str = "in the folder of the Terraform code, import `<(tofu state pull)` or `<(terraform state pull)` instead";

/// How a path in `secrets.yaml` is spelt in the provider's schema.
const SPELLINGS: &[(&str, &str)] = &[
    ("bootstraptoken", "bootstrap_token"),
    ("encryptionsecret", "_encryption_secret"),
    ("k8saggregator", "k8s_aggregator"),
    ("k8sserviceaccount", "k8s_serviceaccount"),
    (".crt", ".cert"),
];

/// A key that only the provider's spelling has.
const TELLTALE: &str = "k8s_aggregator";

/// The address of each object, with its secrets or with what is wrong with it.
type Found = Vec<(String, Result<Secrets, String>)>;

#[derive(Deserialize)]
struct State {
    resources: Option<Vec<Resource>>,
    values: Option<Shown>,
    encrypted_data: Option<IgnoredAny>,
    backend: Option<IgnoredAny>,
    terraform_version: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Resource {
    module: Option<String>,
    #[serde(rename = "type")]
    kind: String,
    name: String,
    #[serde(default)]
    instances: Vec<Instance>,
}

#[derive(Deserialize)]
struct Instance {
    /// A number with `count`, and text with `for_each`.
    index_key: Option<Value>,
    /// Replaced already, and about to be destroyed.
    deposed: Option<IgnoredAny>,
    #[serde(default)]
    attributes: Attributes,
}

#[derive(Default, Deserialize)]
struct Attributes {
    #[serde(default)]
    machine_secrets: Value,
}

#[derive(Deserialize)]
struct Shown {
    root_module: Module,
}

#[derive(Deserialize)]
struct Module {
    #[serde(default)]
    resources: Vec<ShownResource>,
    #[serde(default)]
    child_modules: Vec<Module>,
}

#[derive(Deserialize)]
struct ShownResource {
    address: String,
    #[serde(rename = "type")]
    kind: String,
    deposed_key: Option<IgnoredAny>,
    #[serde(default)]
    values: Attributes,
}

/// `None` unless the text is a state.
pub(super) fn read(text: &str, wanted: Option<&str>) -> Option<Result<Secrets, Unusable>> {
    let state: State = serde_json::from_str(text).ok()?;
    if state.encrypted_data.is_some() {
        return Some(Err(Unusable::new(
            "it is an encrypted OpenTofu state",
            PULL,
        )));
    }
    if state.backend.is_some() {
        return Some(Err(Unusable::new(
            "it only says which backend holds the state",
            PULL,
        )));
    }
    if state.resources.is_none() && state.terraform_version.is_none() {
        return None;
    }
    let mut found = Vec::new();
    for resource in state.resources.unwrap_or_default() {
        collect_instances(resource, &mut found);
    }
    if let Some(shown) = state.values {
        collect_shown(shown.root_module, &mut found);
    }
    // Secrets that were made elsewhere are still in the data sources and outputs that use them.
    if found.is_empty() {
        collect_in_text(text, "", &mut found);
    }
    Some(choose(found, wanted))
}

/// `None` unless there is such an object in these documents, at any depth.
pub(super) fn search(
    documents: &[Yaml],
    wanted: Option<&str>,
) -> Option<Result<Secrets, Unusable>> {
    let mut found = Vec::new();
    for document in documents {
        collect_objects(document, "", &mut found);
    }
    (!found.is_empty()).then(|| choose(found, wanted))
}

/// An object's address is its path, such as `.data.machine_secrets`.
fn collect_objects(value: &Yaml, path: &str, found: &mut Found) {
    if value.at(&format!("certs.{TELLTALE}")).is_some() {
        let address = if path.is_empty() { "." } else { path };
        let secrets = Secrets::from_fields(|path| value.text_at(&spelt(path)).map(str::to_owned));
        return found.push((address.to_owned(), secrets));
    }
    for (key, child) in value.entries() {
        // `show -json` mirrors each object there, with `true` for its secrets.
        if key != "sensitive_values" {
            collect_objects(child, &format!("{path}.{key}"), found);
        }
    }
    for (index, item) in value.items().iter().enumerate() {
        collect_objects(item, &format!("{path}[{index}]"), found);
    }
    // A secret manager keeps it as the text that `jsonencode` or `yamlencode` gives.
    if let Some(text) = value.text() {
        collect_in_text(text, path, found);
    }
}

fn collect_in_text(text: &str, path: &str, found: &mut Found) {
    if !text.contains(TELLTALE) {
        return;
    }
    for document in yaml::read(text).unwrap_or_default() {
        if document.has_children() {
            collect_objects(&document, path, found);
        }
    }
}

fn collect_instances(resource: Resource, found: &mut Found) {
    let module = resource
        .module
        .map(|module| module + ".")
        .unwrap_or_default();
    for instance in resource.instances {
        if resource.kind == TYPE && instance.deposed.is_none() {
            let index = instance
                .index_key
                .map(|key| format!("[{key}]"))
                .unwrap_or_default();
            found.push((
                format!("{module}{TYPE}.{}{index}", resource.name),
                decode(&instance.attributes),
            ));
        }
    }
}

fn collect_shown(module: Module, found: &mut Found) {
    for resource in module.resources {
        if resource.kind == TYPE && resource.deposed_key.is_none() {
            found.push((resource.address, decode(&resource.values)));
        }
    }
    for child in module.child_modules.into_iter().rev() {
        collect_shown(child, found);
    }
}

fn choose(found: Found, wanted: Option<&str>) -> Result<Secrets, Unusable> {
    let mut addresses = Vec::new();
    let mut chosen = Vec::new();
    for (address, secrets) in found {
        if wanted.unwrap_or(&address) == address {
            let damaged = |why| Unusable::because(format!("`{address}` in it is damaged: {why}"));
            chosen.push(secrets.map_err(damaged)?);
        }
        addresses.push(address);
    }
    let addresses = addresses.join(", ");
    let pick = "pick one: `milner-talos secrets import FILE --resource ADDRESS`";
    match chosen.as_slice() {
        [] if addresses.is_empty() => Err(Unusable::new(
            format!("the state has no {TYPE}"),
            "if it was destroyed, terraform.tfstate.backup may still have it",
        )),
        [] => Err(Unusable::new(
            format!("it has no {}, only {addresses}", wanted.unwrap_or_default()),
            pick,
        )),
        [first, others @ ..] if others.iter().all(|other| other.same_as(first)) => {
            Ok(first.clone())
        }
        _ => Err(Unusable::new(
            format!("it holds the secrets of several clusters: {addresses}"),
            pick,
        )),
    }
}

fn decode(attributes: &Attributes) -> Result<Secrets, String> {
    match &attributes.machine_secrets {
        // Version 0.1 of the provider kept the text of a secrets.yaml.
        Value::String(text) => Secrets::parse(text),
        fields => Secrets::from_fields(|path| attribute(fields, path)),
    }
}

/// The value for a path in `secrets.yaml`.
fn attribute(fields: &Value, path: &str) -> Option<String> {
    let pointer = format!("/{}", spelt(path).replace('.', "/"));
    let text = fields.pointer(&pointer)?.as_str()?;
    (!text.is_empty()).then_some(text.to_owned())
}

fn spelt(path: &str) -> String {
    let mut path = path.to_owned();
    for (ours, theirs) in SPELLINGS {
        path = path.replace(ours, theirs);
    }
    path
}
