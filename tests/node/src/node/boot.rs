//! A boot from start to stop: maintenance and install on the ISO, the services on the disk.

use std::cell::Cell;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::images::Image;
use super::sequence::{self, Sequence};
use super::{
    Node, Phase, State, address, discovery, extensions, files, install, relay, trustd, volumes,
};
use crate::config::Config;
use crate::disk::{self, SystemDisk};
use crate::domain::Running;
use crate::faults::Fault;
use crate::release::Release;
use crate::report::Stage;
use crate::{api, etcd, kube, sys};

/// How a boot ends; the value is the process's exit code.
#[derive(Clone, Copy)]
pub enum Stop {
    Kexec = 75,
    PowerOff = 76,
    /// A reboot through the firmware.
    Powercycle = 77,
}

/// The API answers before /var is mounted. A client that trusts an early listing must be able to lose.
const MOUNT_MILLIS: u64 = 150;
/// Long enough for the reply to the call that caused a stop to leave.
pub const REPLY_MILLIS: u64 = 100;

fn power_on(name: &str, iso: Option<Release>) -> Result<Node> {
    let domain = Running::read(name)?.domain;
    let disk = SystemDisk::of(name)?;
    let mut contents = disk.load()?;
    let system = contents.installed.clone().filter(|_| iso.is_none());
    let installed = system
        .as_ref()
        .map(|system| system.installer.release.clone());
    let config = contents
        .config
        .as_deref()
        .map(Config::parse)
        .transpose()?
        .map(Arc::new);
    let node = Node {
        on_iso: iso.is_some(),
        release: iso.or(installed).context("nothing is installed")?,
        boot_id: sys::new_uuid()?,
        booted_without_dns: Fault::NoDns.is_set(name),
        system_disk_size: domain.system_disk().and_then(|disk| disk::size(disk).ok()),
        state: watch::Sender::default(),
        journal: watch::Sender::default(),
        last_notes: Mutex::default(),
        system,
        domain,
        disk,
    };
    sys::log(format_args!(
        "booting Talos {} from {}",
        node.release,
        if node.on_iso { "the ISO" } else { "disk" }
    ));
    node.record(
        "kernel",
        true,
        format!("[talos] [initramfs] booting Talos {}", node.release),
    );
    contents.history.boots += 1;
    contents.in_use = true;
    contents.images.retain(Image::survives_a_reboot);
    node.update(|state| {
        *state = State {
            stage: if config.is_some() {
                Stage::Booting
            } else {
                Stage::Maintenance
            },
            config,
            disk: contents,
            ..State::default()
        }
    });
    Ok(node)
}

async fn finish_boot(node: &Node, needed: &[&str]) {
    let start = Instant::now();
    extensions::run(node).await;
    node.when(|state| needed.iter().all(|id| state.is_healthy(id)))
        .await;
    node.update(|state| {
        if state.stage == Stage::Booting {
            state.stage = Stage::Running;
        }
    });
    relay::say(node, &format!("boot sequence: done: {:?}", start.elapsed())).await;
    node.when(|state| state.stage == Stage::Running && state.node_is_ready())
        .await;
    node.controller_says(
        "runtime.MachineStatusController",
        "machine is running and ready",
        None,
    );
    if node.is_on_trial() {
        node.update(|state| state.disk.on_trial = false);
    }
}

async fn start_system(node: &'static Node) {
    // A disk image is installed and has no config. Given one, it boots on.
    if node.config().is_none() {
        install::await_config(node).await;
    }
    node.say("boot sequence: 9 phase(s)");
    sys::pause(MOUNT_MILLIS).await;
    if node.is_on_trial() && node.has_fault(Fault::UpgradeRollsBack) {
        let error = anyhow!("error mounting partitions: input/output error");
        sequence::report_failure(
            node,
            "boot",
            "mountEphemeralPartition",
            "ephemeral (5/9)",
            &error,
        )
        .await;
        return node.update(|state| state.take_over(Sequence::Fatal));
    }
    if let Err(error) = files::write_configured(node) {
        node.say(&format!(
            "task writeUserFiles (1/1): writeUserFiles failed, rebooting in 35 minutes: {error:#}"
        ));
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
    tokio::join!(
        volumes::run(node),
        trustd::run(node),
        etcd::run(node),
        kube::run(node),
        finish_boot(node, &needed)
    );
}

/// Runs everything, and never returns.
async fn live(node: &'static Node) {
    if node.is_on_trial() {
        Fault::UpgradeHangs.becomes(&node.domain.name, false).await;
    }
    for id in ["machined", "containerd", "udevd"] {
        node.set_healthy(id);
    }
    node.set_service("apid", Phase::Waiting, None, "Waiting for api certificates");
    let system = async {
        if node.on_iso {
            install::run(node).await
        } else {
            start_system(node).await
        }
    };
    let clock = async {
        node.when(|state| state.ip.is_some()).await;
        node.query_time();
    };
    tokio::join!(
        address::run(node),
        clock,
        discovery::run(node),
        api::run(node),
        system
    );
}

pub async fn run(domain: &str, iso: Option<Release>) -> Result<Stop> {
    let mut power_button = signal(SignalKind::terminate())?;
    // libvirt reboots a domain by pressing the same button, and starting it again once it is off.
    let mut reboot_button = signal(SignalKind::hangup())?;
    let node: &'static Node = Box::leak(Box::new(power_on(domain, iso)?));
    let start_again = Cell::new(false);
    let buttons = async {
        tokio::select! {
            _ = power_button.recv() => {}
            _ = reboot_button.recv() => start_again.set(true),
        }
        node.say("shutdown via ACPI received");
        node.update(|state| state.take_over(Sequence::Shutdown { force: true }));
    };
    tokio::select! {
        stop = sequence::run(node) => Ok(if start_again.get() { Stop::Powercycle } else { stop }),
        _ = Box::pin(futures::future::join(live(node), buttons)) => anyhow::bail!("the node's services ended"),
    }
}
