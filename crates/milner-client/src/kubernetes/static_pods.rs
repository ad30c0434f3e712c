//! The control plane's pods, as their kubelets mirror them.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, ObjectMeta};
use milner_core::images::{Component, ImageRef};

use super::Api;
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
        let has_image =
            |pod: &Pod| pod.spec.iter().flat_map(|it| &it.containers).any(|it| it.image.as_ref() == Some(&image.0));
        Ok(match self.mirror_pods(node, component).await?.into_iter().find(has_image) {
            Some(pod) => unreadiness(component, pod),
            None => Some(format!("{component} does not run {image} yet")),
        })
    }

    /// Why a node's component does not yet run with these settings and answer.
    pub async fn static_pod_lag(
        &self,
        node: &str,
        component: Component,
        version: &PodVersion,
    ) -> CallResult<Option<String>> {
        let is_current = |pod: &Pod| PodVersion::of(&pod.metadata) == *version;
        Ok(match self.mirror_pods(node, component).await?.into_iter().find(is_current) {
            Some(pod) => unreadiness(component, pod),
            None => Some(format!("{component} does not run with its new settings yet")),
        })
    }

    async fn mirror_pods(&self, node: &str, component: Component) -> CallResult<Vec<Pod>> {
        let api = kube::Api::<Pod>::namespaced(self.client.clone(), "kube-system");
        let own =
            ListParams::default().labels(&format!("k8s-app={component}")).fields(&format!("spec.nodeName={node}"));
        Ok(self.call(&format!("read the pod of {component}"), api.list(&own)).await?.items)
    }
}

fn unreadiness(component: Component, pod: Pod) -> Option<String> {
    let status = pod.status.unwrap_or_default();
    if status.conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "True") {
        return None;
    }
    let waiting = status.container_statuses.into_iter().flatten().find_map(|it| it.state?.waiting?.reason);
    Some(format!("{component} is not ready: {}", waiting.as_deref().unwrap_or("it is starting")))
}
