//! The PersistentVolumes whose data lies on a node's own disks.

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::api::ListParams;

use super::Api;
use crate::call::CallResult;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LocalVolume {
    pub name: String,
    /// `namespace/name` of the claim that it is bound to.
    pub claim: Option<String>,
    pub path: String,
    /// The nodes that its affinity names. If it names none, its data may be on any node.
    pub nodes: Vec<String>,
}

impl Api {
    /// The `local` and `hostPath` PersistentVolumes.
    pub async fn persistent_volumes(&self) -> CallResult<Vec<LocalVolume>> {
        let api = kube::Api::<PersistentVolume>::all(self.client.clone());
        let list = self.call("list the persistent volumes", api.list(&ListParams::default())).await?;
        Ok(list.into_iter().filter_map(local).collect())
    }
}

fn local(volume: PersistentVolume) -> Option<LocalVolume> {
    let spec = volume.spec?;
    let path = spec.local.map(|local| local.path).or(spec.host_path.map(|host| host.path))?;
    let selector = spec.node_affinity.and_then(|affinity| affinity.required).unwrap_or_default();
    // Terms are alternatives, so one that names no node leaves every node possible.
    let named = selector.node_selector_terms.into_iter().map(|term| {
        let mut rules = term.match_expressions.into_iter().chain(term.match_fields).flatten();
        let names_nodes = |key: &str| ["kubernetes.io/hostname", "metadata.name"].contains(&key);
        rules.find(|rule| rule.operator == "In" && names_nodes(&rule.key))?.values
    });
    Some(LocalVolume {
        name: volume.metadata.name?,
        claim: spec.claim_ref.and_then(|claim| Some(format!("{}/{}", claim.namespace?, claim.name?))),
        path,
        nodes: named.collect::<Option<Vec<_>>>().unwrap_or_default().concat(),
    })
}
