//! Reads everything on the host that bears on one cluster.

mod domains;
mod networks;
mod pools;

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::thread;

use milner_model::record::{Class, ISO_PREFIX, Record};
use milner_model::spec::Schematic;
use milner_model::{Error, HostStatus, Result, Scope, names};

use crate::folders;
use crate::libvirt::Libvirt;
use crate::xml::capabilities;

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

    /// What does not hang on another answer is asked at the same time, since a host may be far away.
    fn look(&self, scope: Scope, all: bool) -> Result<HostStatus> {
        let (connection, system) = (&self.connection, &self.system);
        let mut host = HostStatus {
            cluster: scope.spec.cluster.name.clone(),
            iso: iso_name(scope),
            ssh: system.ssh,
            has_link_hook: system.has_link_hook,
            ..HostStatus::default()
        };
        let (domains, pools, offered) = thread::scope(|threads| {
            let domains = threads.spawn(|| domains::list(connection));
            let pools = threads.spawn(|| pools::list(connection));
            let offered = threads.spawn(|| (!scope.is_given_up()).then(|| self.capabilities()));
            networks::observe(connection, &mut host, all)?;
            Ok::<_, Error>((
                outcome(domains)?,
                outcome(pools)?,
                outcome(offered).transpose()?,
            ))
        })?;
        // After the VMs, so that each one that runs has its tap.
        system.observe_network(&mut host)?;
        domains::observe(domains, &mut host)?;

        let mut own_folders = BTreeSet::new();
        if let Some(record) = &host.stored_record {
            own_folders.extend(record.folders().map(PathBuf::from));
        }
        if let Some(offered) = offered {
            own_folders.extend(Class::ALL.map(|class| scope.folder(class)));
            host.has_kvm = capabilities::offers(&offered, scope.host.arch, "kvm");
            host.has_emulator = capabilities::offers(&offered, scope.host.arch, "qemu");
            host.has_few_buses = system.has_few_buses;
            host.memory = Some(system.memory);
        }
        pools::observe(pools, &mut host, &mut own_folders, all)?;
        folders::observe(system, scope, &mut host, &own_folders)?;
        host.record = host.reconciled();
        host.iso = recorded_iso_name(scope, &host.record).unwrap_or(host.iso);
        Ok(host)
    }
}

fn outcome<T>(thread: thread::ScopedJoinHandle<T>) -> T {
    thread
        .join()
        .unwrap_or_else(|payload| std::panic::resume_unwind(payload))
}
