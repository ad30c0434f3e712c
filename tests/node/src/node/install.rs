//! The install: from a config taken on the ISO to a disk that boots.

use std::fs::File;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::{Node, relay};
use crate::config::{Install, sections};
use crate::disk::Installed;
use crate::faults::Fault;
use crate::release::Release;
use crate::report::Stage;
use crate::sys;

/// Long enough for a client to meet a node that is still installing.
const INSTALL_MILLIS: u64 = 300;

sections! {
    struct Schematic {
        customization: Customization,
    }
    struct Customization {
        system_extensions: Extensions,
    }
    struct Extensions {
        official_extensions: Vec<String>,
    }
}

/// The schematic and the release of `<factory>/metal-installer/<schematic>:<tag>`.
fn parse_image(image: &str) -> Result<(&str, Release)> {
    let is_id = |id: &str| id.len() == 64 && id.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    let (schematic, tag) = (image.split_once("/metal-installer/"))
        .filter(|(host, _)| !host.is_empty() && !host.contains('/'))
        .and_then(|(_, rest)| rest.split_once(':'))
        .filter(|(schematic, _)| is_id(schematic))
        .with_context(|| format!("failed to pull image {image:?}: not an Image Factory metal installer"))?;
    Ok((schematic, tag.parse()?))
}

/// Asks the lab's Factory, which listens in the supervisor's network namespace.
fn extensions_of(schematic: String) -> Result<Vec<String>> {
    let factory = std::env::var("MILNER_FACTORY_URL")?;
    let lab = File::open(format!("/proc/{}/ns/net", std::os::unix::process::parent_id()))?;
    let ask = move || {
        move_into_link_name_space(lab.as_fd(), Some(LinkNameSpaceType::Network))?;
        let client = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).timeout(Duration::from_secs(2));
        let text =
            client.build()?.get(format!("{factory}/schematics/{schematic}")).send()?.error_for_status()?.text()?;
        let names = serde_saphyr::from_str::<Schematic>(&text)?.customization.system_extensions.official_extensions;
        Ok(names.iter().filter_map(|name| name.rsplit('/').next()).map(str::to_owned).collect())
    };
    // A thread of its own, because a pooled one would stay in the other namespace.
    std::thread::spawn(ask).join().ok().context("the Factory's client crashed")?
}

fn target(node: &Node, install: &Install) -> Result<String> {
    let disks = node.domain.disk_paths();
    let found = match &install.disk_selector {
        Some(wanted) => disks.iter().find(|(disk, _)| wanted.serial.is_none() || wanted.serial == disk.serial),
        None => disks.iter().find(|(_, paths)| paths.contains(&install.disk)),
    };
    let (disk, paths) = found.with_context(|| format!("lstat {}: no such file or directory", install.disk))?;
    ensure!(
        node.domain.system_disk() == Some(disk),
        "the installer would have overwritten the data disk {}",
        disk.file
    );
    Ok(if install.disk_selector.is_some() { paths[0].clone() } else { install.disk.clone() })
}

async fn install(node: &Node, install: &Install) -> Result<Installed> {
    let (schematic, release) = parse_image(&install.image)?;
    let schematic = schematic.to_owned();
    let (extensions, ()) =
        tokio::join!(tokio::task::spawn_blocking(|| extensions_of(schematic)), sys::pause(INSTALL_MILLIS));
    // The real Factory remembers schematics for good; the lab's starts empty and may be down on purpose.
    let extensions = extensions?.inspect_err(|error| node.note("installing without extensions", error));
    Fault::SlowInstall.becomes(&node.domain.name, false).await;
    ensure!(!node.has_fault(Fault::FailInstall), "the fault fail-install is set");
    let disk = target(node, install)?;
    if relay::is_in_use() {
        relay::install(node, &disk).await?;
    }
    Ok(Installed {
        release,
        arch: node.domain.arch.clone(),
        image: install.image.clone(),
        disk,
        extensions: extensions.unwrap_or_default(),
    })
}

/// Waits for a config, installs, and asks for the reboot: into the new system, or back to maintenance.
pub async fn run(node: &Node) {
    let section = node.until(|state| state.config.as_ref()?.machine.install.clone()).await;
    // The installer is an image to pull.
    node.when(|state| state.ip.is_some()).await;
    let outcome = install(node, &section).await;
    if let Err(error) = &outcome {
        relay::say(node, &format!("install sequence: failed: {error:#}")).await;
    }
    node.update(|state| {
        if state.is_stopping() {
            return;
        }
        let history = &mut state.disk.history;
        match outcome {
            Ok(installed) => {
                history.installs += 1;
                state.disk.installed = Some(installed);
                state.disk.config = state.saved_config.clone();
            }
            Err(error) => {
                history.failed_installs += 1;
                history.install_error = Some(format!("{error:#}"));
            }
        }
        state.stage = Stage::Rebooting;
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_factory_installers_can_be_pulled() {
        let id = "ab".repeat(32);
        let (_, release) = parse_image(&format!("127.0.0.1:80/metal-installer/{id}:v1.13.9")).unwrap();
        assert_eq!(release.minor, 13);
        for image in [
            "ghcr.io/siderolabs/installer:v1.13.9".to_owned(),
            "factory.talos.dev/metal-installer/abc:v1.13.9".to_owned(),
            format!("https://factory.talos.dev/metal-installer/{id}:v1.13.9"),
            format!("factory.talos.dev/metal-installer/{id}:latest"),
        ] {
            assert!(parse_image(&image).is_err(), "{image}");
        }
    }
}
