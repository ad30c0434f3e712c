//! A few of the manifests that Talos itself brings, cut down to what shows in the API.

use serde_json::{Value, json};

use crate::config::Config;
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

fn bootstrapper_binding() -> Value {
    let group = "rbac.authorization.k8s.io";
    json!({
        "apiVersion": format!("{group}/v1"),
        "kind": "ClusterRoleBinding",
        "metadata": {"name": "system-bootstrap-node-bootstrapper"},
        "subjects": [{"apiGroup": group, "kind": "Group", "name": BOOTSTRAPPERS}],
        "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": "system:node-bootstrapper"},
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

fn core_dns(config: &Config, release: &Release) -> Value {
    let default = format!("registry.k8s.io/coredns/coredns:{}", release.core_dns());
    let image = Some(&config.cluster.core_dns.image)
        .filter(|image| !image.is_empty())
        .unwrap_or(&default);
    let mut deployment = workload("Deployment", "coredns", "kube-dns", image);
    deployment["spec"]["replicas"] = 2.into();
    deployment["spec"]["template"]["spec"]["containers"][0]["ports"] =
        json!([{"containerPort": 53, "protocol": "UDP"}]);
    deployment
}

pub fn manifests(config: &Config, release: &Release) -> Vec<(&'static str, Vec<Value>)> {
    let mut all = vec![
        ("00-kubelet-bootstrapping-token", vec![token(config)]),
        ("01-csr-node-bootstrap", vec![bootstrapper_binding()]),
    ];
    if !config.cluster.proxy.disabled {
        let image = config.proxy_image(release);
        all.push((
            "10-kube-proxy",
            vec![workload("DaemonSet", "kube-proxy", "kube-proxy", &image)],
        ));
    }
    if !config.cluster.core_dns.disabled {
        all.push(("11-core-dns", vec![core_dns(config, release)]));
    }
    all
}
