//! Whether anyone has put anything into a cluster.

use std::fmt::Debug;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, PersistentVolume, Pod, Secret};
use k8s_openapi::serde::de::DeserializeOwned;
use kube::Resource;
use kube::api::{ListParams, ObjectMeta};

use super::api::Api;
use super::manifests::Manifests;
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
    /// What its bootstrap manifests make does not count, since a new cluster gets that too.
    pub async fn holds_nothing(&self, manifests: &Manifests) -> CallResult<bool> {
        let client = || self.client.clone();
        let namespaces = kube::Api::<Namespace>::all(client());
        let volumes = kube::Api::<PersistentVolume>::all(client());
        let config_maps = kube::Api::<ConfigMap>::namespaced(client(), "default");
        let secrets = kube::Api::<Secret>::namespaced(client(), "default");
        let deployments = kube::Api::<Deployment>::namespaced(client(), "default");
        let pods = kube::Api::<Pod>::namespaced(client(), "default");
        Ok(self.has_none(namespaces, manifests).await?
            && self.has_none(volumes, manifests).await?
            && self.has_none(config_maps, manifests).await?
            && self.has_none(secrets, manifests).await?
            && self.has_none(deployments, manifests).await?
            && self.has_none(pods, manifests).await?)
    }

    async fn has_none<K>(&self, api: kube::Api<K>, manifests: &Manifests) -> CallResult<bool>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
    {
        let all = ListParams::default();
        let found = self
            .call("list the objects", api.list_metadata(&all))
            .await?;
        let mut objects = found.iter();
        Ok(objects
            .all(|object| comes_with_a_new_cluster(&K::kind(&()), &object.metadata, manifests)))
    }
}

fn comes_with_a_new_cluster(kind: &str, object: &ObjectMeta, manifests: &Manifests) -> bool {
    let name = object.name.as_deref().unwrap_or_default();
    let has_listed_owner = object.owner_references.iter().flatten().any(|owner| {
        match (owner.kind.as_str(), owner.name.rsplit_once('-')) {
            // A Deployment's pods belong to a ReplicaSet that has its name and a hash.
            ("ReplicaSet", Some((deployment, _))) => manifests.lists("Deployment", deployment),
            _ => manifests.lists(&owner.kind, &owner.name),
        }
    });
    BUILT_IN.contains(&name) || manifests.lists(kind, name) || has_listed_owner
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_goes_with_the_workload_that_owns_it() {
        let listed = [("Deployment", "web"), ("DaemonSet", "agent")]
            .map(|(kind, name)| json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}}));
        let manifests = Manifests::new(listed.into()).unwrap();
        for (kind, name, expected) in [
            ("ReplicaSet", "web-5d59d67564", true),
            ("DaemonSet", "agent", true),
            ("ReplicaSet", "web-shop-5d59d67564", false),
            ("StatefulSet", "web", false),
        ] {
            let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": "1"});
            let pod =
                serde_json::from_value(json!({"name": "a", "ownerReferences": [owner]})).unwrap();
            assert_eq!(
                comes_with_a_new_cluster("Pod", &pod, &manifests),
                expected,
                "{name}"
            );
        }
    }
}
