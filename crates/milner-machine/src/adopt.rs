//! Takes over a config that milner did not make: marks it, and finds the patches that give it from milner's own.

mod edits;

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::path::Path;

use milner_core::labels::Labels;
use milner_core::{Minor, Role};

use crate::config::CONTRACT;
use crate::generate::{EXCLUDE_FROM_LOAD_BALANCERS, machine_type};
use crate::yaml::{Yaml, map};
use crate::{MachineConfig, folder};
pub use edits::{Edit, edits, patches};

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

    /// This config with the fields of `ours` that milner relies on. None alters what a running node does:
    /// it has that hostname and that DHCP already, and the install section counts only on a blank disk.
    pub fn marked_like(&self, ours: &Self) -> Self {
        let mut marked = self.clone();
        let is_hostname = |document: &Yaml| document.text_at("kind") == Some("HostnameConfig");
        let of_links = |document: &Yaml| {
            let kind = document.text_at("kind").unwrap_or_default();
            ["Link", "DHCP", "Bond", "Bridge", "VLAN", "Layer2VIP"].iter().any(|it| kind.starts_with(it))
        };
        let interfaces = self.main().and_then(|main| main.at("machine.network.interfaces"));
        let has_default_dhcp =
            interfaces.is_none_or(|it| it.items().is_empty()) && !self.documents.iter().any(of_links);
        marked.documents.retain(|document| !is_hostname(document));
        marked.documents.extend(ours.documents.iter().filter(|document| is_hostname(document)).cloned());
        let mut paths = vec![
            ["machine", "nodeAnnotations", CONTRACT],
            ["machine", "network", "hostname"],
            ["machine", "install", "image"],
            ["machine", "install", "disk"],
            ["machine", "install", "diskSelector"],
        ];
        paths.extend(has_default_dhcp.then_some(["machine", "network", "interfaces"]));
        let main = marked.documents.iter_mut().find(|document| document.get("kind").is_none());
        if let Some((main, ours)) = main.zip(ours.main()) {
            paths.iter().for_each(|path| put(main, path, path.iter().try_fold(ours, |it, key| it.get(key)).cloned()));
        }
        marked
    }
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
