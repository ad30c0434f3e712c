//! Reads everything on the host that bears on one cluster.

mod domains;
mod networks;
mod pools;

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use milner_model::record::{Class, ISO_PREFIX, Record};
use milner_model::spec::Schematic;
use milner_model::{Error, HostStatus, Result, Scope, Size, names};
use procfs_core::{FromRead, Meminfo};

use crate::libvirt::Libvirt;
use crate::xml::capabilities;
use crate::{folders, interfaces};

/// The names of an Arm board and of its chip, each ended by a NUL. Other machines have no such file.
const BOARD: &str = "/sys/firmware/devicetree/base/compatible";

/// The name of the wanted ISO in the pool. It changes whenever the ISO would, and needs no download.
pub fn iso_name(scope: Scope) -> String {
    let mut extensions = BTreeSet::new();
    for name in &scope.spec.image.extensions {
        extensions.insert(name.trim_start_matches("siderolabs/"));
    }
    iso_name_with(scope, &Vec::from_iter(extensions).join(","))
}

/// An image that was named after the extensions as they are typed keeps that name, and so stays in use.
fn recorded_iso_name(scope: Scope, record: &Record) -> Option<String> {
    let name = iso_name_with(scope, &scope.spec.image.extensions.join(","));
    let stem = name.trim_end_matches(".iso");
    let is_recorded = record.files().any(|(file, _)| file.name.starts_with(stem));
    is_recorded.then_some(name)
}

fn iso_name_with(scope: Scope, extensions: &str) -> String {
    let image = &scope.spec.image;
    let source = match (&image.iso, &image.schematic) {
        (Some(iso), _) => match iso.metadata() {
            Ok(file) => format!("{} {} {}", iso.display(), file.len(), file.mtime()),
            // That is for `milner-image` to report.
            Err(_) => String::new(),
        },
        (None, Some(Schematic::File(file))) => milner_files::read_text(file).unwrap_or_default(),
        (None, Some(Schematic::Id(id))) => id.clone(),
        (None, None) => format!("{extensions};{}", image.kernel_args.join(" ")),
    };
    let source = names::digest(&(source + image.sha256.as_deref().unwrap_or_default()));
    format!(
        "{ISO_PREFIX}{}-{}-{source}.iso",
        scope.spec.cluster.talos_version, scope.host.arch
    )
}

impl Libvirt {
    pub fn observe(&self, scope: Scope) -> Result<HostStatus> {
        self.look(scope, false)
    }

    /// Also looks into the pools and at the leases that are not this cluster's yet.
    pub fn observe_all(&self, scope: Scope) -> Result<HostStatus> {
        self.look(scope, true)
    }

    fn look(&self, scope: Scope, all: bool) -> Result<HostStatus> {
        let mut host = HostStatus {
            cluster: scope.spec.cluster.name.clone(),
            iso: iso_name(scope),
            ..HostStatus::default()
        };
        networks::observe(&self.connection, &mut host, all)?;
        domains::observe(&self.connection, &mut host)?;
        let mut own_folders = BTreeSet::new();
        if let Some(record) = &host.stored_record {
            own_folders.extend(record.folders().map(PathBuf::from));
        }
        if !scope.spec.teardown {
            own_folders.extend(Class::ALL.map(|class| scope.folder(class)));
            let offered = self.capabilities()?;
            host.has_kvm = capabilities::offers(&offered, scope.host.arch, "kvm");
            host.has_emulator = capabilities::offers(&offered, scope.host.arch, "qemu");
            host.has_few_buses = is_base_apple_chip(&fs::read(BOARD).unwrap_or_default());
            host.interfaces = interfaces::all()?;
            host.memory = Some(memory()?);
        }
        pools::observe(&self.connection, &mut host, &mut own_folders, all)?;
        folders::observe(scope, &mut host, &own_folders)?;
        host.record = host.reconciled();
        host.iso = recorded_iso_name(scope, &host.record).unwrap_or(host.iso);
        Ok(host)
    }
}

/// The M1 (t8103) and M2 (t8112) give a guest 36 address bits. The Pro, Max and Ultra (t60xx) give it 42.
fn is_base_apple_chip(board: &[u8]) -> bool {
    let mut names = board.split(|byte| *byte == 0);
    names.any(|name| name == b"apple,t8103" || name == b"apple,t8112")
}

/// All the memory that this machine has.
pub fn memory() -> Result<Size> {
    let path = "/proc/meminfo";
    let table =
        Meminfo::from_file(path).map_err(|cause| Error::io("read", path.as_ref(), cause))?;
    Ok(Size(table.mem_total))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mac_mini_is_told_by_its_chip() {
        assert!(is_base_apple_chip(
            b"apple,j473\0apple,t8112\0apple,arm-platform\0"
        ));
        assert!(!is_base_apple_chip(
            b"apple,j474s\0apple,t6020\0apple,arm-platform\0"
        ));
        assert!(!is_base_apple_chip(b""));
    }

    #[test]
    fn this_machines_memory_is_read_in_bytes() {
        assert!(memory().unwrap() > Size::mib(256));
    }
}
