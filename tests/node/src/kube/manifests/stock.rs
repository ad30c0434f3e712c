//! A few of the manifests that Talos itself brings, cut down to what shows in the API.

use serde_json::{Value, json};

use crate::config::Config;
use crate::kube::Level;
use crate::release::Release;

pub const BOOTSTRAPPERS: &str = "system:bootstrappers:nodes";

fn token(config: &Config) -> Value {
    let (id, secret) = config.cluster.token.split_once('.').unwrap_or_default();
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": format!("bootstrap-token-{id}"), "namespace": "kube-system"},
        "type": "bootstrap.kubernetes.io/token",
        "stringData": {
            "token-id": id,
            "token-secret": secret,
            "usage-bootstrap-authentication": "true",
            "auth-extra-groups": BOOTSTRAPPERS,
        },
    })
}

/// Gives the group `members` a ClusterRole.
fn binding(name: &str, members: &str, role: &str) -> Value {
    let group = "rbac.authorization.k8s.io";
    json!({
        "apiVersion": format!("{group}/v1"),
        "kind": "ClusterRoleBinding",
        "metadata": {"name": name},
        "subjects": [{"apiGroup": group, "kind": "Group", "name": members}],
        "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": role},
    })
}

fn workload(kind: &str, name: &str, app: &str, image: &str) -> Value {
    let labels = json!({"k8s-app": app});
    json!({
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": "kube-system", "labels": labels},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [{"name": name, "image": image}]}},
        },
    })
}

fn kube_proxy(config: &Config, release: &Release) -> Value {
    let image = config.proxy_image(release);
    let mut set = workload("DaemonSet", "kube-proxy", "kube-proxy", &image);
    let pod = &mut set["spec"]["template"]["spec"];
    pod["hostNetwork"] = true.into();
    pod["tolerations"] = json!([{"operator": "Exists"}]);
    set
}

fn core_dns(config: &Config, release: &Release) -> Value {
    let image = config.core_dns_image(release);
    let mut deployment = workload("Deployment", "coredns", "kube-dns", &image);
    deployment["spec"]["template"]["spec"]["tolerations"] =
        json!([{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}]);
    deployment["spec"]["replicas"] = 2.into();
    deployment["spec"]["template"]["spec"]["containers"][0]["ports"] =
        json!([{"containerPort": 53, "protocol": "UDP"}]);
    deployment
}

pub fn manifests(config: &Config, release: &Release) -> Vec<(&'static str, Vec<Value>)> {
    let mut all = vec![
        ("00-kubelet-bootstrapping-token", vec![token(config)]),
        (
            "01-csr-node-bootstrap",
            vec![binding(
                "system-bootstrap-node-bootstrapper",
                BOOTSTRAPPERS,
                "system:node-bootstrapper",
            )],
        ),
    ];
    if Level::of_lab() >= Level::Controllers {
        let role = "system:certificates.k8s.io:certificatesigningrequests:nodeclient";
        let approver = binding(
            "system-bootstrap-approve-node-client-csr",
            BOOTSTRAPPERS,
            role,
        );
        all.push(("01-csr-approver-role-binding", vec![approver]));
    }
    if Level::of_lab() == Level::Containers {
        // kube-proxy and the routes between nodes use the kubelet's certificate.
        let proxies = binding("lab-node-proxier", "system:nodes", "system:node-proxier");
        all.push(("01-lab-node-proxier", vec![proxies]));
    }
    if !config.cluster.proxy.disabled {
        all.push(("10-kube-proxy", vec![kube_proxy(config, release)]));
    }
    if !config.cluster.core_dns.disabled {
        all.push(("11-core-dns", vec![core_dns(config, release)]));
    }
    all
}
