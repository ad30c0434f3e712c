//! Whether anyone has put anything into a cluster.

use std::fmt::Debug;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, PersistentVolume, Pod, Secret};
use k8s_openapi::serde::de::DeserializeOwned;
use kube::Resource;
use kube::api::{ListParams, ObjectMeta};
use milner_model::spec::Chart;

use super::api::Api;
use super::manifests::Manifests;
use super::marks::{self, MILNER, RELEASE_NAME};
use crate::call::CallResult;

/// What Kubernetes makes by itself, of the kinds that are looked at.
const BUILT_IN: [&str; 5] = [
    "default",
    "kube-node-lease",
    "kube-public",
    "kube-system",
    "kube-root-ca.crt",
];

/// What a new cluster gets from its config.
struct Given<'a> {
    manifests: &'a Manifests,
    charts: &'a [Chart],
}

impl Api {
    /// It has no namespace or PersistentVolume of its own, and nothing of note in `default`.
    /// What Talos and `up` make does not count, since a new cluster gets that too.
    pub async fn holds_nothing(&self, manifests: &Manifests, charts: &[Chart]) -> CallResult<bool> {
        let given = &Given { manifests, charts };
        let namespaces = kube::Api::<Namespace>::all(self.client.clone());
        let volumes = kube::Api::<PersistentVolume>::all(self.client.clone());
        Ok(self.has_none(namespaces, given).await?
            && self.has_none(volumes, given).await?
            && self.default_has_no::<ConfigMap>(given).await?
            && self.default_has_no::<Secret>(given).await?
            && self.default_has_no::<Deployment>(given).await?
            && self.default_has_no::<StatefulSet>(given).await?
            && self.default_has_no::<DaemonSet>(given).await?
            && self.default_has_no::<CronJob>(given).await?
            && self.default_has_no::<Job>(given).await?
            && self.default_has_no::<Pod>(given).await?)
    }

    async fn default_has_no<K>(&self, given: &Given<'_>) -> CallResult<bool>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
        K: Clone + Debug + DeserializeOwned,
    {
        let api = kube::Api::<K>::namespaced(self.client.clone(), "default");
        self.has_none(api, given).await
    }

    async fn has_none<K>(&self, api: kube::Api<K>, given: &Given<'_>) -> CallResult<bool>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
    {
        let all = ListParams::default();
        let found = self
            .call("list the objects", api.list_metadata(&all))
            .await?;
        let mut objects = found.iter();
        Ok(objects.all(|object| given.includes(&K::kind(&()), &object.metadata)))
    }
}

impl Given<'_> {
    fn includes(&self, kind: &str, object: &ObjectMeta) -> bool {
        let name = object.name.as_deref().unwrap_or_default();
        // Helm keeps a release in Secrets that are labelled with its name.
        let release = marks::annotation(object, RELEASE_NAME).or(marks::label(object, "name"));
        let is_of_a_chart = self.charts.iter().any(|it| release == Some(&it.name));
        // A volume stands for data, whoever has made it.
        let is_from_up =
            kind != "PersistentVolume" && (marks::has_manager(object, MILNER) || is_of_a_chart);
        // One that has an owner is judged by that.
        BUILT_IN.contains(&name)
            || object.owner_references.is_some()
            || self
                .manifests
                .lists(kind, object.namespace.as_deref(), name)
            || is_from_up
    }
}
