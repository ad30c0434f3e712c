//! Moves a node's pods away through the Eviction API, which respects disruption budgets.

use std::collections::HashSet;
use std::fmt;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{DeleteParams, EvictParams, ListParams, Preconditions};
use milner_model::{Code, Error, Result};
use tokio::time::{sleep, timeout};

use super::api::Api;
use crate::call::{CallResult, Failure};

const POLL: Duration = Duration::from_millis(500);

/// Whether a drain keeps to the disruption budgets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Budgets {
    Respect,
    /// Each pod still gets its grace period.
    Ignore,
}

/// A pod that is still on the node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RemainingPod {
    /// `namespace/name`.
    pub name: String,
    /// Why its eviction was refused, naming the disruption budget. `None` while it shuts down.
    pub blocked: Option<String>,
}

impl fmt::Display for RemainingPod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} ({})",
            self.name,
            self.blocked.as_deref().unwrap_or("still shutting down")
        )
    }
}

impl Api {
    /// Cordons the node, evicts its pods and waits until they are gone; an absent node is fine.
    /// `progress` hears each change in what remains. After a failure the node stays cordoned.
    pub async fn drain(
        &self,
        node: &str,
        budgets: Budgets,
        limit: Duration,
        mut progress: impl FnMut(&[RemainingPod]),
    ) -> Result<()> {
        let mut chosen = None;
        let mut remaining = Vec::new();
        let mut trouble = None;
        let rounds = async {
            loop {
                match self.drain_round(node, budgets, &mut chosen).await {
                    Ok(pods) if pods.is_empty() => return Ok(()),
                    Ok(pods) => {
                        if pods != remaining {
                            progress(&pods);
                        }
                        remaining = pods;
                        trouble = None;
                    }
                    Err(error) if error.is_transient() => trouble = Some(error.to_string()),
                    Err(error) => return Err(error.into()),
                }
                sleep(POLL).await;
            }
        };
        if let Ok(outcome) = timeout(limit, rounds).await {
            return outcome;
        }
        let mut reasons: Vec<String> = remaining.iter().map(ToString::to_string).collect();
        reasons.extend(trouble);
        Err(drain_timeout(node, limit, &reasons))
    }

    /// The pods of a node that no controller would bring back, as `namespace/name`.
    pub async fn bare_pods(&self, node: &str) -> CallResult<Vec<String>> {
        let mut pods = self.pods_on(node).await?;
        pods.retain(|pod| must_move(pod) && controller_kind(pod).is_none());
        Ok(pods.iter().map(full_name).collect())
    }

    async fn pods_on(&self, node: &str) -> CallResult<Vec<Pod>> {
        let api = kube::Api::<Pod>::all(self.client.clone());
        let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
        let action = format!("list the pods of {node}");
        Ok(self.call(&action, api.list(&on_node)).await?.items)
    }

    /// `chosen` holds the pods found first: one that tolerates the cordon comes back without end.
    async fn drain_round(
        &self,
        node: &str,
        budgets: Budgets,
        chosen: &mut Option<HashSet<Option<String>>>,
    ) -> CallResult<Vec<RemainingPod>> {
        let Some(summary) = self.node(node).await? else {
            return Ok(Vec::new());
        };
        if !summary.unschedulable {
            self.cordon(node).await?;
        }
        let pods = self.pods_on(node).await?;
        let chosen = chosen.get_or_insert_with(|| pods.iter().map(ResourceExt::uid).collect());
        let mut remaining = Vec::new();
        for pod in &pods {
            if !must_move(pod) || !chosen.contains(&pod.uid()) {
                continue;
            }
            let name = full_name(pod);
            if pod.metadata.deletion_timestamp.is_none() {
                remaining.push(RemainingPod {
                    blocked: self.evict(pod, &name, budgets).await?,
                    name,
                });
            } else if summary.ready {
                // A dead kubelet would never confirm that the pod has stopped.
                remaining.push(RemainingPod {
                    name,
                    blocked: None,
                });
            }
        }
        Ok(remaining)
    }

    /// Returns the reason if the eviction is refused for now.
    async fn evict(&self, pod: &Pod, name: &str, budgets: Budgets) -> CallResult<Option<String>> {
        // A StatefulSet's replacement has the same name, on another node.
        let preconditions = Some(Preconditions {
            uid: pod.uid(),
            resource_version: None,
        });
        let deletion = DeleteParams {
            preconditions,
            ..DeleteParams::default()
        };
        let eviction = EvictParams {
            delete_options: Some(deletion.clone()),
            ..EvictParams::default()
        };
        let namespace = pod.namespace().unwrap_or_default();
        let api = kube::Api::<Pod>::namespaced(self.client.clone(), &namespace);
        let action = format!("evict {name}");
        let request = async {
            match budgets {
                Budgets::Respect => api.evict(&pod.name_any(), &eviction).await.map(drop),
                Budgets::Ignore => api.delete(&pod.name_any(), &deletion).await.map(drop),
            }
        };
        let Err(error) = self.call(&action, request).await else {
            return Ok(None);
        };
        match error.failure {
            Failure::NotFound | Failure::Conflict => Ok(None),
            Failure::NotNow => Ok(Some(error.detail)),
            // The pod goes with its namespace.
            Failure::Denied if error.detail.contains("being terminated") => Ok(Some(error.detail)),
            _ => Err(error),
        }
    }
}

fn drain_timeout(node: &str, limit: Duration, reasons: &[String]) -> Error {
    let reasons = if reasons.is_empty() {
        "Kubernetes did not answer".into()
    } else {
        reasons.join("; ")
    };
    Error::failed(
        Code::DrainTimeout,
        format!("{node} was not drained within {limit:?}: {reasons}"),
        "`kubectl get pdb -A` lists the disruption budgets; make room in them or raise cluster.drain_timeout, and run again",
    )
}

fn full_name(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any())
}

/// Kubernetes allows a pod one controller at most.
fn controller_kind(pod: &Pod) -> Option<&str> {
    let mut owners = pod.owner_references().iter();
    Some(&owners.find(|owner| owner.controller == Some(true))?.kind)
}

fn must_move(pod: &Pod) -> bool {
    let is_daemon = controller_kind(pod) == Some("DaemonSet");
    let is_mirror = pod
        .annotations()
        .contains_key("kubernetes.io/config.mirror");
    let phase = pod
        .status
        .as_ref()
        .and_then(|status| status.phase.as_deref());
    // An evicted pod has such a phase too, once its containers have ended. It is gone only with its volumes.
    let has_finished =
        matches!(phase, Some("Succeeded" | "Failed")) && pod.metadata.deletion_timestamp.is_none();
    !is_daemon && !is_mirror && !has_finished
}
