//! The real kubelet, containerd and kube-proxy, which `lab-runtime` runs in a root of their own.
//! They and all containers end with this node's process, or when their [`Spec`] changes.

pub mod network;
mod static_pods;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use tokio::process::Command;

use super::client::kubeconfig;
use super::metadata;
use crate::config::Config;
use crate::config::kubernetes::StaticPod;
use crate::node::{Host, Node, State, images};
use crate::pki::{self, Identity};
use crate::release::Release;
use crate::sys;

const NAMESPACES: &[&str] = &[
    "--mount",
    "--pid",
    "--uts",
    "--ipc",
    "--fork",
    "--kill-child",
];
const RESTART_MILLIS: u64 = 1000;

#[derive(Clone, PartialEq)]
struct Spec {
    volumes: BTreeMap<String, PathBuf>,
    stock_images: Vec<String>,
}

/// The node's `/var`.
pub fn var_folder(node: &Node) -> PathBuf {
    node.disk.path("runtime/var")
}

/// A folder in the node's `/etc/kubernetes`, created if need be.
fn settings_folder(node: &Node, name: &str) -> Result<PathBuf> {
    let folder = node.disk.path("runtime/kubernetes").join(name);
    fs::create_dir_all(&folder)?;
    Ok(folder)
}

/// The images of the pods that Talos brings. Each becomes a name of an image that does nothing.
fn stock_images(config: &Config, release: &Release) -> Vec<String> {
    let kubelet = config.kubelet_image(release);
    let mut all = vec![
        config.core_dns_image(release),
        config.proxy_image(release),
        // A worker's config does not name kube-proxy's.
        format!("registry.k8s.io/kube-proxy:{}", images::split(&kubelet).1),
    ];
    if config.is_control_plane() {
        all.extend(StaticPod::ALL.map(|pod| config.image_of(pod, release)));
    }
    all
}

async fn serve(node: &Node, host: &Host, identity: &Identity, spec: Spec) -> Result<()> {
    let config = node.config().context("no config")?;
    let cluster = &config.cluster;
    let settings = settings_folder(node, "")?;
    let access = kubeconfig(&cluster.ca, identity, &cluster.control_plane.endpoint);
    fs::write(settings.join("kubeconfig"), access)?;
    fs::write(settings.join("ca.crt"), pki::decode(&cluster.ca.crt)?)?;
    settings_folder(node, "cni")?;
    let taint =
        metadata::control_plane_taint(&config).map(|it| format!("{}:{}", it.key, it.effect));
    let volumes = spec.volumes.iter();
    let volumes = volumes.map(|(name, folder)| format!("{name}={}", folder.display()));
    let log = sys::log_file(&node.domain.name, "runtime")?;
    let status = Command::new("unshare")
        .args(NAMESPACES)
        .arg("lab-runtime")
        .arg(node.disk.path("runtime"))
        .args(volumes)
        .env("NODE_NAME", &host.name)
        .env("NODE_IP", host.ip.to_string())
        .env("NODE_BOOT_ID", &node.boot_id)
        .env("NODE_SYSTEM", format!("Talos ({})", node.release))
        .env("NODE_MEMORY_KIB", node.domain.memory_kib.to_string())
        .env("NODE_POD_SUBNET", cluster.network.pod_subnet())
        .env("NODE_TAINTS", taint.unwrap_or_default())
        .env("NODE_STOCK_IMAGES", spec.stock_images.join(" "))
        .envs(sys::THRIFTY_GO)
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log)
        .kill_on_drop(true)
        .status()
        .await?;
    sys::pause(RESTART_MILLIS).await;
    bail!("lab-runtime ended: {status}")
}

pub async fn run(node: &Node, host: &Host, identity: &Identity) {
    let spec = |state: &State| {
        let volumes = state.volumes.iter();
        Some(Spec {
            volumes: volumes
                .map(|(name, it)| (name.clone(), it.folder.clone()))
                .collect(),
            stock_images: stock_images(state.config.as_ref()?, &node.release),
        })
    };
    let work = async |spec| serve(node, host, identity, spec).await;
    tokio::join!(static_pods::run(node), node.keep("runtime", spec, work));
}
