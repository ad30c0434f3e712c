//! What Talos renders and pulls for Kubernetes: static pods, images and bootstrap manifests.

use std::time::Duration;

use milner_model::images::{Component, ImageRef};
use milner_wire::common::ContainerdNamespace;
use milner_wire::{cosi, machine};
use prost_types::value::Kind;
use serde_json::Value;

use super::client::Client;
use crate::call::{CallResult, Failure, unless};
use crate::kubernetes::{Manifests, PodVersion};

impl Client {
    /// A component's pod as Talos renders it now; `None` if it is disabled, or etcd is not up yet.
    pub async fn static_pod(&self, component: Component) -> CallResult<Option<PodVersion>> {
        let kind = "StaticPods.kubernetes.talos.dev";
        let id = component.to_string();
        let found =
            self.connection
                .resource::<cosi::StaticPodSpec>("read a static pod", "k8s", kind, &id);
        let Some(spec) = unless(Failure::NotFound, found.await)? else {
            return Ok(None);
        };
        let mut pod = json(spec.pod.map(Kind::StructValue));
        let metadata = serde_json::from_value(pod["metadata"].take()).ok();
        Ok(metadata.as_ref().map(PodVersion::of))
    }

    /// Fetches a component's image ahead of time.
    pub async fn pull_component(
        &self,
        component: Component,
        image: &ImageRef,
        limit: Duration,
    ) -> CallResult<()> {
        let namespace = match component {
            Component::Kubelet => ContainerdNamespace::NsSystem,
            _ => ContainerdNamespace::NsCri,
        };
        let request = machine::ImagePullRequest {
            namespace: namespace.into(),
            reference: image.to_string(),
        };
        let action = format!("pull {image}");
        let pulled = self
            .connection
            .call(&action, limit, self.machine().image_pull(request))
            .await;
        // Talos 1.18 is to drop that call, and the one that replaces it came with 1.13.
        if unless(Failure::Unsupported, pulled)?.is_none() {
            self.pull(namespace, image, limit).await?;
        }
        Ok(())
    }

    /// The bootstrap manifests as this control plane renders them now. Talos creates their objects
    /// but never updates them.
    pub async fn manifests(&self) -> CallResult<Manifests> {
        let action = "read the bootstrap manifests";
        let kind = "Manifests.kubernetes.talos.dev";
        let all: Vec<cosi::ManifestSpec> = self
            .connection
            .resources(action, "controlplane", kind)
            .await?;
        let mut objects = Vec::new();
        for item in all.into_iter().flat_map(|manifest| manifest.items) {
            if let Some(object) = item.object {
                objects.push(json(Some(Kind::StructValue(object))));
            }
        }
        let detail = "one of them is not a Kubernetes object";
        Manifests::new(objects).ok_or(self.connection.error(Failure::Other, action, detail))
    }
}

fn json(kind: Option<Kind>) -> Value {
    match kind {
        None | Some(Kind::NullValue(_)) => Value::Null,
        // Protobuf has only doubles, and Kubernetes refuses `2.0` for a count.
        Some(Kind::NumberValue(number)) if number.fract() == 0.0 => (number as i64).into(),
        Some(Kind::NumberValue(number)) => number.into(),
        Some(Kind::StringValue(text)) => text.into(),
        Some(Kind::BoolValue(flag)) => flag.into(),
        Some(Kind::ListValue(list)) => list
            .values
            .into_iter()
            .map(|value| json(value.kind))
            .collect(),
        Some(Kind::StructValue(map)) => map
            .fields
            .into_iter()
            .map(|(key, value)| (key, json(value.kind)))
            .collect(),
    }
}
