//! The control plane's pods, as their kubelets mirror them.

use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use milner_core::images::{Component, ImageRef};

use super::Api;
use crate::call::CallResult;

impl Api {
    /// Why a node's component does not yet run this image and answer.
    pub async fn static_pod_trouble(
        &self,
        node: &str,
        component: Component,
        image: &ImageRef,
    ) -> CallResult<Option<String>> {
        let api = kube::Api::<Pod>::namespaced(self.client.clone(), "kube-system");
        let own =
            ListParams::default().labels(&format!("k8s-app={component}")).fields(&format!("spec.nodeName={node}"));
        let pods = self.call(&format!("read the pod of {component}"), api.list(&own)).await?;
        let has_image =
            |pod: &&Pod| pod.spec.iter().flat_map(|it| &it.containers).any(|it| it.image.as_ref() == Some(&image.0));
        let Some(pod) = pods.iter().find(has_image) else {
            return Ok(Some(format!("{component} does not run {image} yet")));
        };
        let status = pod.status.clone().unwrap_or_default();
        if status.conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "True") {
            return Ok(None);
        }
        let waiting = status.container_statuses.into_iter().flatten().find_map(|it| it.state?.waiting?.reason);
        Ok(Some(format!("{component} is not ready: {}", waiting.as_deref().unwrap_or("it is starting"))))
    }
}
