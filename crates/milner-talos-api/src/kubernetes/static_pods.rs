//! The control plane's pods, as their kubelets mirror them.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, ObjectMeta};
use milner_model::images::{Component, ImageRef};

use super::api::Api;
use crate::call::CallResult;

/// The annotations in which Talos counts the changes to a static pod's settings, files and secrets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodVersion(BTreeMap<String, String>);

impl PodVersion {
    pub(crate) fn of(metadata: &ObjectMeta) -> Self {
        let mut annotations = metadata.annotations.clone().unwrap_or_default();
        annotations.retain(|key, _| key.starts_with("talos.dev/"));
        Self(annotations)
    }
}

impl Api {
    /// Why a node's component does not yet run this image and answer.
    pub async fn static_pod_trouble(
        &self,
        node: &str,
        component: Component,
        image: &ImageRef,
    ) -> CallResult<Option<String>> {
        for pod in self.mirror_pods(node, component).await? {
            let mut containers = pod.spec.iter().flat_map(|spec| &spec.containers);
            if containers.any(|container| container.image.as_ref() == Some(&image.0)) {
                return Ok(why_not_ready(component, pod));
            }
        }
        Ok(Some(format!("{component} does not run {image} yet")))
    }

    /// Why a node's component does not yet run with these settings and answer.
    pub async fn static_pod_lag(
        &self,
        node: &str,
        component: Component,
        version: &PodVersion,
    ) -> CallResult<Option<String>> {
        for pod in self.mirror_pods(node, component).await? {
            if PodVersion::of(&pod.metadata) == *version {
                return Ok(why_not_ready(component, pod));
            }
        }
        Ok(Some(format!(
            "{component} does not run with its new settings yet"
        )))
    }

    async fn mirror_pods(&self, node: &str, component: Component) -> CallResult<Vec<Pod>> {
        let api = kube::Api::<Pod>::namespaced(self.client.clone(), "kube-system");
        let own = ListParams::default()
            .labels(&format!("k8s-app={component}"))
            .fields(&format!("spec.nodeName={node}"));
        let action = format!("read the pod of {component}");
        Ok(self.call(&action, api.list(&own)).await?.items)
    }
}

fn why_not_ready(component: Component, pod: Pod) -> Option<String> {
    let status = pod.status.unwrap_or_default();
    let mut conditions = status.conditions.iter().flatten();
    if conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True") {
        return None;
    }
    let mut containers = status.container_statuses.into_iter().flatten();
    let waiting = containers.find_map(|container| container.state?.waiting?.reason);
    let reason = waiting.as_deref().unwrap_or("it is starting");
    Some(format!("{component} is not ready: {reason}"))
}
