//! The provisioner's ConfigMap and a StorageClass, and the folder that they give a claim.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::NAMESPACE;
use crate::config::sections;
use crate::kube::client::{Client, Metadata};

pub const CONFIG_MAP: &str = "local-path-config";
const OTHER_NODES: &str = "DEFAULT_PATH_FOR_NON_LISTED_NODES";

sections! {
    struct Class {
        metadata: Metadata,
        parameters: BTreeMap<String, String>,
        reclaim_policy: String,
    }
    struct ConfigMap {
        data: BTreeMap<String, String>,
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct ConfigFile {
    node_path_map: Vec<NodePaths>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NodePaths {
    node: String,
    #[serde(default)]
    paths: Vec<PathBuf>,
}

pub struct Settings {
    /// By node.
    paths: BTreeMap<String, Vec<PathBuf>>,
    pub helper_pod: Value,
}

/// Fills in the three fields of a pattern that are modelled.
fn expand(pattern: &str, claim: &Metadata, volume: &str) -> Result<String> {
    let mut parts = pattern.split("{{");
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (field, rest) = part.split_once("}}").context("pathPattern lacks a }}")?;
        text += match field.trim() {
            ".PVC.Namespace" => &claim.namespace,
            ".PVC.Name" => &claim.name,
            ".PVName" => volume,
            other => bail!("the stand-in cannot evaluate {other:?}"),
        };
        text += rest;
    }
    Ok(text)
}

impl Class {
    fn folder(&self, claim: &Metadata, volume: &str) -> Result<PathBuf> {
        let Metadata {
            namespace, name, ..
        } = claim;
        if let Some(other) = self.parameters.keys().find(|key| *key != "pathPattern") {
            bail!("the stand-in does not know the parameter {other}");
        }
        let Some(pattern) = self.parameters.get("pathPattern") else {
            return Ok(format!("{volume}_{namespace}_{name}").into());
        };
        let folder = expand(pattern, claim, volume)?;
        let parts = Path::new(&folder).components();
        ensure!(
            folder.starts_with(&format!("{namespace}/{name}/"))
                && !parts.clone().any(|it| it == Component::ParentDir),
            "pathPattern gives {folder}, which is not in {namespace}/{name}/"
        );
        Ok(parts.collect())
    }
}

impl Settings {
    pub async fn read(api: &Client) -> Result<Self> {
        let path = format!("/api/v1/namespaces/{NAMESPACE}/configmaps/{CONFIG_MAP}");
        let data = api.get::<ConfigMap>(&path).await?.unwrap_or_default().data;
        for key in ["config.json", "helperPod.yaml", "setup", "teardown"] {
            ensure!(data.contains_key(key), "{CONFIG_MAP} has no {key}");
        }
        let file: ConfigFile = serde_json::from_str(&data["config.json"]).context("config.json")?;
        let mut paths = BTreeMap::new();
        for NodePaths { node, paths: own } in file.node_path_map {
            let usable = own
                .iter()
                .all(|it| it.is_absolute() && it.parent().is_some());
            ensure!(usable, "the paths of {node} must be below /");
            ensure!(!paths.contains_key(&node), "{node} is listed twice");
            paths.insert(node, own);
        }
        let helper_pod =
            serde_saphyr::from_str(&data["helperPod.yaml"]).context("helperPod.yaml")?;
        Ok(Self { paths, helper_pod })
    }

    /// Where on `node` the claim's volume goes.
    pub fn path(
        &self,
        class: &Class,
        claim: &Metadata,
        volume: &str,
        node: &str,
    ) -> Result<String> {
        let paths = self.paths.get(node).or(self.paths.get(OTHER_NODES));
        let base = paths.and_then(|paths| paths.first());
        let base = base.with_context(|| format!("no local path available on node {node}"))?;
        Ok(base
            .join(class.folder(claim, volume)?)
            .display()
            .to_string())
    }
}
