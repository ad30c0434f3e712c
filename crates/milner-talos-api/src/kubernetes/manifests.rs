//! Brings the objects of Talos's bootstrap manifests up to date, as `talosctl upgrade-k8s` does. It deletes none.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use kube::ResourceExt;
use kube::api::{DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::discovery::{Scope, pinned_kind};
use serde_json::Value;

use super::api::Api;
use super::marks::{self, MILNER, RELEASE_NAME, TALOS, TALOS_INVENTORY};
use super::workloads::Workload;
use crate::call::CallResult;

/// Namespaces and definitions come first. It holds secrets, so it has no `Debug`.
pub struct Manifests(Vec<(GroupVersionKind, DynamicObject)>);

fn is_proxy(kind: &GroupVersionKind, object: &DynamicObject) -> bool {
    kind.kind == "DaemonSet" && object.name_any() == "kube-proxy"
}

impl Manifests {
    /// `None` if one of them lacks a kind or a name.
    pub(crate) fn new(values: Vec<Value>) -> Option<Self> {
        let mut objects = Vec::new();
        for value in values {
            let object: DynamicObject = serde_json::from_value(value).ok()?;
            object.metadata.name.as_ref()?;
            let kind = GroupVersionKind::try_from(object.types.as_ref()?).ok()?;
            objects.push((kind, object));
        }
        objects.sort_by_key(|(kind, _)| match kind.kind.as_str() {
            "Namespace" => 0,
            "CustomResourceDefinition" => 1,
            _ => 2,
        });
        Some(Self(objects))
    }

    /// `None` where kube-proxy is turned off.
    pub fn proxy_image(&self) -> Option<&str> {
        let (_, proxy) = self
            .0
            .iter()
            .find(|(kind, object)| is_proxy(kind, object))?;
        proxy
            .data
            .pointer("/spec/template/spec/containers/0/image")?
            .as_str()
    }

    pub fn lists(&self, kind: &str, namespace: Option<&str>, name: &str) -> bool {
        self.0.iter().any(|(own, object)| {
            let written = object.namespace().filter(|it| !it.is_empty());
            let is_there = namespace.is_none_or(|it| it == written.as_deref().unwrap_or("default"));
            own.kind == kind && object.name_any() == name && is_there
        })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Api {
    /// Returns kube-proxy and the workloads that this changed. What a manifest of the user's or a chart has
    /// taken over stays as it is.
    pub async fn apply_manifests(&self, manifests: &Manifests) -> CallResult<Vec<Workload>> {
        let params = PatchParams::apply(TALOS).force();
        let mut discovered = HashMap::new();
        let mut rollouts = Vec::new();
        for (kind, object) in &manifests.0 {
            let name = object.name_any();
            let action = format!("apply the {} {name}", kind.kind);
            let (resource, capabilities) = match discovered.entry(kind) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    new.insert(self.call(&action, pinned_kind(&self.client, kind)).await?)
                }
            };
            let mut object = object.clone();
            let namespace = match object.metadata.namespace.take() {
                Some(namespace) if !namespace.is_empty() => namespace,
                _ => "default".into(),
            };
            let client = self.client.clone();
            let api: kube::Api<DynamicObject> = match capabilities.scope {
                Scope::Cluster => kube::Api::all_with(client, resource),
                Scope::Namespaced => kube::Api::namespaced_with(client, &namespace, resource),
            };
            if let Some(live) = self.call(&action, api.get_metadata_opt(&name)).await?
                && (marks::has_manager(&live.metadata, MILNER)
                    || marks::annotation(&live.metadata, RELEASE_NAME).is_some())
            {
                continue;
            }
            object
                .annotations_mut()
                .insert(TALOS_INVENTORY.0.into(), TALOS_INVENTORY.1.into());
            let patch = Patch::Apply(&object);
            let applied = self
                .call(&action, api.patch(&name, &params, &patch))
                .await?;
            if rolls_out(kind, &applied) {
                rollouts.extend(Workload::new(&kind.group, &kind.kind, &namespace, &name));
            }
        }
        Ok(rollouts)
    }
}

fn rolls_out(kind: &GroupVersionKind, applied: &DynamicObject) -> bool {
    let is_workload =
        kind.group == "apps" && ["DaemonSet", "Deployment"].contains(&kind.kind.as_str());
    let observed = applied.data["status"]["observedGeneration"].as_i64();
    is_workload && (observed < applied.metadata.generation || is_proxy(kind, applied))
}
