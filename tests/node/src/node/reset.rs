//! The reset sequence: leaves the cluster if asked to, wipes the system disk or parts of it, and ends the boot.

use anyhow::{Context, Result};

use super::Node;
use super::boot::Stop;
use super::sequence::{drain, give_up, report_failure, stop_services};
use crate::etcd::{self, client::Client};
use crate::kube::runtime;

#[derive(Clone, PartialEq)]
pub struct Reset {
    pub graceful: bool,
    pub reboot: bool,
    pub wipes: Vec<Wipe>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Wipe {
    /// The partition table and the installed system.
    System,
    /// The machine config.
    State,
    /// `/var`, with etcd's data.
    Ephemeral,
}

async fn leave_etcd(node: &Node) -> Result<()> {
    let config = node.config().context("no config")?;
    if config.is_control_plane() {
        etcd::leave(node, &Client::local(&config.cluster.etcd.ca)?).await?;
    }
    Ok(())
}

async fn wipe(node: &Node, wipes: &[Wipe]) -> Result<()> {
    if wipes.contains(&Wipe::Ephemeral) && etcd::has_data(node) {
        etcd::stop_and_wipe(node).await?;
    }
    let var = runtime::var_folder(node);
    if wipes.contains(&Wipe::Ephemeral) && var.exists() {
        std::fs::remove_dir_all(var)?;
    }
    node.update(|state| {
        let disk = &mut state.disk;
        for wipe in wipes {
            match wipe {
                Wipe::System => {
                    (disk.installed, disk.previous) = (None, None);
                    (disk.is_partitioned, disk.on_trial) = (false, false);
                }
                Wipe::State => disk.config = None,
                Wipe::Ephemeral => {
                    disk.files.clear();
                    disk.images.clear();
                    disk.has_cni = false;
                }
            }
        }
        disk.history.resets += 1;
    });
    Ok(())
}

pub async fn run(node: &Node, reset: &Reset) -> Stop {
    if reset.graceful {
        // Talos goes on past a failed drain, but not past an etcd that it cannot leave.
        if let Err(error) = drain(node).await {
            node.note("drain", &error);
        }
        if let Err(error) = leave_etcd(node).await {
            report_failure(node, "reset", "leaveEtcd", "leave", &error).await;
            return give_up(node).await;
        }
    }
    stop_services(node, true).await;
    if let Err(error) = wipe(node, &reset.wipes).await {
        report_failure(node, "reset", "resetSystemDisk", "reset", &error).await;
        return give_up(node).await;
    }
    if reset.reboot {
        Stop::Powercycle
    } else {
        Stop::PowerOff
    }
}
