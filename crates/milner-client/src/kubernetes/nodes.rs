//! Reading, labelling, cordoning and deleting Nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use milner_core::images::ImageRef;
use serde_json::{Value, json};

use super::Api;
use crate::call::{CallResult, Failure};

/// The keys of the labels that milner set, joined by commas.
const LABELS: &str = "milner/labels";
const CORDONED: &str = "milner/cordoned";
/// A boot id, a space, and the installer that was run during that boot.
const INSTALLED: &str = "milner/installed";
const UPGRADING: &str = "milner/upgrading-kubernetes";
const CONFLICT_RETRIES: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeSummary {
    pub name: String,
    pub ready: bool,
    /// Why it is not ready.
    pub reason: Option<String>,
    pub unschedulable: bool,
    /// It has a taint that keeps ordinary pods off, other than those that mirror its conditions.
    pub tainted: bool,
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
}

impl From<Node> for NodeSummary {
    fn from(node: Node) -> Self {
        let (spec, status) = (node.spec.unwrap_or_default(), node.status.unwrap_or_default());
        let annotations = node.metadata.annotations.unwrap_or_default();
        let condition = status.conditions.into_iter().flatten().find(|condition| condition.type_ == "Ready");
        let ready = condition.as_ref().is_some_and(|condition| condition.status == "True");
        let reason = condition.and_then(|condition| condition.message.or(condition.reason));
        let info = status.node_info.unwrap_or_default();
        let addresses = status.addresses.into_iter().flatten();
        let our_labels = annotations.get(LABELS).into_iter().flat_map(|keys| keys.split_terminator(','));
        let installed = annotations.get(INSTALLED).and_then(|mark| mark.split_once(' '));
        Self {
            installed: installed.filter(|(boot, _)| *boot == info.boot_id).map(|(_, image)| ImageRef(image.into())),
            upgrading: annotations.contains_key(UPGRADING),
            name: node.metadata.name.unwrap_or_default(),
            ready,
            reason: (!ready).then(|| reason.unwrap_or_else(|| "the kubelet has not reported yet".into())),
            unschedulable: spec.unschedulable.unwrap_or(false),
            tainted: spec
                .taints
                .iter()
                .flatten()
                .any(|taint| taint.effect != "PreferNoSchedule" && !taint.key.starts_with("node.kubernetes.io/")),
            cordoned_by_us: annotations.contains_key(CORDONED),
            cordoned_by_talos: spec.unschedulable == Some(true) && annotations.contains_key("talos.dev/cordoned"),
            boot_id: Some(info.boot_id).filter(|id| !id.is_empty()),
            internal_ip: addresses.filter(|a| a.type_ == "InternalIP").find_map(|a| a.address.parse().ok()),
            kubelet_version: Some(info.kubelet_version).filter(|version| !version.is_empty()),
            labels: node.metadata.labels.unwrap_or_default(),
            our_labels: our_labels.map(str::to_owned).collect(),
        }
    }
}

impl NodeSummary {
    /// Whether [`Api::set_labels`] would leave this node as it is.
    pub fn has_labels(&self, wanted: &BTreeMap<String, String>) -> bool {
        self.our_labels.iter().eq(wanted.keys())
            && wanted.iter().all(|(key, value)| self.labels.get(key) == Some(value))
    }
}

impl Api {
    /// When its kubelet last reached an API server, by the node's clock. A Node stays Ready for most of a minute after.
    pub async fn heartbeat(&self, node: &str) -> CallResult<Option<MicroTime>> {
        let api = kube::Api::<Lease>::namespaced(self.client.clone(), "kube-node-lease");
        let lease = self.call(&format!("read the lease of {node}"), api.get_opt(node)).await?;
        Ok(lease.and_then(|lease| lease.spec?.renew_time))
    }

    pub async fn nodes(&self) -> CallResult<Vec<NodeSummary>> {
        let list = self.call("list the nodes", self.node_api().list(&ListParams::default())).await?;
        Ok(list.into_iter().map(NodeSummary::from).collect())
    }

    pub async fn node(&self, name: &str) -> CallResult<Option<NodeSummary>> {
        let node = self.call(&format!("read node {name}"), self.node_api().get_opt(name)).await?;
        Ok(node.map(NodeSummary::from))
    }

    /// Sets these labels and removes those that an earlier call set. Says whether anything changed.
    pub async fn set_labels(&self, name: &str, wanted: &BTreeMap<String, String>) -> CallResult<bool> {
        self.edit(name, "label", |node| {
            let keys = node.our_labels.iter().chain(wanted.keys());
            let labels: BTreeMap<_, _> = keys.map(|key| (key, wanted.get(key))).collect();
            let ours = wanted.keys().cloned().reduce(|keys, key| format!("{keys},{key}"));
            (!node.has_labels(wanted))
                .then(|| json!({ "metadata": { "labels": labels, "annotations": { LABELS: ours } } }))
        })
        .await
    }

    /// Says whether anything changed. A node that someone else cordoned stays theirs.
    pub async fn cordon(&self, name: &str) -> CallResult<bool> {
        self.edit(name, "cordon", |node| {
            (!node.unschedulable).then(
                || json!({ "metadata": { "annotations": { CORDONED: "true" } }, "spec": { "unschedulable": true } }),
            )
        })
        .await
    }

    /// Undoes our own cordon, and no other. Says whether anything changed.
    pub async fn uncordon(&self, name: &str) -> CallResult<bool> {
        self.edit(name, "uncordon", |node| {
            node.cordoned_by_us.then(
                || json!({ "metadata": { "annotations": { CORDONED: null } }, "spec": { "unschedulable": null } }),
            )
        })
        .await
    }

    /// Notes that this installer has run, which Talos does not tell until it has booted the result. `None` drops the note.
    pub async fn mark_installed(&self, name: &str, image: Option<&ImageRef>) -> CallResult<()> {
        self.annotate(name, INSTALLED, |node| Some(format!("{} {}", node.boot_id.as_ref()?, image?))).await
    }

    /// Notes that an upgrade of Kubernetes has begun, or that it has ended.
    pub async fn mark_upgrading(&self, name: &str, upgrading: bool) -> CallResult<()> {
        self.annotate(name, UPGRADING, |_| upgrading.then(|| "true".into())).await
    }

    async fn annotate(&self, name: &str, key: &str, value: impl Fn(&NodeSummary) -> Option<String>) -> CallResult<()> {
        self.edit(name, "annotate", |node| Some(json!({ "metadata": { "annotations": { key: value(node) } } })))
            .await
            .map(drop)
    }

    /// Says whether the node was there.
    pub async fn delete_node(&self, name: &str) -> CallResult<bool> {
        let action = format!("delete node {name}");
        match self.call(&action, self.node_api().delete(name, &DeleteParams::default())).await {
            Err(error) if error.failure == Failure::NotFound => Ok(false),
            other => other.map(|_| true),
        }
    }

    /// Applies the merge patch that `change` asks for, only to the version of the node that it saw.
    async fn edit(&self, name: &str, verb: &str, change: impl Fn(&NodeSummary) -> Option<Value>) -> CallResult<bool> {
        let (api, action) = (self.node_api(), format!("{verb} node {name}"));
        let mut retries = 0..CONFLICT_RETRIES;
        loop {
            let node = self.call(&action, api.get(name)).await?;
            let version = node.metadata.resource_version.clone();
            let Some(mut patch) = change(&node.into()) else { return Ok(false) };
            patch["metadata"]["resourceVersion"] = version.into();
            match self.call(&action, api.patch(name, &PatchParams::default(), &Patch::Merge(patch))).await {
                Err(error) if error.failure == Failure::Conflict && retries.next().is_some() => {}
                other => return other.map(|_| true),
            }
        }
    }

    fn node_api(&self) -> kube::Api<Node> {
        kube::Api::all(self.client.clone())
    }
}
