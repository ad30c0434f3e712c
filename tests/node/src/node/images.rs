//! Image pulls. An installer is looked up at the lab's Factory; any other image is only a name.

use std::fs::File;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use reqwest::StatusCode;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Node;
use crate::config::sections;
use crate::faults::Fault;
use crate::release::Release;
use crate::sys;

const STOCK_INSTALLER: &str = "ghcr.io/siderolabs/installer";
const EMPTY_SCHEMATIC: &str = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba";
/// No Kubernetes release has a patch number this high.
const UNRELEASED_PATCH: u32 = 90;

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

/// An image in one store is not in the others.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Store {
    /// The system's own containerd, which forgets all at a reboot.
    Memory,
    /// The CRI's containerd, namespace `system`.
    System,
    Pods,
}

/// What an installer image puts on the disk.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Installer {
    pub image: String,
    pub release: Release,
    /// Only the Factory's images have one.
    pub schematic: Option<String>,
    pub extensions: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Image {
    store: Store,
    name: String,
    /// Its other name: the repository and the digest.
    pub pinned: String,
    pub installer: Option<Installer>,
}

impl Image {
    pub fn survives_a_reboot(&self) -> bool {
        self.store != Store::Memory
    }
}

/// The installer that a release uses when the config names none.
pub fn default_installer(release: &Release) -> String {
    match release.minor {
        ..14 => format!("{STOCK_INSTALLER}:{release}"),
        _ => format!("factory.talos.dev/metal-installer/{EMPTY_SCHEMATIC}:{release}"),
    }
}

/// The repository and the tag.
pub fn split(reference: &str) -> (&str, &str) {
    let name = reference.split('@').next().unwrap_or_default();
    name.rsplit_once(':')
        .filter(|(_, tag)| !tag.contains('/'))
        .unwrap_or((name, "latest"))
}

/// The installer that a name stands for, if one could be published under it.
fn parse_installer(image: &str) -> Option<Installer> {
    let (repository, tag) = split(image);
    let release: Release = tag.parse().ok()?;
    let is_id = |id: &str| {
        id.len() == 64
            && id
                .bytes()
                .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    };
    let schematic = match repository.split('/').collect::<Vec<_>>()[..] {
        _ if repository == STOCK_INSTALLER && release.minor < 14 => None,
        [host, "metal-installer" | "installer", id] if !host.is_empty() && is_id(id) => {
            Some(id.to_owned())
        }
        _ => return None,
    };
    Some(Installer {
        image: image.to_owned(),
        release,
        schematic,
        extensions: Vec::new(),
    })
}

/// Asks the lab's Factory, which the supervisor's network namespace reaches. A 404 is `None`.
async fn ask_factory(path: String) -> Result<Option<String>> {
    let factory = std::env::var("MILNER_FACTORY_URL")?;
    let lab = File::open(format!(
        "/proc/{}/ns/net",
        std::os::unix::process::parent_id()
    ))?;
    let ask = move || -> Result<_> {
        move_into_link_name_space(lab.as_fd(), Some(LinkNameSpaceType::Network))?;
        let client = reqwest::blocking::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .timeout(Duration::from_secs(5));
        let response = client.build()?.get(format!("{factory}/{path}")).send()?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        Ok(Some(response.error_for_status()?.text()?))
    };
    // A thread of its own, because a pooled one would stay in the other namespace.
    let (answer, answered) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || answer.send(ask()));
    answered.await.context("the Factory's client crashed")?
}

async fn extensions_of(schematic: &str) -> Result<Option<Vec<String>>> {
    let Some(text) = ask_factory(format!("schematics/{schematic}")).await? else {
        return Ok((schematic == EMPTY_SCHEMATIC).then(Vec::new));
    };
    let names = serde_saphyr::from_str::<Schematic>(&text)?
        .customization
        .system_extensions
        .official_extensions;
    Ok(Some(
        names
            .iter()
            .filter_map(|name| name.rsplit('/').next())
            .map(str::to_owned)
            .collect(),
    ))
}

/// `None` if the registry has no such installer; an error if it does not answer.
async fn resolve(node: &Node, installer: Installer) -> Result<Option<Installer>> {
    let Some(schematic) = &installer.schematic else {
        return Ok(Some(installer));
    };
    let extensions = extensions_of(schematic).await;
    let Some(running) = &node.system else {
        // A first install is excused: the real Factory remembers schematics for good, but the
        // lab's starts empty and may be down on purpose.
        return Ok(Some(Installer {
            extensions: extensions.ok().flatten().unwrap_or_default(),
            ..installer
        }));
    };
    let known = running.installer.schematic.as_ref() == Some(schematic);
    let extensions = extensions?.or_else(|| known.then(|| running.installer.extensions.clone()));
    let versions: Vec<String> =
        serde_json::from_str(&ask_factory("versions".into()).await?.unwrap_or_default())?;
    let published = versions.contains(&installer.release.to_string());
    Ok(extensions
        .filter(|_| published)
        .map(|extensions| Installer {
            extensions,
            ..installer
        }))
}

/// Why the registry cannot be reached, if it cannot.
fn obstacle(node: &Node, reference: &str, own_stall: Option<Fault>) -> Option<String> {
    let (repository, tag) = split(reference);
    let (host, path) = repository
        .split_once('/')
        .unwrap_or(("registry-1.docker.io", repository));
    let cause = if node.has_fault(Fault::NoDns) {
        format!(
            "dial tcp: lookup {} on 127.0.0.53:53: server misbehaving",
            host.split(':').next()?
        )
    } else if node.has_fault(Fault::StallPull)
        || own_stall.is_some_and(|fault| node.has_fault(fault))
    {
        "dial tcp 203.0.113.7:443: i/o timeout".to_owned()
    } else {
        return None;
    };
    Some(format!(
        "failed to do request: Head \"https://{host}/v2/{path}/manifests/{tag}\": {cause}"
    ))
}

async fn attempt(node: &Node, store: Store, reference: &str) -> Result<Option<Image>> {
    let (repository, tag) = split(reference);
    let pinned = format!(
        "{repository}@sha256:{}",
        hex::encode(Sha256::digest(reference))
    );
    let image = |installer| Image {
        store,
        name: reference.to_owned(),
        pinned,
        installer,
    };
    if !repository.contains("installer") {
        let patch = tag
            .strip_prefix("v1.")
            .and_then(|rest| rest.split(['.', '-']).nth(1)?.parse::<u32>().ok());
        let exists =
            !repository.contains("/kube") || patch.is_some_and(|patch| patch < UNRELEASED_PATCH);
        return Ok(exists.then(|| image(None)));
    }
    let Some(installer) = parse_installer(reference) else {
        return Ok(None);
    };
    Ok(resolve(node, installer).await?.map(Some).map(image))
}

pub fn find(node: &Node, store: Store, name: &str) -> Option<Image> {
    let wanted =
        |image: &&Image| image.store == store && (image.name == name || image.pinned == name);
    node.state().disk.images.iter().find(wanted).cloned()
}

pub enum Failure {
    NotFound(String),
    Unreachable(String),
}

pub async fn pull_once(
    node: &Node,
    store: Store,
    reference: &str,
    own_stall: Option<Fault>,
) -> Result<Image, Failure> {
    if let Some(image) = find(node, store, reference) {
        return Ok(image);
    }
    let words = |cause| {
        format!(
            "failed to pull image {reference:?}: failed to resolve reference {reference:?}: {cause}"
        )
    };
    if let Some(cause) = obstacle(node, reference, own_stall) {
        return Err(Failure::Unreachable(words(cause)));
    }
    let image = (attempt(node, store, reference).await)
        .map_err(|error| Failure::Unreachable(words(format!("failed to do request: {error}"))))?
        .ok_or_else(|| Failure::NotFound(words(format!("{reference}: not found"))))?;
    node.update(|state| state.disk.images.push(image.clone()));
    Ok(image)
}

/// Tries for as long as the registry is out of reach, and fails only if it lacks the image.
pub async fn pull(
    node: &Node,
    store: Store,
    reference: &str,
    own_stall: Option<Fault>,
) -> Result<Image> {
    let mut logged = String::new();
    loop {
        announce_a_try(node, reference);
        match pull_once(node, store, reference, own_stall).await {
            Ok(image) => return Ok(image),
            Err(Failure::NotFound(error)) => return Err(anyhow!(error)),
            // Each different error is logged once, however long it lasts.
            Err(Failure::Unreachable(error)) if error != logged => {
                node.say(&format!("retrying error: {error}"));
                logged = error;
            }
            Err(Failure::Unreachable(_)) => sys::pause(500).await,
        }
    }
}

fn announce_a_try(node: &Node, reference: &str) {
    if node.release.minor >= 13 {
        node.say(&format!("pulling image {reference}: starting..."));
    }
}

/// Talos starts its DHCP client anew when it takes its first config, and does not wait for the lease.
pub fn fail_for_want_of_a_route(node: &Node, reference: &str) {
    announce_a_try(node, reference);
    node.say(&format!(
        "retrying error: failed to pull image {reference:?}: failed to resolve reference {reference:?}: \
         failed to do request: dial tcp 203.0.113.7:443: connect: network is unreachable"
    ));
    // Its first retry comes at once, and fails in the same way.
    announce_a_try(node, reference);
}

/// Pulls into the store from which an install and the old upgrade call run the installer.
pub async fn pull_installer(node: &Node, reference: &str) -> Result<Installer> {
    pull(node, Store::Memory, reference, None)
        .await?
        .installer
        .context("exec /bin/installer: no such file or directory")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_published_installers_can_be_pulled() {
        let id = "ab".repeat(32);
        for (image, schematic) in [
            (
                format!("127.0.0.1:80/metal-installer/{id}:v1.13.9"),
                Some(Some(&id)),
            ),
            (
                format!("factory.talos.dev/installer/{id}:v1.14.0-rc.1"),
                Some(Some(&id)),
            ),
            (
                "ghcr.io/siderolabs/installer:v1.13.9".to_owned(),
                Some(None),
            ),
            ("ghcr.io/siderolabs/installer:v1.14.0".to_owned(), None),
            (
                "factory.talos.dev/metal-installer/abc:v1.13.9".to_owned(),
                None,
            ),
            (
                format!("https://factory.talos.dev/metal-installer/{id}:v1.13.9"),
                None,
            ),
            (
                format!("factory.talos.dev/metal-installer/{id}:latest"),
                None,
            ),
        ] {
            assert_eq!(
                parse_installer(&image)
                    .as_ref()
                    .map(|found| found.schematic.as_ref()),
                schematic,
                "{image}"
            );
        }
    }
}
