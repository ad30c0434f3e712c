//! Each node's virtual machine: what it should be, and how it differs from that.

mod guards;

pub use guards::{check_host, check_no_volume_overlay};
use ipnet::Ipv4Net;
use milner_model::host::{Disk, Domain, Hardware, HostStatus, not_ours};
use milner_model::{
    Accel, Action, Change, Impact, Node, Resource, Result, Scope, VmState, names, shown,
};

use crate::files::{self, Wanted};
use crate::link;
use crate::op::{Field, Op, Planned, enable, updates};
use crate::safekeeping;

/// The VM that a node should have, on its disks where they are now.
pub fn hardware(scope: Scope, host: &HostStatus, node: &Node) -> Hardware {
    let mut disks = Vec::new();
    for Wanted { file, serial, .. } in files::of_node(scope, node) {
        let path = host.find(file.class, &file.name).unwrap_or(file).path();
        disks.push(Disk { path, serial });
    }
    let domain = host.own_domain(&node.name);
    let base = match domain.and_then(|domain| domain.defined.as_ref().or(domain.live.as_ref())) {
        // An adopted VM keeps all that the config has no key for, and its disks keep their order.
        Some(now) if now.adopted => {
            let others = now.disks.iter().skip(1).filter(|disk| !disk.is_volume());
            disks.extend(others.cloned());
            disks[1..].sort_by_key(|disk| place_among(&now.disks, disk));
            let mut kept = now.clone();
            files::adopted::change_isos(scope, host, node, &mut kept);
            kept
        }
        _ => Hardware {
            arch: Some(scope.host.arch),
            kvm: scope.host.accel == Accel::Kvm
                || (scope.host.accel == Accel::Auto && host.has_kvm),
            mtu: link::mtu(scope),
            iso: files::images::iso_of(scope, host, node).map(|iso| iso.path()),
            ..Hardware::default()
        },
    };
    let network = &scope.spec.network;
    Hardware {
        memory: node.memory,
        vcpus: node.vcpus,
        address: Some(Ipv4Net::new_assert(node.ip, network.cidr.prefix_len())),
        mac: Some(node.mac),
        network: Some(network.name.clone()),
        disks,
        boots_iso_first: false,
        ..base
    }
}

/// A volume that has moved is known by its serial. One that is new comes last.
fn place_among(present: &[Disk], disk: &Disk) -> usize {
    let is_same = |other: &Disk| other == disk || (disk.is_volume() && other.serial == disk.serial);
    present.iter().position(is_same).unwrap_or(present.len())
}

/// The one change whose approval lets the tools drain, stop and start a node.
pub fn restart(node: &str) -> Change {
    Change::new(Action::Restart, Resource::Domain, node).impact(Impact::Restart)
}

/// The same, where the node comes back as a new VM.
pub fn replace(node: &str) -> Change {
    Change::new(Action::Replace, Resource::Domain, node).impact(Impact::Restart)
}

pub(crate) fn diff(scope: Scope, host: &HostStatus, node: &Node) -> Result<Vec<Planned>> {
    let name = &node.name;
    let wanted = hardware(scope, host, node);
    guards::check_buses(host, node, &wanted)?;
    let start = Change::new(Action::Start, Resource::Domain, name);
    let mut planned = formattings(host, node);
    let Some(domain) = host.domains.iter().find(|domain| domain.name == *name) else {
        let note = format!(
            "memory {}, vcpus {}, ip {}",
            node.memory, node.vcpus, node.ip
        );
        let create = Change::new(Action::Create, Resource::Domain, name).note(note);
        planned.extend([Op::Define.on(name, create), Op::Start.on(name, start)]);
        return Ok(planned);
    };
    if !host.owns(&domain.owner) {
        return Err(not_ours(
            format!("the VM {name}"),
            domain.owner.as_deref(),
            "set another cluster.name",
        ));
    }
    guards::check_no_overlay(scope, host, name)?;

    for change in redefinitions(domain, &wanted) {
        planned.push(Op::Define.on(name, change));
    }
    if let Some(live) = &domain.live {
        let mut fields = cold_fields(live, &wanted);
        // An adopted VM keeps its ISOs open, and with them the old drive, until it stops.
        let mut isos = live.iso.iter().chain(&live.other_files);
        if live.adopted && isos.any(|iso| files::adopted::is_dropped(scope, host, iso)) {
            fields.push(("iso", iso(live), iso(&wanted)));
        }
        for change in updates(Resource::Domain, name, fields) {
            planned.push(Op::Restart.on(name, change.impact(Impact::Restart)));
        }
    }
    if domain.state != VmState::Running {
        planned.push(Op::Start.on(name, start.note(format!("it is {}", domain.state))));
    }
    Ok(planned)
}

/// A volume that stops being raw is formatted, unless the guest recognises what it holds.
fn formattings(host: &HostStatus, node: &Node) -> Vec<Planned> {
    let raw = safekeeping::raw_volumes(host);
    let mut planned = Vec::new();
    for volume in node
        .volumes
        .keys()
        .filter(|it| !node.raw_volumes.contains(*it))
    {
        if raw.contains(&names::volume_file(&node.name, volume)) {
            let change = Change::new(
                Action::Update,
                Resource::Volume,
                format!("{}-{volume}", node.name),
            )
            .field("raw", true, false)
            .impact(Impact::Destroy);
            planned.push(Op::Define.on(&node.name, change.note("the guest may format it")));
        }
    }
    planned
}

/// The changes that defining the VM again brings about.
fn redefinitions(domain: &Domain, wanted: &Hardware) -> Vec<Change> {
    let name = &domain.name;
    let mut changes = match &domain.defined {
        None => vec![enable(Resource::Domain, name, "persistent")],
        Some(defined) => {
            // The running VM may still have the old ISO where the definition has the new one.
            let with_iso = match &domain.live {
                Some(live) if defined.iso == wanted.iso && swaps_iso(live, wanted) => live,
                _ => defined,
            };
            let mut fields = cold_fields(defined, wanted);
            fields.extend([
                (
                    "network",
                    shown(defined.network.as_ref()),
                    shown(wanted.network.as_ref()),
                ),
                ("iso", iso(with_iso), iso(wanted)),
                ("boots", boots(defined), boots(wanted)),
            ]);
            updates(Resource::Domain, name, fields)
        }
    };
    if !domain.autostart {
        changes.push(enable(Resource::Domain, name, "autostart"));
    }
    changes
}

/// The fields that a running guest takes up only after a restart.
fn cold_fields(from: &Hardware, to: &Hardware) -> Vec<Field> {
    let mut fields = vec![
        ("arch", shown(from.arch), shown(to.arch)),
        ("accel", accel(from), accel(to)),
        ("memory", from.memory.to_string(), to.memory.to_string()),
        ("vcpus", from.vcpus.to_string(), to.vcpus.to_string()),
        ("ip", shown(from.address), shown(to.address)),
        ("mac", shown(from.mac), shown(to.mac)),
        ("mtu", shown(from.mtu), shown(to.mtu)),
        ("disks", disks(from), disks(to)),
    ];
    for part in &from.edited {
        fields.push((part, "edited".into(), "as milner makes it".into()));
    }
    fields
}

fn accel(hardware: &Hardware) -> String {
    let accel = if hardware.kvm { Accel::Kvm } else { Accel::Tcg };
    accel.to_string()
}

fn disks(hardware: &Hardware) -> String {
    let mut disks = Vec::new();
    for Disk { path, serial } in &hardware.disks {
        disks.push(format!("{serial}={}", path.display()));
    }
    disks.join(" ")
}

fn iso(hardware: &Hardware) -> String {
    let mut text = shown(hardware.iso.as_ref().map(|iso| iso.display()));
    if hardware.adopted {
        for other in &hardware.other_files {
            text += &format!(" {}", other.display());
        }
    }
    text
}

fn boots(hardware: &Hardware) -> String {
    let boots_iso = hardware.adopted && hardware.boots_iso_first;
    String::from(if boots_iso { "the ISO" } else { "its disk" })
}

/// Whether a running VM's CD-ROM is to get another ISO, so that the old one can leave the pool.
pub fn swaps_iso(live: &Hardware, wanted: &Hardware) -> bool {
    !live.adopted && !live.edited.contains("cdrom") && live.iso != wanted.iso
}

/// Whether a running guest has lost its link to the wanted network.
pub fn is_cut_off(scope: Scope, domain: &Domain) -> bool {
    domain.live.as_ref().is_some_and(|live| {
        live.mac.is_some()
            && (live.network.as_ref() != Some(&scope.spec.network.name)
                || domain.plugged_into.as_ref() != Some(&scope.spec.network.bridge))
    })
}

pub(crate) fn reconnect(domain: &Domain) -> Planned {
    Op::Reconnect.on(
        &domain.name,
        Change::new(Action::Reconnect, Resource::Domain, &domain.name),
    )
}
