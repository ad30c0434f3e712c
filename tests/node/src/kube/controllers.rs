//! What a control plane does for kubelets: signs their certificates, and notices when they fall silent.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;
use tokio::sync::Notify;

use super::client::{
    Client, KUBELET_SIGNER, LEASES, LOCAL, Metadata, NODES, NodeObject, SIGNING_REQUESTS,
    SigningRequest,
};
use super::manifests::BOOTSTRAPPERS;
use super::workloads;
use crate::config::sections;
use crate::node::{Node, State};
use crate::pki::{self, Authority};
use crate::sys;

/// How long a silent Node still looks Ready. Kubernetes allows 50 seconds.
const GRACE: Duration = Duration::from_secs(8);

sections! {
    struct Lease {
        metadata: Metadata,
    }
}

async fn sign(api: &Client, ca: &Authority, changed: &Notify) -> Result<()> {
    loop {
        changed.notified().await;
        for request in api.list::<SigningRequest>(SIGNING_REQUESTS).await? {
            let spec = &request.spec;
            let from_kubelet = spec.signer_name == KUBELET_SIGNER
                && spec.groups.iter().any(|group| group == BOOTSTRAPPERS);
            if from_kubelet && request.status.certificate.is_empty() {
                let path = format!("{SIGNING_REQUESTS}/{}", request.metadata.name);
                let approval =
                    json!({"status": {"conditions": [{"type": "Approved", "status": "True"}]}});
                api.merge(&format!("{path}/approval"), &approval).await?;
                let certificate = pki::encode(ca.sign(&pki::decode(&spec.request)?, pki::CLIENT)?);
                api.merge(
                    &format!("{path}/status"),
                    &json!({"status": {"certificate": certificate}}),
                )
                .await?;
            }
        }
    }
}

/// Like the real controller, this counts from when it last saw a lease change, so an outage of the
/// API server is not held against the nodes.
async fn mark_silent_nodes(api: &Client) -> Result<()> {
    let mut seen = BTreeMap::<String, (String, Instant)>::new();
    loop {
        for Lease { metadata } in api.list(LEASES).await? {
            let fresh = (metadata.resource_version, Instant::now());
            let last = seen
                .entry(metadata.name.clone())
                .or_insert_with(|| fresh.clone());
            if last.0 != fresh.0 {
                *last = fresh;
            }
            let path = format!("{NODES}/{}", metadata.name);
            if last.1.elapsed() > GRACE
                && let Some(node) = api.get::<NodeObject>(&path).await?
                && node.readiness() != Some("Unknown")
            {
                let unknown = json!({
                    "type": "Ready",
                    "status": "Unknown",
                    "reason": "NodeStatusUnknown",
                    "message": "Kubelet stopped posting node status.",
                    "lastTransitionTime": sys::timestamp(),
                });
                api.merge(
                    &format!("{path}/status"),
                    &json!({"status": {"conditions": [unknown]}}),
                )
                .await?;
            }
        }
        sys::pause(1000).await;
    }
}

pub async fn run(node: &Node) {
    let spec = |state: &State| {
        let config = state
            .config
            .as_ref()
            .filter(|_| state.apiserver_ready && !state.left_etcd)?;
        Some(config.cluster.ca.clone())
    };
    let serve = async |ca: Authority| {
        let api = Client::admin(&ca, LOCAL)?;
        let changed = Notify::new();
        let watch = api.watch(SIGNING_REQUESTS, "", &changed);
        tokio::try_join!(
            watch,
            sign(&api, &ca, &changed),
            mark_silent_nodes(&api),
            workloads::run(node, &api)
        )
        .map(drop)
    };
    node.keep("controllers", spec, serve).await;
}
