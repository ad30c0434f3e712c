//! The installer: from a config taken on the ISO to a disk that boots, and over a running system.

use anyhow::{Context, Result, anyhow, ensure};
use milner_wire::machine::RebootMode;

use super::images::{self, Installer};
use super::sequence::{self, Sequence};
use super::{Node, relay};
use crate::config::{Config, Install, validate};
use crate::disk::Installed;
use crate::faults::Fault;
use crate::sys;

/// Long enough for a client to meet a node that is still installing.
const INSTALL_MILLIS: u64 = 300;
/// All that machined learns from an installer that fails, even in a first install.
pub const INSTALLER_FAILED: &str = "task \"upgrade\" failed: exit code 1";

/// The path of the disk to install to, and whether that is the system disk.
fn target(node: &Node, install: &Install) -> Result<(String, bool)> {
    let disks = node.domain.disk_paths();
    let found = match &install.disk_selector {
        Some(wanted) => (disks
            .iter()
            .find(|(disk, _)| wanted.serial.is_none() || wanted.serial == disk.serial))
        .context("no disks matched the expression"),
        None => (disks
            .iter()
            .find(|(_, paths)| paths.contains(&install.disk)))
        .with_context(|| format!("lstat {}: no such file or directory", install.disk)),
    };
    let (disk, paths) = found?;
    let path = if install.disk_selector.is_some() {
        paths[0].clone()
    } else {
        install.disk.clone()
    };
    Ok((path, node.domain.system_disk() == Some(disk)))
}

/// A selector that finds no disk is refused with the config; a wrong path only fails the install.
pub fn check_selector(node: &Node, config: &Config) -> Result<()> {
    let selecting = config
        .machine
        .install
        .iter()
        .find(|install| install.disk_selector.is_some());
    selecting.map_or(Ok(()), |install| target(node, install).map(drop))
}

async fn write_disk(node: &Node, disk: &str, failure: Fault) -> Result<()> {
    sys::pause(INSTALL_MILLIS).await;
    Fault::SlowInstall.becomes(&node.domain.name, false).await;
    ensure!(
        !node.has_fault(failure),
        "failed to open blockdevice {disk}: input/output error"
    );
    Ok(())
}

/// The installer's own lines reach the kernel's log without machined's prefix.
pub fn print(node: &Node, line: String) {
    sys::log(&line);
    node.record("installer", true, line);
}

pub fn greeting(installer: &Installer) -> String {
    format!("running Talos installer {}", installer.release)
}

pub fn farewell(installer: &Installer, outcome: &Result<()>) -> String {
    match outcome {
        Ok(()) => format!("installation of {} complete", installer.release),
        Err(error) => format!("Error: {error:#}"),
    }
}

/// Runs the installer over the running system. The next boot is into the new one.
pub async fn upgrade(node: &Node, installer: &Installer, through: &'static str) -> Result<()> {
    let attempt = async {
        let running = node.system.clone().context("Talos is not installed")?;
        if let Some(config) = node.config() {
            validate::check_vocabulary(&config, &installer.release)
                .context("error loading machine configuration")?;
        }
        installer
            .release
            .check_upgrade_from(&node.release)
            .context("pre-flight checks failed")?;
        write_disk(node, &running.disk, Fault::FailUpgrade)
            .await
            .map(|()| running)
    };
    let outcome = attempt.await;
    node.update(|state| {
        let disk = &mut state.disk;
        match &outcome {
            Ok(running) => {
                disk.installed = Some(Installed {
                    installer: installer.clone(),
                    ..running.clone()
                });
                (disk.previous, disk.on_trial) = (Some(running.clone()), true);
                disk.history.upgrades += 1;
                disk.history.upgrade_api = Some(through.to_owned());
            }
            Err(error) => {
                disk.history.failed_upgrades += 1;
                disk.history.install_error = Some(format!("{error:#}"));
            }
        }
    });
    outcome.map(drop)
}

async fn install(node: &Node, section: &Install) -> Result<Installed> {
    let (disk, is_system_disk) = target(node, section)?;
    node.say(&format!(
        "task install (1/1): installing Talos to disk {disk}"
    ));
    let image = if section.image.is_empty() {
        images::default_installer(&node.release)
    } else {
        section.image.clone()
    };
    node.say(&format!("pulling {image:?}"));
    if node.release.minor >= 13 {
        images::fail_for_want_of_a_route(node, &image);
    }
    let installer = images::pull_installer(node, &image).await?;
    print(node, greeting(&installer));
    let attempt = async {
        write_disk(node, &disk, Fault::FailInstall).await?;
        ensure!(
            is_system_disk,
            "the installer would have overwritten the data disk {disk}"
        );
        node.update(|state| state.disk.is_partitioned = true);
        ensure!(
            !node.has_fault(Fault::FailFormat),
            "failed to format partition {disk}1: exit status 1"
        );
        if relay::is_in_use() {
            relay::install(node, &disk).await
        } else {
            Ok(())
        }
    };
    let outcome = attempt.await;
    print(node, farewell(&installer, &outcome));
    outcome.context(INSTALLER_FAILED)?;
    node.say("task install (1/1): install successful");
    Ok(Installed {
        installer,
        arch: node.domain.arch.clone(),
        disk,
    })
}

pub async fn await_config(node: &Node) {
    node.controller_says(
        "config.AcquireController",
        "entering maintenance service",
        None,
    );
    node.when(|state| state.config.is_some()).await;
    node.controller_says(
        "config.AcquireController",
        "leaving maintenance service",
        None,
    );
}

/// Waits for a config, installs, and asks for the reboot: into the new system, or back to maintenance.
pub async fn run(node: &Node) {
    await_config(node).await;
    let section = node
        .until(|state| state.config.as_ref()?.machine.install.clone())
        .await;
    node.say("install sequence: 8 phase(s)");
    // The installer is an image to pull.
    node.when(|state| state.ip.is_some()).await;
    let outcome = install(node, &section).await;
    if let Err(error) = &outcome {
        sequence::report_failure(
            node,
            "install",
            "install",
            "install (2/8)",
            &anyhow!("{error}"),
        )
        .await;
    }
    node.update(|state| {
        if state.sequence.is_some() {
            return;
        }
        let history = &mut state.disk.history;
        match outcome {
            Ok(installed) => {
                history.installs += 1;
                state.disk.installed = Some(installed);
                state.disk.config = state.saved_config.clone();
                state.take_over(Sequence::Reboot(RebootMode::Default));
            }
            Err(error) => {
                history.failed_installs += 1;
                history.install_error = Some(format!("{error:#}"));
                state.take_over(Sequence::Fatal);
            }
        }
    });
}
