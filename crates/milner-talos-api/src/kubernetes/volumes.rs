//! The PersistentVolumes whose data may lie on a node's own disks.

use k8s_openapi::api::core::v1;
use kube::api::ListParams;
use milner_model::cluster::{PersistentVolume, Storage};

use super::api::Api;
use crate::call::CallResult;

impl Api {
    /// The `local`, `hostPath` and CSI PersistentVolumes. Nodes go by their names in Kubernetes.
    pub async fn persistent_volumes(&self) -> CallResult<Vec<PersistentVolume>> {
        let api = kube::Api::<v1::PersistentVolume>::all(self.client.clone());
        let list = self
            .call(
                "list the persistent volumes",
                api.list(&ListParams::default()),
            )
            .await?;
        Ok(list.into_iter().filter_map(on_nodes).collect())
    }
}

fn on_nodes(volume: v1::PersistentVolume) -> Option<PersistentVolume> {
    let spec = volume.spec?;
    let storage = if let Some(local) = spec.local {
        Storage::Folder(local.path)
    } else if let Some(host_path) = spec.host_path {
        Storage::Folder(host_path.path)
    } else {
        Storage::Driver(spec.csi?.driver)
    };
    Some(PersistentVolume {
        name: volume.metadata.name?,
        claim: spec.claim_ref.and_then(full_name),
        storage,
        nodes: spec.node_affinity.and_then(named_nodes).unwrap_or_default(),
    })
}

fn full_name(claim: v1::ObjectReference) -> Option<String> {
    Some(format!("{}/{}", claim.namespace?, claim.name?))
}

/// Terms are alternatives, so one that names no node leaves every node possible.
fn named_nodes(affinity: v1::VolumeNodeAffinity) -> Option<Vec<String>> {
    const NAMES: [&str; 2] = ["kubernetes.io/hostname", "metadata.name"];
    let mut nodes = Vec::new();
    for term in affinity.required?.node_selector_terms {
        let mut rules = [term.match_expressions, term.match_fields]
            .into_iter()
            .flatten()
            .flatten();
        let rule =
            rules.find(|rule| rule.operator == "In" && NAMES.contains(&rule.key.as_str()))?;
        nodes.extend(rule.values?);
    }
    Some(nodes)
}
