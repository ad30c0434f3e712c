//! Reads everything on the host that bears on one cluster.

mod domains;
mod networks;
mod pools;

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use milner_model::record::{Class, ISO_PREFIX};
use milner_model::spec::Schematic;
use milner_model::{Error, HostStatus, Result, Scope, Size, names};
use procfs_core::{FromRead, Meminfo};

use crate::libvirt::Libvirt;
use crate::xml::capabilities;
use crate::{folders, interfaces};

/// The name of the wanted ISO in the pool. It changes whenever the ISO would, and needs no download.
pub fn iso_name(scope: Scope) -> String {
    let image = &scope.spec.image;
    let source = match (&image.iso, &image.schematic) {
        (Some(iso), _) => match iso.metadata() {
            Ok(file) => format!("{} {} {}", iso.display(), file.len(), file.mtime()),
            // That is for `milner-image` to report.
            Err(_) => String::new(),
        },
        (None, Some(Schematic::File(file))) => milner_files::read_text(file).unwrap_or_default(),
        (None, Some(Schematic::Id(id))) => id.clone(),
        (None, None) => [image.extensions.join(","), image.kernel_args.join(" ")].join(";"),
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
            host.interfaces = interfaces::all()?;
            host.memory = Some(memory()?);
        }
        pools::observe(&self.connection, &mut host, &mut own_folders, all)?;
        folders::observe(scope, &mut host, &own_folders)?;
        host.record = host.reconciled();
        Ok(host)
    }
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
    fn this_machines_memory_is_read_in_bytes() {
        assert!(memory().unwrap() > Size::mib(256));
    }
}
