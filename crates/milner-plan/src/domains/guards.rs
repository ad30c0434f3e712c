//! The refusals of a host that cannot run the VMs, and of a VM whose writes would be lost.

use milner_model::host::{Disk, Hardware};
use milner_model::record::Class;
use milner_model::{Accel, Code, Error, HostStatus, Node, Result, Scope, names};

/// Of 16 buses, one is the root. The system disk and four other devices take one each, as a volume does.
const VOLUMES_ON_FEW_BUSES: usize = 10;

pub fn check_host(scope: Scope, host: &HostStatus) -> Result<()> {
    let arch = scope.host.arch;
    if host.has_kvm {
        return Ok(());
    }
    if scope.host.accel == Accel::Kvm {
        return Err(Error::failed(
            Code::NoKvm,
            format!("host.accel is \"kvm\", but libvirt has no KVM for {arch}"),
            "check /dev/kvm and host.arch, or set host.accel = \"auto\"",
        ));
    }
    for domain in host.own_domains() {
        let uses_kvm = domain
            .hardware()
            .is_some_and(|hardware| hardware.kvm && hardware.arch == Some(arch));
        if uses_kvm && scope.host.accel == Accel::Auto {
            return Err(Error::failed(
                Code::NoKvm,
                format!(
                    "{} uses KVM, which libvirt no longer has; emulated, it would be many times slower",
                    domain.name
                ),
                "see that /dev/kvm exists (the kernel's module, the firmware's setting) and restart libvirt; \
                 `just doctor` says more, and host.accel = \"tcg\" emulates all the same",
            ));
        }
    }
    if !host.has_emulator {
        return Err(Error::failed(
            Code::NoQemu,
            format!("libvirt cannot run {arch} guests"),
            format!(
                "install qemu-system-{}, or correct host.arch",
                arch.kernel_name()
            ),
        ));
    }
    Ok(())
}

pub fn check_buses(host: &HostStatus, node: &Node, wanted: &Hardware) -> Result<()> {
    let volumes = node.volumes.len();
    // A seed is a disk too.
    let most = VOLUMES_ON_FEW_BUSES - usize::from(node.cloud_init().is_some());
    if !host.has_few_buses || !wanted.kvm || volumes <= most {
        return Ok(());
    }
    Err(Error::failed(
        Code::TooManyVolumes,
        format!(
            "{} has {volumes} volumes, and a VM on this Apple chip has PCI buses for {most}",
            node.name
        ),
        "give it fewer and larger volumes, or put some on another node",
    ))
}

/// Refuses a VM that writes to another file in place of one of its disks, as after an external snapshot.
/// Going back to the recorded file would drop every write since.
pub fn check_no_overlay(scope: Scope, host: &HostStatus, node: &str) -> Result<()> {
    refuse(scope, node, stand_ins(host, node).first())
}

/// The same for a node that is about to lose its system disk anyway.
pub fn check_no_volume_overlay(scope: Scope, host: &HostStatus, node: &str) -> Result<()> {
    let disks = stand_ins(host, node);
    refuse(
        scope,
        node,
        disks
            .iter()
            .find(|disk| disk.serial != names::SYSTEM_SERIAL),
    )
}

/// The disks of a node's VM that are not recorded, and have the serial of one that is.
fn stand_ins(host: &HostStatus, node: &str) -> Vec<Disk> {
    let Some(domain) = host.own_domain(node) else {
        return Vec::new();
    };
    let mut disks = Vec::new();
    for disk in domain
        .live_and_defined()
        .flat_map(|hardware| &hardware.disks)
    {
        let is_recorded = host.record.adopted.contains_key(&disk.path)
            || host
                .record
                .files()
                .any(|(file, _)| file.path() == disk.path);
        if !is_recorded
            && !host.dangling.contains(&disk.path)
            && has_own_file(host, node, &disk.serial)
        {
            disks.push(disk.clone());
        }
    }
    disks
}

/// Whether the record has a good file for the node's disk with this serial.
fn has_own_file(host: &HostStatus, node: &str, serial: &str) -> bool {
    let adopted = host.record.adopted_disks().map(|(file, _)| file);
    let mut files = host.record.ready_files().chain(adopted);
    if serial == names::SYSTEM_SERIAL {
        return files.any(|file| host.record.system_disks(node).contains(&file));
    }
    files.any(|file| {
        let volume = names::short(node, file.label());
        file.class == Class::Persistent
            && volume.map(names::volume_serial).as_deref() == Some(serial)
    })
}

fn refuse(scope: Scope, node: &str, stand_in: Option<&Disk>) -> Result<()> {
    let Some(disk) = stand_in else {
        return Ok(());
    };
    let path = disk.path.display();
    let merge = scope.host.virsh(format!(
        "blockcommit {node} {} --active --pivot",
        names::shell_word(&path)
    ));
    Err(Error::failed(
        Code::DiskReplaced,
        format!("{node} writes to {path} in place of its own disk, and those writes would be lost"),
        format!(
            "merge a snapshot with {merge} while the VM runs; otherwise point it at its own disk again"
        ),
    ))
}
