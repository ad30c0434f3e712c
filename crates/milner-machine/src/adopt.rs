//! Takes over a config that milner did not make: marks it, and finds the patches that give it from milner's own.

mod edits;
#[cfg(test)]
mod tests;

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::path::Path;

use milner_core::labels::Labels;
use milner_core::{Mac, Minor, Role};

use crate::config::CONTRACT;
use crate::generate::{EXCLUDE_FROM_LOAD_BALANCERS, machine_type};
use crate::yaml::{Yaml, map};
use crate::{MachineConfig, folder};
pub use edits::{Edit, edits, patches};

const NO_KEXEC: &str = "kernel.kexec_load_disabled";
/// A node that has one of these is in the form of Talos 1.14, which has no place for milner's marks.
const NEWER_FORM: [&str; 2] = ["KubeNodeConfig", "UnattendedInstallConfig"];

impl MachineConfig {
    pub fn has_role(&self, role: Role) -> bool {
        // `init` is the control plane that bootstraps itself.
        self.text("machine.type")
            .is_some_and(|it| it == machine_type(role) || (it == "init" && role == Role::ControlPlane))
    }

    /// The kind of document that keeps this config from being adopted, if there is one.
    pub fn newer_form(&self) -> Option<&'static str> {
        NEWER_FORM.into_iter().find(|kind| self.document(kind).is_some())
    }

    /// The contract of a config that does not say it: talosctl stopped writing these fields with 1.12.
    pub fn likely_contract(&self, running: Minor) -> Minor {
        let is_older =
            ["rbac", "stableHostname"].iter().any(|it| self.text(&format!("machine.features.{it}")).is_some());
        if is_older { Minor(11) } else { running }
    }

    /// Its labels, without the one that milner gives each control plane of a cluster that has workers.
    pub fn chosen_labels(&self, has_workers: bool) -> Labels {
        let mut labels = self.node_labels();
        labels.retain(|key, _| !has_workers || key != EXCLUDE_FROM_LOAD_BALANCERS);
        labels
    }

    pub fn is_marked(&self) -> bool {
        self.main().and_then(|main| main.at("machine.nodeAnnotations")?.get(CONTRACT)).is_some()
    }

    pub fn installs_to_first_virtio_disk(&self) -> bool {
        let selector = self.main().and_then(|main| main.at("machine.install.diskSelector"));
        selector.is_none_or(|it| it.entries().is_empty()) && self.text("machine.install.disk") == Some("/dev/vda")
    }

    /// This config with the fields of `ours` that milner relies on. None disturbs a running node: it has that
    /// hostname and that network already, and the install section counts only on a blank disk.
    pub fn marked_like(&self, ours: &Self, node: &Adoptee) -> Self {
        let mut marked = self.clone();
        let is_hostname = |document: &Yaml| document.text_at("kind") == Some("HostnameConfig");
        marked.documents.retain(|document| !is_hostname(document));
        marked.documents.extend(ours.documents.iter().filter(|document| is_hostname(document)).cloned());
        let Some((main, ours)) = marked.main_mut().zip(ours.main()) else {
            return marked;
        };
        let lacks = |key| self.main().and_then(|main| main.at("machine.sysctls")?.get(key)).is_none();
        // From 1.12 the default DHCP sends another client id than a listed interface, and changing it drops the lease.
        let takes_our_interface = node.runs <= Minor(11) && self.interfaces().is_empty();
        let paths = [
            (true, ["machine", "nodeAnnotations", CONTRACT]),
            (true, ["machine", "network", "hostname"]),
            (true, ["machine", "install", "disk"]),
            (true, ["machine", "install", "diskSelector"]),
            (node.has_the_clusters_image && self.has_metal_installer(), ["machine", "install", "image"]),
            (takes_our_interface, ["machine", "network", "interfaces"]),
            (lacks(NO_KEXEC), ["machine", "sysctls", NO_KEXEC]),
        ];
        for (_, path) in paths.iter().filter(|(applies, _)| *applies) {
            put(main, path, path.iter().try_fold(ours, |it, key| it.get(key)).cloned());
        }
        // A name such as ens3 comes from the card's PCI slot, which is another in a VM that milner makes.
        if let (Some(mac), [named]) = (node.only_card, self.interfaces())
            && named.text_at("interface").is_some_and(|name| name.starts_with("en") || name.starts_with("eth"))
        {
            let mut selected = named.clone();
            selected.remove("interface");
            selected.set("deviceSelector", map! { "hardwareAddr" => mac.to_string() });
            put(main, &["machine", "network", "interfaces"], Some(Yaml::List(vec![selected])));
        }
        marked
    }

    /// Any other, such as one for Secure Boot or another platform, has no equal among milner's.
    fn has_metal_installer(&self) -> bool {
        let is_plain = |part: &str| ["installer", "metal-installer"].contains(&part.split(':').next().unwrap_or(part));
        self.installer_image().is_none_or(|image| image.split('/').any(is_plain))
    }
}

/// What is known of a node besides its config.
pub struct Adoptee {
    pub runs: Minor,
    /// It has the schematic that the config is to name.
    pub has_the_clusters_image: bool,
    /// Its MAC, unless it has more cards than one.
    pub only_card: Option<Mac>,
}

/// Sets or removes the value at a path, making the maps above it.
fn put(tree: &mut Yaml, path: &[impl AsRef<str>], value: Option<Yaml>) {
    let Some((key, rest)) = path.split_first() else { return };
    let key = key.as_ref();
    match value {
        Some(value) if rest.is_empty() => tree.set(key, value),
        None if rest.is_empty() => drop(tree.remove(key)),
        value => {
            if value.is_some() && !matches!(tree.get(key), Some(Yaml::Map(_))) {
                tree.set(key, map! {});
            }
            if let Some(inner) = tree.get_mut(key) {
                put(inner, rest, value);
            }
        }
    }
}

/// Keeps a copy of a file in `former`, under a dated name, unless it is missing or already says `text`.
pub fn keep_copy(file: &Path, text: &str, former: &Path) -> io::Result<()> {
    let part = |part: Option<&OsStr>| part.unwrap_or_default().to_string_lossy().into_owned();
    match fs::read(file) {
        Ok(old) if old != text.as_bytes() => {
            folder::write_dated(former, &part(file.file_stem()), &part(file.extension()), &old).map(drop)
        }
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(cause),
        _ => Ok(()),
    }
}
