//! Reading, labelling, tainting, cordoning and deleting Nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{self, Node, NodeStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use milner_model::Taint;
use milner_model::images::ImageRef;
use serde_json::{Value, json};

use super::api::Api;
use crate::call::{CallResult, Failure, unless};

/// The keys of the labels that milner set, joined by commas.
const LABELS: &str = "milner/labels";
/// `key:Effect` of each taint that milner set, joined by commas.
const TAINTS: &str = "milner/taints";
const CORDONED: &str = "milner/cordoned";
/// A boot id, a space, and the installer that was run during that boot.
const INSTALLED: &str = "milner/installed";
const UPGRADING: &str = "milner/upgrading-kubernetes";
const CONFLICT_RETRIES: usize = 8;

#[derive(Debug, Clone, PartialEq)]
pub struct NodeSummary {
    pub name: String,
    pub ready: bool,
    /// Why it is not ready.
    pub reason: Option<String>,
    pub unschedulable: bool,
    pub cordoned_by_us: bool,
    pub cordoned_by_talos: bool,
    /// What [`Api::mark_installed`] was given, unless the node has booted since.
    pub installed: Option<ImageRef>,
    /// What [`Api::mark_upgrading`] was given.
    pub upgrading: bool,
    pub boot_id: Option<String>,
    pub internal_ip: Option<IpAddr>,
    pub kubelet_version: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// The keys that [`Api::set_labels`] was last given.
    pub our_labels: BTreeSet<String>,
    /// Whole, so that those of others are written back as they are.
    taints: Vec<v1::Taint>,
    /// The IDs of the taints that [`Api::set_taints`] has set.
    pub our_taints: BTreeSet<String>,
}

impl From<Node> for NodeSummary {
    fn from(node: Node) -> Self {
        let spec = node.spec.unwrap_or_default();
        let status = node.status.unwrap_or_default();
        let annotations = node.metadata.annotations.unwrap_or_default();
        let annotation = |key| annotations.get(key).map_or("", String::as_str);
        let reason = why_not_ready(&status);
        let internal_ip = internal_ip(&status);
        let info = status.node_info.unwrap_or_default();
        let unschedulable = spec.unschedulable == Some(true);
        let installed = match annotation(INSTALLED).split_once(' ') {
            Some((boot_id, image)) if boot_id == info.boot_id => Some(ImageRef(image.into())),
            _ => None,
        };
        let list = |key| {
            annotation(key)
                .split_terminator(',')
                .map(str::to_owned)
                .collect()
        };
        Self {
            name: node.metadata.name.unwrap_or_default(),
            ready: reason.is_none(),
            reason,
            unschedulable,
            cordoned_by_us: annotations.contains_key(CORDONED),
            cordoned_by_talos: unschedulable && annotations.contains_key("talos.dev/cordoned"),
            installed,
            upgrading: annotations.contains_key(UPGRADING),
            boot_id: Some(info.boot_id).filter(|id| !id.is_empty()),
            internal_ip,
            kubelet_version: Some(info.kubelet_version).filter(|version| !version.is_empty()),
            labels: node.metadata.labels.unwrap_or_default(),
            our_labels: list(LABELS),
            taints: spec.taints.unwrap_or_default(),
            our_taints: list(TAINTS),
        }
    }
}

fn why_not_ready(status: &NodeStatus) -> Option<String> {
    let mut conditions = status.conditions.iter().flatten();
    let reason = match conditions.find(|condition| condition.type_ == "Ready") {
        Some(ready) if ready.status == "True" => return None,
        Some(ready) => ready.message.as_deref().or(ready.reason.as_deref()),
        None => None,
    };
    Some(reason.unwrap_or("the kubelet has not reported yet").into())
}

fn internal_ip(status: &NodeStatus) -> Option<IpAddr> {
    for address in status.addresses.iter().flatten() {
        if address.type_ == "InternalIP"
            && let Ok(ip) = address.address.parse()
        {
            return Some(ip);
        }
    }
    None
}

fn taint_id(taint: &v1::Taint) -> String {
    format!("{}:{}", taint.key, taint.effect)
}

impl NodeSummary {
    pub fn taints(&self) -> Vec<Taint> {
        let mut taints = Vec::new();
        for taint in &self.taints {
            if let Ok(effect) = taint.effect.parse() {
                taints.push(Taint {
                    key: taint.key.clone(),
                    value: taint.value.clone().unwrap_or_default(),
                    effect,
                });
            }
        }
        taints
    }

    /// The patch of [`Api::set_taints`], if it has anything to change.
    fn taints_patch(&self, wanted: &[Taint]) -> Option<Value> {
        let present = self.taints();
        let mut taints = self.taints.clone();
        let mut ours = self.our_taints.clone();
        for id in &self.our_taints {
            let is_kept = |taint: &Taint| taint.id() == *id && present.contains(taint);
            if !wanted.iter().any(is_kept) {
                taints.retain(|taint| taint_id(taint) != *id);
                ours.remove(id);
            }
        }
        for taint in wanted {
            if taints.iter().all(|other| taint_id(other) != taint.id()) {
                ours.insert(taint.id());
                taints.push(v1::Taint {
                    key: taint.key.clone(),
                    value: Some(taint.value.clone()),
                    effect: taint.effect.to_string(),
                    time_added: None,
                });
            }
        }
        if taints == self.taints && ours == self.our_taints {
            return None;
        }
        let ours = (!ours.is_empty()).then(|| Vec::from_iter(ours).join(","));
        Some(
            json!({ "metadata": { "annotations": { TAINTS: ours } }, "spec": { "taints": taints } }),
        )
    }

    /// Whether [`Api::set_labels`] would leave this node as it is.
    fn has_labels(&self, wanted: &BTreeMap<String, String>) -> bool {
        self.our_labels.iter().eq(wanted.keys())
            && wanted
                .iter()
                .all(|(key, value)| self.labels.get(key) == Some(value))
    }
}

impl Api {
    /// When its kubelet last reached an API server, by the node's clock. A Node stays Ready for most of a minute after.
    pub async fn heartbeat(&self, node: &str) -> CallResult<Option<MicroTime>> {
        let api = kube::Api::<Lease>::namespaced(self.client.clone(), "kube-node-lease");
        let lease = self
            .call(&format!("read the lease of {node}"), api.get_opt(node))
            .await?;
        Ok(lease.and_then(|lease| lease.spec?.renew_time))
    }

    pub async fn nodes(&self) -> CallResult<Vec<NodeSummary>> {
        let list = self
            .call(
                "list the nodes",
                self.node_api().list(&ListParams::default()),
            )
            .await?;
        Ok(list.into_iter().map(NodeSummary::from).collect())
    }

    pub async fn node(&self, name: &str) -> CallResult<Option<NodeSummary>> {
        let node = self
            .call(&format!("read node {name}"), self.node_api().get_opt(name))
            .await?;
        Ok(node.map(NodeSummary::from))
    }

    /// Sets these labels and removes those that an earlier call set. Says whether anything changed.
    pub async fn set_labels(
        &self,
        name: &str,
        wanted: &BTreeMap<String, String>,
    ) -> CallResult<bool> {
        self.edit(name, "label", |node| {
            if node.has_labels(wanted) {
                return None;
            }
            // A null deletes a label, or the annotation.
            let mut labels = BTreeMap::new();
            for key in node.our_labels.iter().chain(wanted.keys()) {
                labels.insert(key, wanted.get(key));
            }
            let keys: Vec<&str> = wanted.keys().map(String::as_str).collect();
            let ours = (!keys.is_empty()).then_some(keys.join(","));
            Some(json!({ "metadata": { "labels": labels, "annotations": { LABELS: ours } } }))
        })
        .await
    }

    /// Sets these taints and removes those that an earlier call set. Says whether anything changed.
    /// One that someone else set stays theirs and as it is, even if it is among these.
    pub async fn set_taints(&self, name: &str, wanted: &[Taint]) -> CallResult<bool> {
        self.edit(name, "taint", |node| node.taints_patch(wanted))
            .await
    }

    /// Says whether anything changed. A node that someone else cordoned stays theirs.
    pub async fn cordon(&self, name: &str) -> CallResult<bool> {
        let patch = json!({
            "metadata": { "annotations": { CORDONED: "true" } },
            "spec": { "unschedulable": true },
        });
        let change = |node: &NodeSummary| (!node.unschedulable).then_some(patch.clone());
        self.edit(name, "cordon", change).await
    }

    /// Undoes our own cordon, and no other. Says whether anything changed.
    pub async fn uncordon(&self, name: &str) -> CallResult<bool> {
        let patch = json!({
            "metadata": { "annotations": { CORDONED: null } },
            "spec": { "unschedulable": null },
        });
        let change = |node: &NodeSummary| node.cordoned_by_us.then_some(patch.clone());
        self.edit(name, "uncordon", change).await
    }

    /// Notes that this installer has run, which Talos does not tell until it has booted the result. `None` drops the note.
    pub async fn mark_installed(&self, name: &str, image: Option<&ImageRef>) -> CallResult<()> {
        self.annotate(name, INSTALLED, |node| {
            Some(format!("{} {}", node.boot_id.as_ref()?, image?))
        })
        .await
    }

    /// Notes that an upgrade of Kubernetes has begun, or that it has ended.
    pub async fn mark_upgrading(&self, name: &str, upgrading: bool) -> CallResult<()> {
        self.annotate(name, UPGRADING, |_| upgrading.then(|| "true".into()))
            .await
    }

    async fn annotate(
        &self,
        name: &str,
        key: &str,
        value: impl Fn(&NodeSummary) -> Option<String>,
    ) -> CallResult<()> {
        self.edit(name, "annotate", |node| {
            Some(json!({ "metadata": { "annotations": { key: value(node) } } }))
        })
        .await
        .map(drop)
    }

    /// Says whether the node was there.
    pub async fn delete_node(&self, name: &str) -> CallResult<bool> {
        let action = format!("delete node {name}");
        let params = DeleteParams::default();
        let deleted = self
            .call(&action, self.node_api().delete(name, &params))
            .await;
        Ok(unless(Failure::NotFound, deleted)?.is_some())
    }

    /// Applies the merge patch that `change` asks for, only to the version of the node that it saw.
    async fn edit(
        &self,
        name: &str,
        verb: &str,
        change: impl Fn(&NodeSummary) -> Option<Value>,
    ) -> CallResult<bool> {
        let api = self.node_api();
        let action = format!("{verb} node {name}");
        let params = PatchParams::default();
        let mut retries = 0..CONFLICT_RETRIES;
        loop {
            let node = self.call(&action, api.get(name)).await?;
            let version = node.metadata.resource_version.clone();
            let Some(mut patch) = change(&node.into()) else {
                return Ok(false);
            };
            patch["metadata"]["resourceVersion"] = version.into();
            let patch = Patch::Merge(patch);
            match self.call(&action, api.patch(name, &params, &patch)).await {
                Err(error) if error.failure == Failure::Conflict && retries.next().is_some() => {}
                other => return other.map(|_| true),
            }
        }
    }

    fn node_api(&self) -> kube::Api<Node> {
        kube::Api::all(self.client.clone())
    }
}
