//! Brings the objects of Talos's bootstrap manifests up to date, as `talosctl upgrade-k8s` does. It deletes none.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use kube::ResourceExt;
use kube::api::{DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::discovery::{Scope, pinned_kind};
use serde_json::Value;

use super::api::Api;
use crate::call::CallResult;

/// Talos's own names. Under them, a field that has left a manifest leaves its object too.
const MANAGER: &str = "talos";
const INVENTORY: (&str, &str) = (
    "config.k8s.io/owning-inventory",
    "talos-bootstrap-manifests-inventory",
);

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

    pub(super) fn lists(&self, kind: &str, name: &str) -> bool {
        let mut objects = self.0.iter();
        objects.any(|(own, object)| own.kind == kind && object.name_any() == name)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Api {
    /// Returns kube-proxy and the workloads that this changed.
    pub async fn apply_manifests(&self, manifests: &Manifests) -> CallResult<Vec<Rollout>> {
        let params = PatchParams::apply(MANAGER).force();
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
            object
                .annotations_mut()
                .insert(INVENTORY.0.into(), INVENTORY.1.into());
            let patch = Patch::Apply(&object);
            let applied = self
                .call(&action, api.patch(&name, &params, &patch))
                .await?;
            if rolls_out(kind, &applied) {
                let is_daemon_set = kind.kind == "DaemonSet";
                rollouts.push(Rollout {
                    is_daemon_set,
                    namespace,
                    name,
                });
            }
        }
        Ok(rollouts)
    }

    /// Why a workload's pods are not all new and available yet.
    pub async fn rollout_trouble(&self, rollout: &Rollout) -> CallResult<Option<String>> {
        let Rollout {
            namespace, name, ..
        } = rollout;
        let client = self.client.clone();
        let action = format!("read the rollout of {name}");
        let progress = if rollout.is_daemon_set {
            let api = kube::Api::namespaced(client, namespace);
            Progress::of_daemon_set(self.call(&action, api.get(name)).await?)
        } else {
            let api = kube::Api::namespaced(client, namespace);
            Progress::of_deployment(self.call(&action, api.get(name)).await?)
        };
        let wanted = progress.wanted;
        let done = match progress.done {
            _ if !progress.is_observed => 0,
            done if done >= wanted => return Ok(None),
            done => done,
        };
        Ok(Some(format!(
            "{namespace}/{name} is rolling out: {done} of {wanted} pods are new and available"
        )))
    }
}

fn rolls_out(kind: &GroupVersionKind, applied: &DynamicObject) -> bool {
    let is_workload =
        kind.group == "apps" && ["DaemonSet", "Deployment"].contains(&kind.kind.as_str());
    let observed = applied.data["status"]["observedGeneration"].as_i64();
    is_workload && (observed < applied.metadata.generation || is_proxy(kind, applied))
}

/// How far a rollout has come, in pods.
struct Progress {
    /// Its controller has seen the change. Until then the counts are of the old pods.
    is_observed: bool,
    wanted: i32,
    /// Both new and available.
    done: i32,
}

impl Progress {
    fn of_daemon_set(set: DaemonSet) -> Self {
        let status = set.status.unwrap_or_default();
        let strategy = set.spec.and_then(|spec| spec.update_strategy?.type_);
        let wanted = match strategy.as_deref() {
            // Replacing the pods is left to the user.
            Some("OnDelete") => 0,
            _ => status.desired_number_scheduled,
        };
        let done = status.updated_number_scheduled.min(status.number_available);
        Self {
            is_observed: status.observed_generation >= set.metadata.generation,
            wanted,
            done: done.unwrap_or(0),
        }
    }

    fn of_deployment(deployment: Deployment) -> Self {
        let status = deployment.status.unwrap_or_default();
        let replicas = deployment.spec.and_then(|spec| spec.replicas);
        let done = status.updated_replicas.min(status.available_replicas);
        Self {
            is_observed: status.observed_generation >= deployment.metadata.generation,
            // Old pods count too, until they are gone.
            wanted: replicas.max(status.replicas).unwrap_or(0),
            done: done.unwrap_or(0),
        }
    }
}
