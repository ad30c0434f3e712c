//! Kubernetes objects whose fate a change decides: one that must survive, pods, and disruption budgets.

use serde_json::json;

use crate::{Lab, eventually};

impl Lab {
    /// Creates the object that [`Lab::assert_keepsake`] looks for.
    #[track_caller]
    pub fn create_keepsake(&self) {
        self.kubectl("create configmap keepsake --from-literal=text=irreplaceable")
            .ok();
    }

    #[track_caller]
    pub fn assert_keepsake(&self) {
        assert_eq!(
            self.kubectl("get configmap keepsake -o jsonpath={.data.text}")
                .ok()
                .text(),
            "irreplaceable"
        );
    }

    #[track_caller]
    pub fn assert_keepsake_is_lost(&self) {
        self.kubectl("get configmap keepsake")
            .exits(1)
            .says("NotFound");
    }

    /// Runs a pod `on-NODE` on each node.
    #[track_caller]
    pub fn run_pods(&self, nodes: &[&str]) {
        // The lab has no scheduler to bind a pod, and no controller to make the service account.
        let mut items = vec![
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}),
        ];
        items.extend(nodes.iter().map(|node| {
            let owner =
                json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "app", "uid": "1", "controller": true});
            json!({
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": {"name": format!("on-{node}"), "labels": {"on": node}, "ownerReferences": [owner]},
                "spec": {"nodeName": node, "containers": [{"name": "app", "image": "app"}]},
            })
        }));
        self.write(
            "pods.json",
            json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string(),
        );
        self.kubectl("apply --validate=false -f pods.json").ok();
        // A budget does not protect a pod that is still pending.
        eventually("the pods run", || {
            self.kubectl("get pods --field-selector status.phase=Pending")
                .ok()
                .text()
                .is_empty()
        });
    }

    /// The nodes that still have their pod, sorted.
    #[track_caller]
    pub fn nodes_with_pods(&self) -> Vec<String> {
        self.kubectl("get pods -o name | sed s,^pod/on-,,")
            .ok()
            .lines()
    }

    /// Gives the pod on `node` a disruption budget `keep-NODE` that allows no eviction.
    #[track_caller]
    pub fn forbid_eviction(&self, node: &str) {
        self.kubectl(&format!(
            "create pdb keep-{node} --selector on={node} --min-available 1"
        ))
        .ok();
        let status = json!({"status": {
            "observedGeneration": 1, "disruptionsAllowed": 0, "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1,
        }});
        self.kubectl(&format!(
            "patch pdb keep-{node} --subresource status --type merge -p '{status}'"
        ))
        .ok();
    }

    #[track_caller]
    pub fn allow_eviction(&self, node: &str) {
        self.kubectl(&format!("delete pdb keep-{node} --wait=false"))
            .ok();
    }

    /// The Nodes that take no new pods, sorted.
    #[track_caller]
    pub fn cordoned(&self) -> Vec<String> {
        self.kubectl("get nodes --field-selector spec.unschedulable=true -o name | cut -d/ -f2")
            .ok()
            .lines()
    }
}
