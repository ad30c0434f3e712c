//! The Kubernetes calls. They share one API server, which takes seconds to start.

use std::collections::BTreeMap;
use std::time::Duration;

use milner_model::cluster::{PersistentVolume, Storage};
use milner_model::{Code, Taint};
use milner_talos_api::Failure;
use milner_talos_api::kubernetes::{Api, Budgets, NodeSummary};
use serde_json::{Value, json};

use super::api_server::ApiServer;
use super::*;

const PATIENT: Duration = Duration::from_secs(60);

#[tokio::test]
async fn against_a_real_api_server() {
    let server = ApiServer::start().await;
    another_cluster_s_server_is_not_trusted(&server).await;
    nodes_are_summarised_and_deleted(&server).await;
    only_our_labels_are_removed(&server).await;
    only_our_taints_are_changed(&server).await;
    only_our_cordon_is_lifted(&server).await;
    a_drain_waits_for_the_budget_and_then_for_the_pod(&server).await;
    a_pod_whose_containers_have_ended_is_not_gone_yet(&server).await;
    a_dead_node_s_pods_are_not_awaited(&server).await;
    local_volumes_name_their_nodes(&server).await;
}

fn node(name: &str, ready: &str) -> Value {
    json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": name, "labels": { "theirs": "1" } }, "status": {
        "conditions": [{ "type": "Ready", "status": ready, "message": "no network" }],
        "addresses": [{ "type": "Hostname", "address": name }, { "type": "InternalIP", "address": "10.5.0.20" }],
        "nodeInfo": { "bootID": "boot", "kubeletVersion": "v1.34.1" },
    }})
}

fn pod(name: &str, node: &str, mut metadata: Value) -> Value {
    metadata["name"] = name.into();
    let spec = json!({ "nodeName": node, "containers": [{ "name": "app", "image": "app" }] });
    json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec })
}

async fn another_cluster_s_server_is_not_trusted(server: &ApiServer) {
    let error = Api::new(&server.url, &THEIRS.secrets)
        .unwrap()
        .ready()
        .await
        .unwrap_err();
    assert!(error.detail.contains("certificate"), "{error}");
}

async fn nodes_are_summarised_and_deleted(server: &ApiServer) {
    server.create(&[node("a", "True"), node("b", "False")]);
    server.kubectl("taint node b node-role.kubernetes.io/control-plane:NoSchedule");
    let [a, b] = &server.api.nodes().await.unwrap()[..] else {
        panic!()
    };
    let is_tainted = |node: &NodeSummary| node.taints().iter().any(Taint::repels_pods);
    assert_eq!(
        (a.ready, a.reason.as_deref(), is_tainted(a)),
        (true, None, false)
    );
    assert_eq!(
        (b.ready, b.reason.as_deref(), is_tainted(b)),
        (false, Some("no network"), true)
    );
    assert_eq!(
        (a.boot_id.as_deref(), a.kubelet_version.as_deref()),
        (Some("boot"), Some("v1.34.1"))
    );
    assert_eq!(a.internal_ip, Some([10, 5, 0, 20].into()));
    assert_eq!(
        [
            server.api.delete_node("b").await,
            server.api.delete_node("b").await
        ],
        [Ok(true), Ok(false)]
    );
    assert_eq!(
        server.api.cordon("b").await.unwrap_err().failure,
        Failure::NotFound
    );
    server
        .api
        .drain("b", Budgets::Respect, PATIENT, |_| {})
        .await
        .unwrap();
}

async fn only_our_labels_are_removed(server: &ApiServer) {
    server.create(&[node("labelled", "True")]);
    let role = "node-role.kubernetes.io/worker";
    for pairs in [&[(role, ""), ("x", "1")][..], &[("x", "2")], &[]] {
        let mut wanted: BTreeMap<_, _> = pairs
            .iter()
            .map(|&(key, value)| (key.into(), value.into()))
            .collect();
        assert_eq!(server.api.set_labels("labelled", &wanted).await, Ok(true));
        assert_eq!(server.api.set_labels("labelled", &wanted).await, Ok(false));
        wanted.insert("theirs".into(), "1".into());
        assert_eq!(
            server.api.node("labelled").await.unwrap().unwrap().labels,
            wanted
        );
    }
}

async fn only_our_taints_are_changed(server: &ApiServer) {
    let mut object = node("tainted", "True");
    object["spec"]["taints"] = json!([
        { "key": "gpu", "value": "theirs", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z" },
        { "key": "same", "effect": "NoSchedule" },
    ]);
    server.create(&[object]);
    let shown =
        || server.kubectl("get node tainted -o jsonpath={.spec.taints}{.metadata.annotations}");
    let theirs = async || server.api.node("tainted").await.unwrap().unwrap().taints();
    let (untouched, theirs) = (shown(), theirs().await);
    let parsed = |texts: &[&str]| Vec::from_iter(texts.iter().map(|text| text.parse().unwrap()));
    for (ours, also_wanted) in [
        (
            &["gpu=a:NoSchedule", "b:NoExecute"][..],
            &["same:NoSchedule"][..],
        ),
        (&["gpu:NoSchedule"], &["gpu=ours:NoExecute"]),
        (&[], &[]),
    ] {
        let wanted = parsed(&[ours, also_wanted].concat());
        assert_eq!(server.api.set_taints("tainted", &wanted).await, Ok(true));
        assert_eq!(server.api.set_taints("tainted", &wanted).await, Ok(false));
        let node = server.api.node("tainted").await.unwrap().unwrap();
        assert_eq!(node.taints(), [theirs.clone(), parsed(ours)].concat());
    }
    assert_eq!(shown(), untouched);
}

async fn only_our_cordon_is_lifted(server: &ApiServer) {
    server.create(&[node("ours", "True"), node("theirs", "True")]);
    server.kubectl("cordon theirs");
    for (name, ours) in [("ours", true), ("theirs", false)] {
        assert_eq!(server.api.cordon(name).await, Ok(ours));
        let node = server.api.node(name).await.unwrap().unwrap();
        assert_eq!((node.unschedulable, node.cordoned_by_us), (true, ours));
        assert_eq!(server.api.uncordon(name).await, Ok(ours));
        let node = server.api.node(name).await.unwrap().unwrap();
        assert_eq!((node.unschedulable, node.cordoned_by_us), (!ours, false));
    }
}

async fn a_drain_waits_for_the_budget_and_then_for_the_pod(server: &ApiServer) {
    let owner = json!({ "apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1", "controller": true });
    server.create(&[
        node("busy", "True"),
        pod("db", "busy", json!({ "labels": { "app": "db" } })),
        pod("daemon", "busy", json!({ "ownerReferences": [owner] })),
        pod("mirror", "busy", json!({ "annotations": { "kubernetes.io/config.mirror": "1" } })),
        pod("finished", "busy", json!({})),
        pod("neighbour", "a", json!({})),
        json!({ "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": { "name": "keep-db" },
                "spec": { "minAvailable": 1, "selector": { "matchLabels": { "app": "db" } } } }),
    ]);
    for (name, phase) in [("db", "Running"), ("finished", "Succeeded")] {
        let patch = json!({ "status": { "phase": phase, "conditions": [{ "type": "Ready", "status": "True" }] } });
        server.kubectl(&format!("patch pod {name} --subresource=status -p {patch}"));
    }
    let error = server
        .api
        .drain("busy", Budgets::Respect, Duration::from_secs(3), |_| {})
        .await
        .unwrap_err();
    assert!(
        error.code == Code::DrainTimeout
            && error
                .message
                .contains("default/db (The disruption budget keep-db"),
        "{error}"
    );

    let mut seen = Vec::new();
    let drained = server.api.drain("busy", Budgets::Respect, PATIENT, |pods| {
        let [pod] = pods else { panic!("{pods:?}") };
        seen.push(pod.blocked.is_some());
        server.kubectl(if pod.blocked.is_some() {
            "delete pdb keep-db"
        } else {
            "delete pod db --force"
        });
    });
    drained.await.unwrap();
    assert_eq!(seen, [true, false]);
    let untouched =
        server.kubectl("get pods -o jsonpath={.items[*].metadata['name','deletionTimestamp']}");
    assert_eq!(untouched, "daemon finished mirror neighbour");
    assert!(
        server
            .api
            .node("busy")
            .await
            .unwrap()
            .unwrap()
            .cordoned_by_us
    );
}

async fn a_pod_whose_containers_have_ended_is_not_gone_yet(server: &ApiServer) {
    server.create(&[node("slow", "True"), pod("ending", "slow", json!({}))]);
    server.kubectl("delete pod ending --wait=false");
    let patch = json!({ "status": { "phase": "Succeeded" } });
    server.kubectl(&format!("patch pod ending --subresource=status -p {patch}"));
    let drained = server.api.drain("slow", Budgets::Respect, PATIENT, |_| {
        server.kubectl("delete pod ending --force");
    });
    drained.await.unwrap();
    assert_eq!(server.kubectl("get pod ending --ignore-not-found"), "");
}

async fn a_dead_node_s_pods_are_not_awaited(server: &ApiServer) {
    server.create(&[node("dead", "Unknown"), pod("stranded", "dead", json!({}))]);
    server
        .api
        .drain("dead", Budgets::Respect, PATIENT, |_| {})
        .await
        .unwrap();
    assert_ne!(
        server.kubectl("get pod stranded -o jsonpath={.metadata.deletionTimestamp}"),
        ""
    );
}

async fn local_volumes_name_their_nodes(server: &ApiServer) {
    let volume = |name: &str, mut spec: Value| {
        spec["capacity"] = json!({ "storage": "1Gi" });
        spec["accessModes"] = json!(["ReadWriteOnce"]);
        json!({ "apiVersion": "v1", "kind": "PersistentVolume", "metadata": { "name": name }, "spec": spec })
    };
    let term = json!({ "matchExpressions": [{ "key": "kubernetes.io/hostname", "operator": "In", "values": ["a"] }] });
    server.create(&[
        volume(
            "anywhere",
            json!({ "csi": { "driver": "a.io", "volumeHandle": "1" }, "claimRef": { "namespace": "a", "name": "b" } }),
        ),
        volume(
            "pinned",
            json!({
                "local": { "path": "/var/mnt/data" },
                "claimRef": { "namespace": "apps", "name": "db" },
                "nodeAffinity": { "required": { "nodeSelectorTerms": [term] } },
            }),
        ),
        volume("remote", json!({ "nfs": { "server": "nas", "path": "/x" } })),
    ]);
    let expected = [
        PersistentVolume {
            name: "anywhere".into(),
            claim: Some("a/b".into()),
            storage: Storage::Driver("a.io".into()),
            nodes: vec![],
        },
        PersistentVolume {
            name: "pinned".into(),
            claim: Some("apps/db".into()),
            storage: Storage::Folder("/var/mnt/data".into()),
            nodes: vec!["a".into()],
        },
    ];
    assert_eq!(server.api.persistent_volumes().await.unwrap(), expected);
}
