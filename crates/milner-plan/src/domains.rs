//! Each node's virtual machine.

use ipnet::Ipv4Net;
use milner_core::{Accel, Action, Change, Document, Error, Impact, Node, Resource, Result, VmState, names};

use crate::files;
use crate::host::{Disk, Domain, Hardware, Host, not_ours};
use crate::op::{Op, Planned, shown};
use crate::record::{Class, File};

/// The VM that a node should have, on its disks where they are now.
pub fn hardware(doc: &Document, host: &Host, node: &Node) -> Hardware {
    let disk = |wanted: files::Wanted| Disk {
        path: host.find(wanted.file.class, &wanted.file.name).unwrap_or(wanted.file).path(),
        serial: wanted.serial,
    };
    let standard = Hardware {
        arch: Some(doc.host.arch),
        kvm: doc.host.accel == Accel::Kvm || (doc.host.accel == Accel::Auto && host.has_kvm),
        memory: node.memory,
        vcpus: node.vcpus,
        address: Some(Ipv4Net::new_assert(node.ip, doc.network.cidr.prefix_len())),
        mac: Some(node.mac),
        network: Some(doc.network.name.clone()),
        disks: files::of_node(doc, node).into_iter().map(disk).collect(),
        iso: files::images::iso_of(doc, host, node).map(|iso| iso.path()),
        ..Hardware::default()
    };
    let now = host.own_domain(&node.name).and_then(|domain| domain.defined.as_ref().or(domain.live.as_ref()));
    let Some(now) = now.filter(|now| now.adopted) else {
        return standard;
    };
    let Hardware { memory, vcpus, address, mac, network, mut disks, .. } = standard;
    let is_its_own = |disk: &&Disk| !disk.is_volume();
    disks.splice(1..1, now.disks.iter().skip(1).filter(is_its_own).cloned());
    Hardware { memory, vcpus, address, mac, network, disks, boots_iso_first: false, ..now.clone() }
}

/// The one change whose approval lets the tools drain, stop and start a node.
pub fn restart(node: &str) -> Change {
    Change::new(Action::Restart, Resource::Domain, node).impact(Impact::Restart)
}

/// The same, where the node comes back as a new VM.
pub fn replace(node: &str) -> Change {
    Change::new(Action::Replace, Resource::Domain, node).impact(Impact::Restart)
}

/// Whether a restart gives memory or CPUs back to the host.
pub fn shrinks(host: &Host, node: &Node) -> bool {
    let live = host.running(&node.name);
    live.is_some_and(|live| (node.memory, node.vcpus) < (live.memory, live.vcpus))
}

/// Refuses a VM that writes to another file in place of one of its disks, as after an external snapshot.
/// Going back to the recorded file would drop every write since. `counts` picks the serials that matter.
fn check_no_overlay(doc: &Document, host: &Host, node: &str, counts: fn(&str) -> bool) -> Result<()> {
    let is_recorded = |disk: &&Disk| {
        host.record.adopted.contains_key(&disk.path) || host.record.files().any(|(file, _)| file.path() == disk.path)
    };
    let stands_in = |disk: &&Disk| {
        let is_of_node = |file: &File| match disk.serial.as_str() {
            names::SYSTEM_SERIAL => host.record.system_disks(node).contains(file),
            serial => {
                file.class == Class::Persistent
                    && names::short(node, file.label()).is_some_and(|it| names::volume_serial(it) == serial)
            }
        };
        counts(&disk.serial)
            && !is_recorded(disk)
            && !host.dangling.contains(&disk.path)
            && host.record.ready_files().chain(host.record.adopted_disks().map(|it| it.0)).any(|file| is_of_node(&file))
    };
    let hardware = host.own_domain(node).into_iter().flat_map(|domain| domain.live.iter().chain(&domain.defined));
    match hardware.flat_map(|it| &it.disks).find(stands_in) {
        None => Ok(()),
        Some(disk) => Err(Error::failed(
            "disk-replaced",
            format!(
                "{node} writes to {} in place of its own disk, and those writes would be lost",
                disk.path.display()
            ),
            format!(
                "merge a snapshot with {} while the VM runs; otherwise point it at its own disk again",
                doc.virsh(format!("blockcommit {node} {} --active --pivot", names::shell_word(disk.path.display())))
            ),
        )),
    }
}

/// The same for a node that is about to lose its system disk anyway.
pub fn check_no_volume_overlay(doc: &Document, host: &Host, node: &str) -> Result<()> {
    check_no_overlay(doc, host, node, |serial| serial != names::SYSTEM_SERIAL)
}

pub fn check_host(doc: &Document, host: &Host) -> Result<()> {
    let arch = doc.host.arch;
    if doc.host.accel == Accel::Kvm && !host.has_kvm {
        let message = format!("host.accel is \"kvm\", but libvirt has no KVM for {arch}");
        return Err(Error::failed("no-kvm", message, "check /dev/kvm and host.arch, or set host.accel = \"auto\""));
    }
    let has_used_kvm = |it: &&Domain| it.hardware().is_some_and(|it| it.kvm && it.arch == Some(arch));
    if let Some(domain) =
        host.own_domains().find(has_used_kvm).filter(|_| doc.host.accel == Accel::Auto && !host.has_kvm)
    {
        return Err(Error::failed(
            "no-kvm",
            format!("{} uses KVM, which libvirt no longer has; emulated, it would be many times slower", domain.name),
            "see that /dev/kvm exists (the kernel's module, the firmware's setting) and restart libvirt; \
             `just doctor` says more, and host.accel = \"tcg\" emulates all the same",
        ));
    }
    if !host.has_kvm && !host.has_emulator {
        let hint = format!("install qemu-system-{}, or correct host.arch", arch.kernel_name());
        return Err(Error::failed("no-qemu", format!("libvirt cannot run {arch} guests"), hint));
    }
    Ok(())
}

type Difference = (&'static str, String, String);

/// The differences that a running guest sees only after a restart.
fn cold_differences(from: &Hardware, to: &Hardware) -> Vec<Difference> {
    let accel = |it: &Hardware| if it.kvm { Accel::Kvm } else { Accel::Tcg }.to_string();
    let disks = |it: &Hardware| {
        let disk = |disk: &Disk| format!("{}={}", disk.serial, disk.path.display());
        it.disks.iter().map(disk).collect::<Vec<_>>().join(" ")
    };
    let fields = [
        ("arch", shown(from.arch), shown(to.arch)),
        ("accel", accel(from), accel(to)),
        ("memory", from.memory.to_string(), to.memory.to_string()),
        ("vcpus", from.vcpus.to_string(), to.vcpus.to_string()),
        ("ip", shown(from.address), shown(to.address)),
        ("mac", shown(from.mac), shown(to.mac)),
        ("disks", disks(from), disks(to)),
    ];
    let edited = from.edited.iter().map(|part| (*part, "edited".to_owned(), "as milner makes it".to_owned()));
    fields.into_iter().filter(|(_, from, to)| from != to).chain(edited).collect()
}

fn iso_difference(from: &Hardware, to: &Hardware) -> Difference {
    let iso = |it: &Hardware| shown(it.iso.as_ref().map(|path| path.display()));
    ("iso", iso(from), iso(to))
}

/// Whether a running VM's CD-ROM is to get another ISO, so that the old one can leave the pool.
pub fn swaps_iso(live: &Hardware, wanted: &Hardware) -> bool {
    !live.adopted && !live.edited.contains("cdrom") && live.iso != wanted.iso
}

fn all_differences(from: &Hardware, to: &Hardware) -> Vec<Difference> {
    let boots = |it: &Hardware| if it.adopted && it.boots_iso_first { "the ISO" } else { "its disk" }.to_owned();
    let warm = [
        ("network", shown(from.network.as_ref()), shown(to.network.as_ref())),
        iso_difference(from, to),
        ("boots", boots(from), boots(to)),
    ];
    cold_differences(from, to).into_iter().chain(warm.into_iter().filter(|(_, from, to)| from != to)).collect()
}

pub fn diff(doc: &Document, host: &Host, node: &Node) -> Result<Vec<Planned>> {
    let name = &node.name;
    let change = |action| Change::new(action, Resource::Domain, name);
    let Some(domain) = host.domains.iter().find(|domain| domain.name == *name) else {
        let note = format!("memory {}, vcpus {}, ip {}", node.memory, node.vcpus, node.ip);
        return Ok(vec![
            Op::Define.on(name, change(Action::Create).note(note)),
            Op::Start.on(name, change(Action::Start)),
        ]);
    };
    if !host.owns(&domain.owner) {
        return Err(not_ours(format!("the VM {name}"), domain.owner.as_deref(), "set another cluster.name"));
    }

    check_no_overlay(doc, host, name, |_| true)?;
    let wanted = hardware(doc, host, node);
    let update = |(field, from, to): Difference| change(Action::Update).field(field, from, to);
    let mut planned = Vec::new();
    match &domain.defined {
        Some(defined) => {
            planned.extend(all_differences(defined, &wanted).into_iter().map(|it| Op::Define.on(name, update(it))))
        }
        None => planned.push(Op::Define.on(name, change(Action::Update).field("persistent", false, true))),
    }
    let is_defined = domain.defined.as_ref().is_some_and(|defined| defined.iso == wanted.iso);
    if let Some(live) = domain.live.as_ref().filter(|live| is_defined && swaps_iso(live, &wanted)) {
        planned.push(Op::Define.on(name, update(iso_difference(live, &wanted))));
    }
    if !domain.autostart {
        planned.push(Op::Define.on(name, change(Action::Update).field("autostart", false, true)));
    }
    let cold = domain.live.iter().flat_map(|live| cold_differences(live, &wanted));
    planned.extend(cold.map(|it| Op::Restart.on(name, update(it).impact(Impact::Restart))));
    if domain.state != VmState::Running {
        planned.push(Op::Start.on(name, change(Action::Start).note(format!("it is {}", domain.state))));
    }
    Ok(planned)
}

/// Whether a running guest has lost its link to the wanted network.
pub fn is_cut_off(doc: &Document, domain: &Domain) -> bool {
    domain.live.as_ref().is_some_and(|live| {
        live.mac.is_some()
            && (live.network.as_ref() != Some(&doc.network.name)
                || domain.plugged_into.as_ref() != Some(&doc.network.bridge))
    })
}

pub fn reconnect(domain: &Domain) -> Planned {
    Op::Reconnect.on(&domain.name, Change::new(Action::Reconnect, Resource::Domain, &domain.name))
}
