//! Each object has one owner. This tells who that is, and takes an object over from the one that made it.

use kube::api::ObjectMeta;
use milner_talos_api::kubernetes::marks::{
    MILNER, RELEASE_NAME, RELEASE_NAMESPACE, TALOS, TALOS_INVENTORY, annotation, has_manager, label,
};
use milner_talos_api::{CallResult, Failure};
use serde_json::json;

use crate::object::{Id, MARK};
use crate::release::ReleaseId;
use crate::server::Server;

/// Older releases of Talos create a manifest's objects under their program's name.
const OF_TALOS: [&str; 2] = [TALOS, "machined"];
const BY_HAND: [&str; 3] = ["kubectl", "kubectl-client-side-apply", "kubectl-create"];
const MOST_TRIES: usize = 10;

/// The tool that keeps this object in line with a git repository.
pub fn gitops_tool(object: &ObjectMeta) -> Option<&'static str> {
    let of_flux = [
        "kustomize.toolkit.fluxcd.io/name",
        "helm.toolkit.fluxcd.io/name",
    ];
    if of_flux.iter().any(|key| label(object, key).is_some()) {
        return Some("Flux");
    }
    let is_argos = annotation(object, "argocd.argoproj.io/tracking-id").is_some()
        || has_manager(object, "argocd-controller");
    is_argos.then_some("Argo CD")
}

/// The release that made this object. It may be gone by now.
pub fn release_of(object: &ObjectMeta) -> Option<ReleaseId> {
    Some(ReleaseId {
        namespace: annotation(object, RELEASE_NAMESPACE)?.into(),
        name: annotation(object, RELEASE_NAME)?.into(),
    })
}

pub fn is_made_by_talos(object: &ObjectMeta) -> bool {
    OF_TALOS.iter().any(|manager| has_manager(object, manager))
}

/// milner has applied it, and nothing else has claimed it since.
pub fn is_milners(object: &ObjectMeta) -> bool {
    has_manager(object, MILNER) && gitops_tool(object).is_none() && release_of(object).is_none()
}

/// Ends the claims of Talos, of kubectl and of a release that is gone, on an object that has just been applied.
///
/// A field that they shared would otherwise stay when it leaves the manifest. And `talosctl upgrade-k8s`
/// deletes what Talos once made and no longer has in its config.
pub async fn take_over(server: &Server, id: &Id, manager: &str) -> CallResult<()> {
    let talos_inventory = Id {
        group: String::new(),
        kind: "ConfigMap".into(),
        namespace: Some("kube-system".into()),
        name: TALOS_INVENTORY.1.into(),
    };
    let namespace = id.namespace.as_deref().unwrap_or_default();
    let name = id.name.replace(':', "__");
    let key = format!("{namespace}_{name}_{}_{}", id.group, id.kind);
    server
        .merge(&talos_inventory, json!({ "data": { key: null } }))
        .await?;

    let mut annotations = json!({ TALOS_INVENTORY.0: null });
    let mut former = [&OF_TALOS[..], &BY_HAND].concat();
    if manager == MILNER {
        annotations[RELEASE_NAME] = json!(null);
        annotations[RELEASE_NAMESPACE] = json!(null);
        former.push(crate::release::HELM);
    }
    server
        .merge(id, json!({ "metadata": { "annotations": annotations } }))
        .await?;
    drop_managers(server, id, &former).await
}

/// Leaves an object as it is to its next owner.
pub async fn give_up(server: &Server, id: &Id) -> CallResult<()> {
    let unmarked = json!({ "metadata": { "annotations": { MARK: null } } });
    server.merge(id, unmarked).await?;
    drop_managers(server, id, &[MILNER]).await
}

/// Their fields keep their values.
async fn drop_managers(server: &Server, id: &Id, managers: &[&str]) -> CallResult<()> {
    // A controller may write the object's status between the reading and the patch.
    for _ in 1..MOST_TRIES {
        match try_to_drop_managers(server, id, managers).await {
            Err(error) if error.failure == Failure::Conflict => {}
            outcome => return outcome,
        }
    }
    try_to_drop_managers(server, id, managers).await
}

async fn try_to_drop_managers(server: &Server, id: &Id, managers: &[&str]) -> CallResult<()> {
    let Some(live) = server.get(id, None).await? else {
        return Ok(());
    };
    let mut entries = live.metadata.managed_fields.unwrap_or_default();
    entries.retain(|entry| !managers.contains(&entry.manager.as_deref().unwrap_or_default()));
    // The server reads an empty list as "no change", and one empty entry as "none".
    if entries.is_empty() {
        entries.push(Default::default());
    }
    let version = live.metadata.resource_version;
    let metadata = json!({ "managedFields": entries, "resourceVersion": version });
    server.merge(id, json!({ "metadata": metadata })).await
}
