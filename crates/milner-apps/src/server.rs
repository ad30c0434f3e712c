//! Reads, applies and deletes objects of any kind that the API server has.

use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::core::Status;
use kube::discovery::{ApiCapabilities, Discovery, Scope};
use milner_talos_api::kubernetes::Api;
use milner_talos_api::{CallResult, Failure};
use serde_json::Value;

use crate::object::{Id, Object};

/// How many requests are under way at once.
pub const AT_ONCE: usize = 12;

pub struct Server {
    pub api: Api,
    kinds: Discovery,
}

impl Server {
    pub async fn new(api: Api) -> CallResult<Self> {
        let discovery = Discovery::new(api.client.clone()).run_aggregated();
        let kinds = api.call("list the kinds of objects", discovery).await?;
        Ok(Self { api, kinds })
    }

    /// Each `group/version` and `group/version/Kind`, which a chart may ask about.
    pub fn api_versions(&self) -> Vec<String> {
        let mut all = Vec::new();
        for group in self.kinds.groups() {
            for version in group.versions() {
                for (resource, _) in group.versioned_resources(version) {
                    all.push(format!("{}/{}", resource.api_version, resource.kind));
                    all.push(resource.api_version);
                }
            }
        }
        all.sort();
        all.dedup();
        all
    }

    /// Gives the object a namespace or takes it away, as its kind requires. One of an unknown kind stays as it is.
    pub fn settle(&self, object: &mut Object) {
        match self.kind(&object.id, None).map(|(_, it)| it.scope) {
            Some(Scope::Cluster) => object.id.namespace = None,
            Some(Scope::Namespaced) if object.id.namespace.is_none() => {
                object.id.namespace = Some(object.default_namespace.clone());
            }
            _ => {}
        }
    }

    pub fn knows(&self, id: &Id) -> bool {
        self.kind(id, None).is_some()
    }

    /// In any version, unless one is given.
    pub async fn get(&self, id: &Id, version: Option<&str>) -> CallResult<Option<DynamicObject>> {
        let Ok(api) = self.objects(id, version) else {
            return Ok(None);
        };
        let action = format!("read the {id}");
        self.api.call(&action, api.get_opt(&id.name)).await
    }

    pub async fn apply(&self, object: &Object, params: PatchParams) -> CallResult<DynamicObject> {
        let Object {
            id, version, body, ..
        } = object;
        let request = async {
            let api = self.objects(id, Some(version))?;
            api.patch(&id.name, &params, &Patch::Apply(body)).await
        };
        self.api.call(&format!("apply the {id}"), request).await
    }

    /// An object that is gone needs no patch.
    pub async fn merge(&self, id: &Id, patch: Value) -> CallResult<()> {
        let request = async {
            let api = self.objects(id, None)?;
            api.patch(&id.name, &PatchParams::default(), &Patch::Merge(patch))
                .await
        };
        unless_gone(self.api.call(&format!("patch the {id}"), request).await)
    }

    /// It returns before the object's finalizers have run.
    pub async fn delete(&self, id: &Id) -> CallResult<()> {
        let request = async {
            let api = self.objects(id, None)?;
            api.delete(&id.name, &DeleteParams::background()).await
        };
        unless_gone(self.api.call(&format!("delete the {id}"), request).await)
    }

    fn kind(&self, id: &Id, version: Option<&str>) -> Option<(ApiResource, ApiCapabilities)> {
        if let Some(version) = version {
            let kind = GroupVersionKind::gvk(&id.group, version, &id.kind);
            return self.kinds.resolve_gvk(&kind);
        }
        let mut versions = self.kinds.get(&id.group)?.versions();
        versions.find_map(|version| self.kind(id, Some(version)))
    }

    fn objects(&self, id: &Id, version: Option<&str>) -> kube::Result<kube::Api<DynamicObject>> {
        let Some((resource, _)) = self.kind(id, version) else {
            let api_version = format!("{}/{}", id.group, version.unwrap_or_default());
            let message = format!(
                "it has no kind {} in {}",
                id.kind,
                api_version.trim_matches('/')
            );
            let status = Status::failure(&message, "NotFound").with_code(404);
            return Err(kube::Error::Api(status.into()));
        };
        let client = self.api.client.clone();
        Ok(match &id.namespace {
            Some(namespace) => kube::Api::namespaced_with(client, namespace, &resource),
            None => kube::Api::all_with(client, &resource),
        })
    }
}

fn unless_gone<T>(outcome: CallResult<T>) -> CallResult<()> {
    match outcome {
        Err(error) if error.failure != Failure::NotFound => Err(error),
        _ => Ok(()),
    }
}
