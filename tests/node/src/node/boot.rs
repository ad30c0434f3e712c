//! A boot from start to stop: maintenance and install on the ISO, the services on the disk.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::{Node, Phase, State, address, discovery, files, install, relay, trustd, volumes};
use crate::config::{Config, sections};
use crate::disk::{self, SystemDisk};
use crate::domain::Running;
use crate::release::Release;
use crate::report::Stage;
use crate::{api, etcd, kube, sys};

/// How a boot ends; the value is the process's exit code.
#[derive(Clone, Copy)]
pub enum Stop {
    Reboot = 75,
    PowerOff = 76,
}

/// The API answers before /var is mounted. A client that trusts an early listing must be able to lose.
const MOUNT_MILLIS: u64 = 150;
/// Long enough for the reply to the call that caused a stop to leave.
pub const REPLY_MILLIS: u64 = 100;

sections! {
    struct Named {
        name: String,
    }
}

fn power_on(name: &str, iso: Option<Release>) -> Result<Node> {
    let domain = Running::read(name)?.domain;
    let disk = SystemDisk::of(name)?;
    let mut contents = disk.load()?;
    let installed = contents.installed.as_ref().map(|installed| installed.release.clone());
    let config = contents.config.as_deref().map(Config::parse).transpose()?.map(Arc::new);
    let node = Node {
        on_iso: iso.is_some(),
        release: iso.or(installed).context("nothing is installed")?,
        boot_id: sys::new_uuid()?,
        system_disk_size: domain.system_disk().and_then(|disk| disk::size(disk).ok()),
        state: watch::Sender::default(),
        last_notes: Mutex::default(),
        domain,
        disk,
    };
    sys::log(format_args!("booting Talos {} from {}", node.release, if node.on_iso { "the ISO" } else { "disk" }));
    contents.history.boots += 1;
    contents.in_use = true;
    node.update(|state| {
        *state = State {
            stage: if config.is_some() { Stage::Booting } else { Stage::Maintenance },
            config,
            disk: contents,
            ..State::default()
        }
    });
    Ok(node)
}

/// An extension's service waits for its config or its device, and the boot sequence waits with it.
async fn extensions(node: &Node) {
    let installed = node.state().disk.installed.clone();
    let has = |name| installed.iter().flat_map(|installed| &installed.extensions).any(|found| found == name);
    if has("qemu-guest-agent") {
        let (phase, event) = match node.domain.has_agent_channel {
            true => (Phase::Running, "Started task"),
            false => (Phase::Waiting, "Waiting for file \"/dev/virtio-ports/org.qemu.guest_agent.0\" to exist"),
        };
        node.set_service("ext-qemu-guest-agent", phase, None, event);
    }
    if has("tailscale") {
        node.set_service("ext-tailscale", Phase::Waiting, None, "Waiting for extension service config");
        let configured = |config: &Config| {
            config.all::<Named>("ExtensionServiceConfig").iter().any(|found| found.name == "tailscale")
        };
        node.when(|state| state.config.as_deref().is_some_and(configured)).await;
        node.set_service("ext-tailscale", Phase::Running, None, "Started task");
    }
}

async fn start_system(node: &'static Node) {
    sys::pause(MOUNT_MILLIS).await;
    if let Err(error) = files::write_configured(node) {
        sys::log(format_args!("boot sequence: failed: {error:#}"));
        return node.update(|state| state.failure = Some(format!("{error:#}")));
    }
    let mut needed = vec!["apid", "kubelet"];
    if node.state().is_control_plane() {
        needed.extend(["etcd", "trustd"]);
    }
    for id in &needed[1..] {
        node.set_service(id, Phase::Waiting, None, "Waiting for network");
    }
    node.set_healthy("cri");
    node.update(|state| state.started = true);
    let sequence = async {
        extensions(node).await;
        node.when(|state| needed.iter().all(|id| state.is_healthy(id))).await;
        node.update(|state| {
            if state.stage == Stage::Booting {
                state.stage = Stage::Running;
            }
        });
        relay::say(node, "boot sequence: done").await;
    };
    tokio::join!(volumes::run(node), trustd::run(node), etcd::run(node), kube::run(node), sequence);
}

/// Runs everything, and never returns.
async fn live(node: &'static Node) {
    for id in ["machined", "containerd", "udevd"] {
        node.set_healthy(id);
    }
    node.set_service("apid", Phase::Waiting, None, "Waiting for api certificates");
    let system = async { if node.on_iso { install::run(node).await } else { start_system(node).await } };
    tokio::join!(address::run(node), discovery::run(node), api::run(node), system);
}

pub async fn run(domain: &str, iso: Option<Release>) -> Result<Stop> {
    let mut power_button = signal(SignalKind::terminate())?;
    let mut reboot_button = signal(SignalKind::hangup())?;
    let node: &'static Node = Box::leak(Box::new(power_on(domain, iso)?));
    let ending = async {
        let (stage, stop) = tokio::select! {
            _ = power_button.recv() => (Stage::ShuttingDown, Stop::PowerOff),
            _ = reboot_button.recv() => (Stage::Rebooting, Stop::Reboot),
            () = node.when(State::is_stopping) => (Stage::Rebooting, Stop::Reboot),
        };
        node.update(|state| state.stage = stage);
        let stopped = node.when(|state| state.vip.is_none() && !state.is_running("etcd"));
        let _ = tokio::join!(tokio::time::timeout(Duration::from_secs(3), stopped), sys::pause(REPLY_MILLIS));
        node.update(|state| state.disk.note_stop(true));
        stop
    };
    tokio::select! {
        stop = ending => Ok(stop),
        () = Box::pin(live(node)) => anyhow::bail!("the node's services ended"),
    }
}
