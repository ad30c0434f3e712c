//! The bootstrap manifests. A control plane creates what is missing, and never updates or deletes.

mod stock;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
pub use stock::BOOTSTRAPPERS;

use super::client::{Client, LOCAL};
use crate::config::{Config, sections};
use crate::node::{Node, State};
use crate::release::Release;
use crate::sys;

const CONTROLLER: &str = "k8s.ManifestApplyController";
const MANAGER: &str = "talos";
const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";
/// From Talos 1.13, what this ConfigMap lists is not created again, even if it has been deleted.
const INVENTORY: &str = "talos-bootstrap-manifests-inventory";

sections! {
    struct Discovery {
        resources: Vec<Kind>,
    }
    struct Kind {
        name: String,
        kind: String,
        namespaced: bool,
    }
    struct Inventory {
        data: BTreeMap<String, String>,
    }
}

fn parse(contents: &str) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    for document in serde_saphyr::from_multiple::<Value>(contents)? {
        match &document["items"] {
            _ if document.is_null() || document == json!({}) => {}
            Value::Array(items) => objects.extend(items.iter().cloned()),
            _ => objects.push(document),
        }
    }
    anyhow::ensure!(
        objects.iter().all(|object| object["kind"].is_string()),
        "Object 'Kind' is missing"
    );
    Ok(objects)
}

/// The objects of each manifest, by its id. An inline one that cannot be read has an error instead.
pub fn all(config: &Config, release: &Release) -> BTreeMap<String, Result<Vec<Value>>> {
    let stock = stock::manifests(config, release)
        .into_iter()
        .map(|(id, objects)| (id.to_owned(), Ok(objects)));
    let inline = config.cluster.inline_manifests.iter();
    stock
        .chain(inline.map(|manifest| (format!("99-{}", manifest.name), parse(&manifest.contents))))
        .collect()
}

struct Applier<'a> {
    node: &'a Node,
    api: &'a Client,
    /// By API version.
    kinds: BTreeMap<String, Vec<Kind>>,
    inventory: Option<BTreeMap<String, String>>,
}

impl Applier<'_> {
    async fn create(&mut self, mut object: Value) -> Result<()> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let [version, kind, name, namespace] = [
            &object["apiVersion"],
            &object["kind"],
            &object["metadata"]["name"],
            &object["metadata"]["namespace"],
        ]
        .map(text);
        let (group, _) = version.split_once('/').unwrap_or_default();
        let title = format!(
            "{}{version}/{kind}/{name}",
            if group.is_empty() { "/" } else { "" }
        );
        let root = format!(
            "/{}/{version}",
            if group.is_empty() { "api" } else { "apis" }
        );
        if !self.kinds.contains_key(&version) {
            let found = self.api.get::<Discovery>(&root).await?.unwrap_or_default();
            self.kinds.insert(version.clone(), found.resources);
        }
        let mapping = (self.kinds[&version]
            .iter()
            .find(|known| known.kind == kind && !known.name.contains('/')))
        .with_context(|| {
            format!("error creating mapping for object {title}: no matches for kind {kind:?}")
        })?;
        let namespace = match (mapping.namespaced, namespace.as_str()) {
            (false, _) => "",
            (true, "") => "default",
            (true, given) => given,
        };
        let scope = if mapping.namespaced {
            format!("/namespaces/{namespace}")
        } else {
            String::new()
        };
        let collection = format!("{root}{scope}/{}", mapping.name);
        let (path, key) = (
            format!("{collection}/{name}"),
            format!("{namespace}_{name}_{group}_{kind}").replace(':', "__"),
        );
        if self
            .inventory
            .as_ref()
            .is_some_and(|listed| listed.contains_key(&key))
        {
            return Ok(());
        }
        if self.api.get::<IgnoredAny>(&path).await?.is_none() {
            let created = if self.inventory.is_some() {
                object["metadata"]["annotations"]["config.k8s.io/owning-inventory"] =
                    INVENTORY.into();
                self.api.apply(&path, MANAGER, &object).await
            } else {
                self.api
                    .create(&format!("{collection}?fieldManager={MANAGER}"), &object)
                    .await
            };
            created.with_context(|| format!("error creating {title}"))?;
            self.node
                .controller_says(CONTROLLER, &format!("created {title}"), None);
        }
        if let Some(listed) = &mut self.inventory {
            listed.insert(key, String::new());
        }
        Ok(())
    }
}

/// Goes on past an object that is refused, and returns the first refusal.
async fn apply(node: &Node, api: &Client, objects: &[Value]) -> Result<()> {
    let path = format!("{CONFIG_MAPS}/{INVENTORY}");
    let listed = match node.release.minor {
        ..13 => None,
        _ => Some(api.get::<Inventory>(&path).await?.unwrap_or_default().data),
    };
    let mut applier = Applier {
        node,
        api,
        kinds: BTreeMap::new(),
        inventory: listed.clone(),
    };
    let mut outcome = Ok(());
    for object in objects {
        outcome = outcome.and(applier.create(object.clone()).await);
    }
    if applier.inventory != listed {
        api.create(CONFIG_MAPS, &json!({"metadata": {"name": INVENTORY}}))
            .await?;
        api.merge(&path, &json!({"data": applier.inventory}))
            .await?;
    }
    outcome
}

async fn serve(node: &Node, config: Arc<Config>) -> Result<()> {
    let mut objects = Vec::new();
    for (id, manifest) in all(&config, &node.release) {
        match manifest {
            Ok(more) => objects.extend(more),
            Err(error) => {
                let error = format!("error updating manifests: {id}: {error:#}");
                node.controller_says(
                    "k8s.ExtraManifestController",
                    "controller failed",
                    Some(&error),
                );
            }
        }
    }
    objects.sort_by_key(|object| {
        (
            object["kind"] != "Namespace",
            object["kind"] != "CustomResourceDefinition",
        )
    });
    let api = Client::admin(&config.cluster.ca, LOCAL)?;
    let mut backoff = 200;
    while let Err(error) = apply(node, &api, &objects).await {
        node.controller_says(CONTROLLER, "controller failed", Some(&format!("{error:#}")));
        sys::pause(backoff).await;
        backoff = (backoff * 2).min(30_000);
    }
    Ok(())
}

pub async fn run(node: &Node) {
    let spec = |state: &State| {
        state
            .config
            .clone()
            .filter(|_| state.apiserver_ready && !state.left_etcd)
    };
    node.keep("manifests", spec, async |config| serve(node, config).await)
        .await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_unwrapped_and_empty_documents_dropped() {
        let objects =
            parse("# note\n---\nkind: List\nitems: [{kind: A}, {kind: B}]\n---\n{}\n---\nkind: C")
                .unwrap();
        assert_eq!(
            Vec::from_iter(objects.iter().map(|object| &object["kind"])),
            ["A", "B", "C"]
        );
        assert!(parse("name: x").is_err());
    }
}
