//! Real kube-apiserver on the config's keys and the local etcd member.

use std::fs;
use std::net::Ipv4Addr;
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use super::Level;
use super::client::{Client, LOCAL, admin_identity};
use crate::config::Component;
use crate::node::{Host, Node, State};
use crate::pki::{self, Authority, Subject};
use crate::{etcd, sys};

/// As on Talos, where it matters to a Node or a client.
const FLAGS: &[&str] = &[
    "--anonymous-auth=false",
    "--authorization-mode=Node,RBAC",
    "--enable-bootstrap-token-auth",
    "--enable-admission-plugins=NodeRestriction",
    "--allow-privileged",
    "--service-cluster-ip-range=10.96.0.0/12",
    "--client-ca-file=ca.crt",
    "--tls-cert-file=server.crt",
    "--tls-private-key-file=server.key",
    "--service-account-key-file=accounts.key",
    "--service-account-signing-key-file=accounts.key",
    "--enable-priority-and-fairness=false",
    "--profiling=false",
    // With this etcd the cache cannot catch up, and ends a watch that names no version.
    "--watch-cache=false",
];

/// What costs time at start, or needs a controller-manager to undo it, is off.
const TRIMMED: &[&str] = &[
    "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection,\
     ValidatingAdmissionPolicy,MutatingAdmissionPolicy,MutatingAdmissionWebhook,ValidatingAdmissionWebhook,ResourceQuota",
    "--runtime-config=admissionregistration.k8s.io/v1=false,autoscaling/v1=false,autoscaling/v2=false,\
     flowcontrol.apiserver.k8s.io/v1=false",
];

/// In place of [`TRIMMED`], where the controllers are real.
const WHOLE: &[&str] = &[
    "--admission-control-config-file=admission.json",
    "--kubelet-client-certificate=client.crt",
    "--kubelet-client-key=client.key",
    "--kubelet-preferred-address-types=InternalIP",
];

#[derive(Clone, PartialEq)]
struct Spec {
    host: Host,
    vip: Option<Ipv4Addr>,
    endpoint: String,
    endpoint_host: Option<String>,
    ca: Authority,
    account_key: String,
    secretbox: String,
    settings: Component,
    admission_plugins: Vec<Value>,
}

fn spawn(node: &Node, spec: &Spec) -> Result<Child> {
    let mut hosts = Vec::from(
        [
            "127.0.0.1",
            "localhost",
            "10.96.0.1",
            "kubernetes",
            &spec.host.name,
        ]
        .map(str::to_owned),
    );
    hosts.extend(
        [spec.host.ip]
            .iter()
            .chain(&spec.vip)
            .map(Ipv4Addr::to_string),
    );
    hosts.extend(
        spec.endpoint_host
            .iter()
            .chain(&spec.settings.cert_sans)
            .cloned(),
    );
    let server = spec.ca.issue(
        Subject {
            common_name: "kube-apiserver",
            hosts,
            ..Subject::default()
        },
        pki::SERVER,
    )?;
    let encryption = json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": [{
            "resources": ["secrets"],
            "providers": [{"secretbox": {"keys": [{"name": "key2", "secret": spec.secretbox}]}}, {"identity": {}}],
        }],
    });
    let admission = json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "AdmissionConfiguration",
        "plugins": spec.admission_plugins,
    });
    let client = admin_identity(&spec.ca)?;
    let folder = node.disk.path("apiserver");
    fs::create_dir_all(&folder)?;
    for (file, text) in [
        ("ca.crt", pki::decode(&spec.ca.crt)?),
        ("server.crt", server.crt),
        ("server.key", server.key),
        ("accounts.key", pki::decode(&spec.account_key)?),
        ("encryption.json", encryption.to_string()),
        ("admission.json", admission.to_string()),
        ("client.crt", client.crt),
        ("client.key", client.key),
    ] {
        fs::write(folder.join(file), text)?;
    }
    Command::new("kube-apiserver")
        .args(FLAGS)
        .args(if Level::of_lab() == Level::Api {
            TRIMMED
        } else {
            WHOLE
        })
        .arg(format!("--etcd-servers={}", etcd::PLAIN_URL))
        .args(
            (!spec.secretbox.is_empty()).then_some("--encryption-provider-config=encryption.json"),
        )
        .arg(format!("--advertise-address={}", spec.host.ip))
        .arg(format!("--service-account-issuer={}", spec.endpoint))
        .args(spec.settings.extra_flags())
        .envs(sys::THRIFTY_GO)
        .envs([("GOGC", "off"), ("GOMEMLIMIT", "400MiB")])
        .current_dir(folder)
        .stdout(Stdio::null())
        .stderr(sys::log_file(&node.domain.name, "apiserver")?)
        .kill_on_drop(true)
        .spawn()
        .context("cannot run kube-apiserver")
}

async fn serve(node: &Node, spec: Spec) -> Result<()> {
    node.update(|state| state.apiserver_ready = false);
    node.when(|state| state.is_healthy("etcd") && state.is_healthy("kubelet"))
        .await;
    let mut apiserver = spawn(node, &spec)?;
    let client = Client::admin(&spec.ca, LOCAL)?;
    let readiness = async {
        while client.check_ready().await.is_err() {
            sys::pause(100).await;
        }
        sys::log("kube-apiserver is ready");
        node.update(|state| state.apiserver_ready = true);
        std::future::pending().await
    };
    let status = tokio::select! {
        status = apiserver.wait() => status?,
        never = readiness => never,
    };
    node.update(|state| state.apiserver_ready = false);
    sys::pause(1000).await;
    bail!("kube-apiserver ended: {status}")
}

pub async fn run(node: &Node) {
    let spec = |state: &State| {
        let wanted = state.is_control_plane() && !state.left_etcd && !state.is_stopping();
        let config = state.rendered().filter(|_| wanted)?;
        let cluster = &config.cluster;
        Some(Spec {
            host: node.host(state)?,
            vip: config.vip(node.domain.nic.as_ref()?),
            endpoint: cluster.control_plane.endpoint.clone(),
            endpoint_host: config.endpoint_host(),
            ca: cluster.ca.clone(),
            account_key: cluster.service_account.key.clone(),
            secretbox: cluster.secretbox_encryption_secret.clone(),
            settings: cluster.api_server.clone(),
            admission_plugins: config.admission_plugins(),
        })
    };
    node.keep("kube-apiserver", spec, async |spec| serve(node, spec).await)
        .await;
}
