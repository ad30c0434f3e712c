//! Turns an uploaded snapshot into the data of a cluster of one, with etcd's own tool.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use super::{Spec, data_folder};
use crate::node::Node;
use crate::sys;

/// Where the upload lies, which on Talos is `/var/lib/etcd.snapshot`.
pub fn snapshot_file(node: &Node) -> PathBuf {
    node.disk.path("etcd.snapshot")
}

async fn snapshot(node: &Node, verb: &str, args: &[&str]) -> Result<()> {
    let mut command = Command::new("etcdctl");
    command
        .args(["snapshot", verb])
        .arg(snapshot_file(node))
        .args(args)
        .current_dir(node.disk.path(""));
    let output = command
        .envs(sys::THRIFTY_GO)
        .kill_on_drop(true)
        .output()
        .await
        .context("cannot run etcdctl")?;
    let complaints = String::from_utf8_lossy(&output.stderr);
    let complaint = complaints
        .lines()
        .find_map(|line| line.strip_prefix("Error: "))
        .unwrap_or("the database is damaged");
    ensure!(output.status.success(), "{complaint}");
    Ok(())
}

/// As on Talos, a wrong checksum is found only after the database has been copied, and leaves the
/// data folder not empty.
pub(super) async fn restore(node: &Node, spec: &Spec, skip_hash_check: bool) -> Result<()> {
    snapshot(node, "status", &[])
        .await
        .context("error verifying snapshot")?;
    node.say("recovering etcd from snapshot");
    std::fs::remove_dir(data_folder(node))?;
    let (name, url) = (&spec.host.name, spec.peer_url());
    let args = [
        "--data-dir=etcd",
        &format!("--name={name}"),
        &format!("--initial-advertise-peer-urls={url}"),
        &format!("--initial-cluster={name}={url}"),
        &format!("--skip-hash-check={skip_hash_check}"),
    ];
    let restored = snapshot(node, "restore", &args).await;
    std::fs::create_dir_all(data_folder(node))?;
    restored.context("error recovering from the snapshot")?;
    node.update(|state| state.disk.history.recoveries += 1);
    sys::remove(&snapshot_file(node))
}
