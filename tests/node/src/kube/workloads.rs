//! Just enough of the controller-manager for rollouts: a DaemonSet gets a pod on each Node, and a
//! Deployment is reported as rolled out without any.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::client::{Client, Metadata, NODES, NodeObject};
use super::pods::{PODS, Pod};
use crate::config::sections;
use crate::node::Node;
use crate::sys;

const DAEMON_SETS: &str = "/apis/apps/v1/daemonsets";
const DEPLOYMENTS: &str = "/apis/apps/v1/deployments";
const GENERATION: &str = "pod-template-generation";
/// Changes come in bursts, and a client must be able to meet a status that lags.
const LAG_MILLIS: u64 = 300;

sections! {
    struct Workload {
        metadata: Metadata,
        spec: Spec,
        status: Value,
    }
    struct Spec {
        replicas: u64,
        template: Template,
    }
    struct Template {
        metadata: Metadata,
        spec: Value,
    }
}

impl Workload {
    async fn report(&self, api: &Client, resource: &str, counts: &[(&str, u64)]) -> Result<()> {
        let Metadata {
            namespace,
            name,
            generation,
            ..
        } = &self.metadata;
        let status = BTreeMap::from_iter(
            counts
                .iter()
                .copied()
                .chain([("observedGeneration", *generation)]),
        );
        if status
            .iter()
            .all(|(field, count)| self.status[field].as_u64().unwrap_or(0) == *count)
        {
            return Ok(());
        }
        api.merge(
            &format!("/apis/apps/v1/namespaces/{namespace}/{resource}/{name}/status"),
            &json!({"status": status}),
        )
        .await
    }

    fn selects(&self, node: &NodeObject) -> bool {
        let mut wanted = self.spec.template.spec["nodeSelector"]
            .as_object()
            .into_iter()
            .flatten();
        wanted.all(|(key, value)| {
            node.metadata
                .labels
                .get(key)
                .is_some_and(|found| value == found)
        })
    }

    async fn start_pod(&self, api: &Client, node: &str) -> Result<()> {
        let Metadata {
            namespace,
            name,
            uid,
            generation,
            ..
        } = &self.metadata;
        let (mut labels, mut spec) = (
            self.spec.template.metadata.labels.clone(),
            self.spec.template.spec.clone(),
        );
        labels.insert(GENERATION.to_owned(), generation.to_string());
        spec["nodeName"] = node.into();
        let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": name, "uid": uid, "controller": true});
        let metadata =
            json!({"name": format!("{name}-{node}"), "labels": labels, "ownerReferences": [owner]});
        api.create(
            &format!("/api/v1/namespaces/{namespace}/pods"),
            &json!({"metadata": metadata, "spec": spec}),
        )
        .await
    }

    async fn roll_out(&self, api: &Client, nodes: &[NodeObject], pods: &[Pod]) -> Result<()> {
        let generation = self.metadata.generation.to_string();
        let (mut desired, mut updated, mut ready) = (0, 0, 0);
        for node in nodes
            .iter()
            .filter(|node| self.selects(node))
            .map(|node| &node.metadata.name)
        {
            desired += 1;
            let ours = |pod: &&Pod| {
                pod.metadata
                    .controller()
                    .is_some_and(|owner| owner.uid == self.metadata.uid)
            };
            match pods
                .iter()
                .filter(ours)
                .find(|pod| pod.spec.node_name == *node)
            {
                Some(pod) if pod.metadata.labels.get(GENERATION) == Some(&generation) => {
                    updated += 1;
                    ready += u64::from(pod.is_ready());
                }
                Some(pod) => api.delete_now(&pod.path()).await?,
                None => self.start_pod(api, node).await?,
            }
        }
        let counts = [
            ("desiredNumberScheduled", desired),
            ("currentNumberScheduled", updated),
            ("updatedNumberScheduled", updated),
            ("numberReady", ready),
            ("numberAvailable", ready),
            ("numberUnavailable", desired - ready),
        ];
        self.report(api, "daemonsets", &counts).await
    }
}

async fn tend_daemon_sets(node: &Node, api: &Client) -> Result<()> {
    // Pods first: one that is older than the other lists is never taken for an orphan.
    let pods: Vec<Pod> = api.list(PODS).await?;
    let (sets, nodes): (Vec<Workload>, Vec<NodeObject>) =
        tokio::try_join!(api.list(DAEMON_SETS), api.list(NODES))?;
    for pod in pods
        .iter()
        .filter(|pod| pod.is_mirror() || pod.metadata.labels.contains_key(GENERATION))
    {
        let owned = |set: &Workload| {
            pod.metadata
                .controller()
                .is_some_and(|owner| owner.uid == set.metadata.uid)
        };
        let housed = nodes
            .iter()
            .any(|node| node.metadata.name == pod.spec.node_name);
        if !housed || !(pod.is_mirror() || sets.iter().any(owned)) {
            api.delete_now(&pod.path()).await?;
        }
    }
    for set in &sets {
        if let Err(error) = set.roll_out(api, &nodes, &pods).await {
            node.note("DaemonSets", &error);
        }
    }
    Ok(())
}

async fn tend_deployments(api: &Client) -> Result<()> {
    for deployment in api.list::<Workload>(DEPLOYMENTS).await? {
        let fields = [
            "replicas",
            "updatedReplicas",
            "readyReplicas",
            "availableReplicas",
        ];
        deployment
            .report(
                api,
                "deployments",
                &fields.map(|field| (field, deployment.spec.replicas)),
            )
            .await?;
    }
    Ok(())
}

async fn follow(api: &Client, paths: &[&str], tend: impl AsyncFn() -> Result<()>) -> Result<()> {
    let changed = Notify::new();
    let watches =
        futures::future::try_join_all(paths.iter().map(|path| api.watch(path, "", &changed)));
    let tend_all = async || -> Result<()> {
        loop {
            changed.notified().await;
            sys::pause(LAG_MILLIS).await;
            tend().await?;
        }
    };
    tokio::try_join!(watches, tend_all()).map(drop)
}

/// Ends only with an error.
pub async fn run(node: &Node, api: &Client) -> Result<()> {
    tokio::try_join!(
        follow(api, &[DAEMON_SETS, NODES, PODS], async || tend_daemon_sets(
            node, api
        )
        .await),
        follow(api, &[DEPLOYMENTS], async || tend_deployments(api).await),
    )
    .map(drop)
}
