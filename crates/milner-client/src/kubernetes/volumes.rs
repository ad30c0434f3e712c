//! The PersistentVolumes whose data may lie on a node's own disks.

use k8s_openapi::api::core::v1;
use kube::api::ListParams;
use milner_plan::cluster::{PersistentVolume, Storage};

use super::Api;
use crate::call::CallResult;

impl Api {
    /// The `local`, `hostPath` and CSI PersistentVolumes. Nodes go by their names in Kubernetes.
    pub async fn persistent_volumes(&self) -> CallResult<Vec<PersistentVolume>> {
        let api = kube::Api::<v1::PersistentVolume>::all(self.client.clone());
        let list = self.call("list the persistent volumes", api.list(&ListParams::default())).await?;
        Ok(list.into_iter().filter_map(on_nodes).collect())
    }
}

fn on_nodes(volume: v1::PersistentVolume) -> Option<PersistentVolume> {
    let spec = volume.spec?;
    let folder = spec.local.map(|local| local.path).or(spec.host_path.map(|host| host.path));
    let storage = folder.map(Storage::Folder).or(spec.csi.map(|csi| Storage::Driver(csi.driver)))?;
    let selector = spec.node_affinity.and_then(|affinity| affinity.required).unwrap_or_default();
    // Terms are alternatives, so one that names no node leaves every node possible.
    let named = selector.node_selector_terms.into_iter().map(|term| {
        let mut rules = term.match_expressions.into_iter().chain(term.match_fields).flatten();
        let names_nodes = |key: &str| ["kubernetes.io/hostname", "metadata.name"].contains(&key);
        rules.find(|rule| rule.operator == "In" && names_nodes(&rule.key))?.values
    });
    Some(PersistentVolume {
        name: volume.metadata.name?,
        claim: spec.claim_ref.and_then(|claim| Some(format!("{}/{}", claim.namespace?, claim.name?))),
        storage,
        nodes: named.collect::<Option<Vec<_>>>().unwrap_or_default().concat(),
    })
}
