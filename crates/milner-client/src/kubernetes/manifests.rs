//! Brings the objects of Talos's bootstrap manifests up to date, as `talosctl upgrade-k8s` does. It deletes none.

use std::collections::HashMap;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use kube::ResourceExt;
use kube::api::{DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::discovery::{Scope, pinned_kind};
use serde_json::Value;

use super::Api;
use crate::call::CallResult;

/// Talos's own names. Under them, a field that has left a manifest leaves its object too.
const MANAGER: &str = "talos";
const INVENTORY: (&str, &str) = ("config.k8s.io/owning-inventory", "talos-bootstrap-manifests-inventory");

/// Namespaces and definitions come first. It holds secrets, so it has no `Debug`.
pub struct Manifests(Vec<(GroupVersionKind, DynamicObject)>);

/// A workload whose pods are being replaced.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rollout {
    is_daemon_set: bool,
    namespace: String,
    name: String,
}

fn is_proxy(kind: &GroupVersionKind, object: &DynamicObject) -> bool {
    kind.kind == "DaemonSet" && object.name_any() == "kube-proxy"
}

impl Manifests {
    /// `None` if one of them lacks a kind or a name.
    pub(crate) fn new(objects: impl Iterator<Item = Value>) -> Option<Self> {
        let typed = |value| {
            let object: DynamicObject = serde_json::from_value(value).ok()?;
            object.metadata.name.as_ref()?;
            Some((GroupVersionKind::try_from(object.types.as_ref()?).ok()?, object))
        };
        let mut objects = objects.map(typed).collect::<Option<Vec<_>>>()?;
        objects.sort_by_key(|(kind, _)| (kind.kind != "Namespace", kind.kind != "CustomResourceDefinition"));
        Some(Self(objects))
    }

    /// `None` where kube-proxy is turned off.
    pub fn proxy_image(&self) -> Option<&str> {
        let (_, proxy) = self.0.iter().find(|(kind, object)| is_proxy(kind, object))?;
        proxy.data.pointer("/spec/template/spec/containers/0/image")?.as_str()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Api {
    /// Returns kube-proxy and the workloads that this changed.
    pub async fn apply_manifests(&self, manifests: &Manifests) -> CallResult<Vec<Rollout>> {
        let (mut kinds, mut rollouts) = (HashMap::new(), Vec::new());
        for (kind, object) in &manifests.0 {
            let (mut object, name) = (object.clone(), object.name_any());
            let action = format!("apply the {} {name}", kind.kind);
            let (resource, capabilities) = match kinds.get(kind).cloned() {
                Some(known) => known,
                None => self.call(&action, pinned_kind(&self.client, kind)).await?,
            };
            let namespace =
                object.metadata.namespace.take().filter(|it| !it.is_empty()).unwrap_or_else(|| "default".into());
            let api = match capabilities.scope {
                Scope::Cluster => kube::Api::<DynamicObject>::all_with(self.client.clone(), &resource),
                Scope::Namespaced => kube::Api::namespaced_with(self.client.clone(), &namespace, &resource),
            };
            kinds.insert(kind, (resource, capabilities));
            object.annotations_mut().insert(INVENTORY.0.into(), INVENTORY.1.into());
            let (params, patch) = (PatchParams::apply(MANAGER).force(), Patch::Apply(&object));
            let applied = self.call(&action, api.patch(&name, &params, &patch)).await?;

            let observed = applied.data.pointer("/status/observedGeneration").and_then(Value::as_i64);
            let is_workload = kind.group == "apps" && ["DaemonSet", "Deployment"].contains(&kind.kind.as_str());
            if is_workload && (observed < applied.metadata.generation || is_proxy(kind, &object)) {
                rollouts.push(Rollout { is_daemon_set: kind.kind == "DaemonSet", namespace, name });
            }
        }
        Ok(rollouts)
    }

    /// Why a workload's pods are not all new and available yet.
    pub async fn rollout_trouble(
        &self,
        Rollout { is_daemon_set, namespace, name }: &Rollout,
    ) -> CallResult<Option<String>> {
        let (client, action) = (self.client.clone(), format!("read the rollout of {name}"));
        let (is_seen, wanted, updated, available) = if *is_daemon_set {
            let it = self.call(&action, kube::Api::<DaemonSet>::namespaced(client, namespace).get(name)).await?;
            let status = it.status.unwrap_or_default();
            let is_seen = status.observed_generation >= it.metadata.generation;
            // With this strategy, replacing the pods is left to the user.
            let is_manual = it.spec.and_then(|spec| spec.update_strategy?.type_).is_some_and(|it| it == "OnDelete");
            let wanted = if is_manual { 0 } else { status.desired_number_scheduled };
            (is_seen, wanted, status.updated_number_scheduled, status.number_available)
        } else {
            let it = self.call(&action, kube::Api::<Deployment>::namespaced(client, namespace).get(name)).await?;
            let status = it.status.unwrap_or_default();
            // Old pods count too, until they are gone.
            let wanted = it.spec.and_then(|spec| spec.replicas).max(status.replicas).unwrap_or_default();
            (
                status.observed_generation >= it.metadata.generation,
                wanted,
                status.updated_replicas,
                status.available_replicas,
            )
        };
        let done = updated.min(available).filter(|_| is_seen).unwrap_or_default();
        Ok((!is_seen || done < wanted)
            .then(|| format!("{namespace}/{name} is rolling out: {done} of {wanted} pods are new and available")))
    }
}
