//! Takes over a config that milner did not make: marks it, and finds the patches that give it from milner's own.

mod edits;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::{fs, io};

pub use edits::{Edit, edits, patches};
use milner_model::labels::Labels;
use milner_model::{Mac, Minor, Role};

use crate::config::CONTRACT;
use crate::generate::{EXCLUDE_FROM_LOAD_BALANCERS, machine_type};
use crate::yaml::{Yaml, map};
use crate::{MachineConfig, dated};

const NO_KEXEC: &str = "kernel.kexec_load_disabled";
/// A node that has one of these is in the form of Talos 1.14, which has no place for milner's marks.
const NEWER_FORM: [&str; 2] = ["KubeNodeConfig", "UnattendedInstallConfig"];
/// The documents that give a link an address.
const LINK_KINDS: [&str; 3] = ["DHCPv4Config", "LinkConfig", "Layer2VIPConfig"];

impl MachineConfig {
    pub fn has_role(&self, role: Role) -> bool {
        // `init` is the control plane that bootstraps itself.
        match self.text("machine.type") {
            Some("init") => role == Role::ControlPlane,
            own => own == Some(machine_type(role)),
        }
    }

    /// The kind of document that keeps this config from being adopted, if there is one.
    pub fn newer_form(&self) -> Option<&'static str> {
        NEWER_FORM.into_iter().find(|kind| self.has(kind))
    }

    /// The contract of a config that does not say it: talosctl stopped writing these fields with 1.12.
    pub fn likely_contract(&self, running: Minor) -> Minor {
        let is_older = self.text("machine.features.rbac").is_some()
            || self.text("machine.features.stableHostname").is_some();
        if is_older { Minor(11) } else { running }
    }

    /// Its labels, without the one that milner gives each control plane of a cluster that has workers.
    pub fn chosen_labels(&self, has_workers: bool) -> Labels {
        let mut labels = self.node_labels();
        labels.retain(|key, _| !has_workers || key != EXCLUDE_FROM_LOAD_BALANCERS);
        labels
    }

    pub fn is_marked(&self) -> bool {
        self.contract_annotation().is_some()
    }

    pub fn installs_to_first_virtio_disk(&self) -> bool {
        self.entries("machine.install.diskSelector").is_empty()
            && self.text("machine.install.disk") == Some("/dev/vda")
    }

    /// This config with the fields of `ours` that milner relies on. None disturbs a running node: it has that
    /// hostname and that network already, and the install section counts only on a blank disk.
    pub fn marked_like(&self, ours: &Self, node: &Adoptee) -> Self {
        let mut marked = self.clone();
        marked
            .documents
            .retain(|document| !document.is_kind("HostnameConfig"));
        marked.documents.extend(ours.all("HostnameConfig").cloned());
        let (Some(main), Some(ours)) = (marked.main_mut(), ours.main()) else {
            return marked;
        };
        for path in self.fields_to_take(node) {
            main.put(&path, path.into_iter().try_fold(ours, Yaml::get).cloned());
        }
        if let Some(interface) = self.interface_by_mac(node) {
            main.set_at("machine.network.interfaces", vec![interface]);
        }
        marked
    }

    fn fields_to_take(&self, node: &Adoptee) -> Vec<[&'static str; 3]> {
        let mut paths = vec![
            ["machine", "nodeAnnotations", CONTRACT],
            ["machine", "network", "hostname"],
            ["machine", "install", "disk"],
            ["machine", "install", "diskSelector"],
        ];
        if node.has_the_clusters_image && self.has_metal_installer() {
            paths.push(["machine", "install", "image"]);
        }
        if self.takes_our_interface(node) {
            paths.push(["machine", "network", "interfaces"]);
        }
        if !self
            .entries("machine.sysctls")
            .iter()
            .any(|(key, _)| key == NO_KEXEC)
        {
            paths.push(["machine", "sysctls", NO_KEXEC]);
        }
        paths
    }

    /// From 1.12 the default DHCP sends another client id than a listed interface, so Talos asks for its
    /// lease again. That is worth it only where the interface is to carry a VIP one day.
    fn takes_our_interface(&self, node: &Adoptee) -> bool {
        let has_link_documents = LINK_KINDS.iter().any(|kind| self.has(kind));
        let may_get_vip =
            node.is_only_control_plane && node.only_card.is_some() && !has_link_documents;
        self.interfaces().is_empty() && (node.runs <= Minor(11) || may_get_vip)
    }

    /// The only interface, selected by its MAC in place of its name. A name such as ens3 comes from
    /// the card's PCI slot, which is another in a VM that milner makes.
    fn interface_by_mac(&self, node: &Adoptee) -> Option<Yaml> {
        let [named] = self.interfaces() else {
            return None;
        };
        if !names_a_card(named) {
            return None;
        }
        let mut selected = named.clone();
        selected.remove("interface");
        selected.set(
            "deviceSelector",
            map! { "hardwareAddr" => node.only_card?.to_string() },
        );
        Some(selected)
    }

    /// Any other, such as one for Secure Boot or another platform, has no equal among milner's.
    fn has_metal_installer(&self) -> bool {
        let is_plain = |part: &str| {
            ["installer", "metal-installer"].contains(&part.split(':').next().unwrap_or(part))
        };
        self.installer_image()
            .is_none_or(|image| image.split('/').any(is_plain))
    }
}

/// Whether an entry of `interfaces` has a name that Linux gives a network card.
fn names_a_card(entry: &Yaml) -> bool {
    let name = entry.text_at("interface").unwrap_or_default();
    name.starts_with("en") || name.starts_with("eth")
}

/// What is known of a node besides its config.
pub struct Adoptee {
    pub runs: Minor,
    pub is_only_control_plane: bool,
    /// It has the schematic that the config is to name.
    pub has_the_clusters_image: bool,
    /// Its MAC, unless it has more cards than one.
    pub only_card: Option<Mac>,
}

/// Keeps a copy of a file in `former`, under a dated name, unless it is missing or already says `text`.
pub fn keep_copy(file: &Path, text: &str, former: &Path) -> io::Result<()> {
    match fs::read(file) {
        Ok(old) if old != text.as_bytes() => dated::write_copy(file, &old, former).map(drop),
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(cause),
        _ => Ok(()),
    }
}
