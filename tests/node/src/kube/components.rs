//! The real kube-controller-manager and kube-scheduler.

use std::fs;
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use tokio::process::Command;

use super::client::{LOCAL, admin_identity, kubeconfig};
use crate::config::Component;
use crate::config::kubernetes::StaticPod;
use crate::node::{Node, State};
use crate::pki::{self, Authority};
use crate::sys;

/// There is one control plane, so no election holds up a start.
const FLAGS: &[&str] = &[
    "--kubeconfig=kubeconfig",
    "--leader-elect=false",
    "--secure-port=0",
];

const CONTROLLER_MANAGER_FLAGS: &[&str] = &[
    "--allocate-node-cidrs",
    "--cluster-signing-cert-file=ca.crt",
    "--cluster-signing-key-file=ca.key",
    "--root-ca-file=ca.crt",
    "--service-account-private-key-file=accounts.key",
    "--controllers=*,tokencleaner",
    "--kube-api-qps=200",
    "--kube-api-burst=200",
    // It creates this folder, by default in the machine's /usr.
    "--flex-volume-plugin-dir=plugins",
];

#[derive(Clone, PartialEq)]
struct Spec {
    ca: Authority,
    account_key: String,
    pod_subnet: String,
    settings: Component,
}

async fn serve(node: &Node, component: StaticPod, spec: Spec) -> Result<()> {
    let name = component.name();
    let folder = node.disk.path(name);
    fs::create_dir_all(&folder)?;
    let identity = admin_identity(&spec.ca)?;
    for (file, text) in [
        ("kubeconfig", kubeconfig(&spec.ca, &identity, LOCAL)),
        ("ca.crt", pki::decode(&spec.ca.crt)?),
        ("ca.key", pki::decode(&spec.ca.key)?),
        ("accounts.key", pki::decode(&spec.account_key)?),
    ] {
        fs::write(folder.join(file), text)?;
    }
    let mut command = Command::new(name);
    if component == StaticPod::ControllerManager {
        command.args(CONTROLLER_MANAGER_FLAGS);
        command.arg(format!("--cluster-cidr={}", spec.pod_subnet));
    }
    let status = command
        .args(FLAGS)
        .args(spec.settings.extra_flags())
        .envs(sys::THRIFTY_GO)
        .current_dir(folder)
        .stdout(Stdio::null())
        .stderr(sys::log_file(&node.domain.name, name)?)
        .kill_on_drop(true)
        .status()
        .await
        .with_context(|| format!("cannot run {name}"))?;
    bail!("{name} ended: {status}")
}

async fn keep(node: &Node, component: StaticPod) {
    let spec = |state: &State| {
        let wanted = state.apiserver_ready && !state.left_etcd && !state.is_stopping();
        let config = state.rendered().filter(|_| wanted)?;
        Some(Spec {
            ca: config.cluster.ca.clone(),
            account_key: config.cluster.service_account.key.clone(),
            pod_subnet: config.cluster.network.pod_subnet().to_owned(),
            settings: config.settings_of(component).clone(),
        })
    };
    let work = async |spec| serve(node, component, spec).await;
    node.keep(component.name(), spec, work).await;
}

pub async fn run(node: &Node) {
    tokio::join!(
        keep(node, StaticPod::ControllerManager),
        keep(node, StaticPod::Scheduler)
    );
}
