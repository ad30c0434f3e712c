//! Whether anyone has put anything into a cluster.

use std::fmt::Debug;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, PersistentVolume, Pod, Secret};
use k8s_openapi::serde::de::DeserializeOwned;
use kube::Resource;

use super::api::Api;
use crate::call::CallResult;

/// What Kubernetes makes by itself, of the kinds that are looked at.
const BUILT_IN: [&str; 5] = [
    "default",
    "kube-node-lease",
    "kube-public",
    "kube-system",
    "kube-root-ca.crt",
];

impl Api {
    /// It has no namespace or PersistentVolume of its own, and nothing of note in `default`.
    pub async fn holds_nothing(&self) -> CallResult<bool> {
        let client = || self.client.clone();
        Ok(self.has_none(kube::Api::<Namespace>::all(client())).await?
            && self
                .has_none(kube::Api::<PersistentVolume>::all(client()))
                .await?
            && self
                .has_none(kube::Api::<ConfigMap>::namespaced(client(), "default"))
                .await?
            && self
                .has_none(kube::Api::<Secret>::namespaced(client(), "default"))
                .await?
            && self
                .has_none(kube::Api::<Deployment>::namespaced(client(), "default"))
                .await?
            && self
                .has_none(kube::Api::<Pod>::namespaced(client(), "default"))
                .await?)
    }

    async fn has_none<K>(&self, api: kube::Api<K>) -> CallResult<bool>
    where
        K: Resource + Clone + Debug + DeserializeOwned,
    {
        let params = kube::api::ListParams::default().limit(BUILT_IN.len() as u32 + 1);
        let found = self
            .call("list the objects", api.list_metadata(&params))
            .await?;
        let mut names = found
            .iter()
            .filter_map(|object| object.metadata.name.as_deref());
        Ok(names.all(|name| BUILT_IN.contains(&name)))
    }
}
