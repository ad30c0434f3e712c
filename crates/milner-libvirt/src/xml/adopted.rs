//! Edits the XML of a VM or a network that milner did not make, and keeps all that it does not
//! manage.
//!
//! An installed system depends on its firmware, its NVRAM and its disks' buses, so such a VM is
//! never rendered anew.

use std::path::Path;

use ipnet::Ipv4Net;
use milner_model::Result;
use milner_model::host::{Disk, Hardware};
use milner_model::names::SYSTEM_SERIAL;

use super::element::{Element, element, leaf};
use super::{devices, domain, metadata};

/// The metadata of an adopted VM, for the call that adds the namespace by itself.
pub fn mark(cluster: &str, node: &str, address: Option<Ipv4Net>) -> String {
    let mark = metadata::owned_by(element("node"), cluster);
    domain::for_node(mark, node, address)
        .with("adopted", "yes")
        .to_xml()
}

/// A network's own XML, marked as this cluster's.
pub fn network(cluster: &str, own: &str) -> Result<String> {
    let mut root = Element::parse(own)?;
    metadata::replace(&mut root, metadata::mark("network", cluster));
    Ok(root.to_xml())
}

/// A VM's own inactive XML, which says `from`, changed to say `to`.
pub fn domain(
    cluster: &str,
    node: &str,
    own: &str,
    from: &Hardware,
    to: &Hardware,
) -> Result<String> {
    let mut root = Element::parse(own)?;
    let mark = domain::for_node(metadata::mark("node", cluster), node, to.address);
    metadata::replace(&mut root, mark.with("adopted", "yes"));
    if from.memory != to.memory {
        root.put(domain::memory(to.memory));
        root.remove("currentMemory");
    }
    if from.vcpus != to.vcpus {
        set_vcpus(&mut root, to.vcpus);
    }
    if from.boots_iso_first {
        boot_disk_first(&mut root);
    }
    if let Some(devices) = root.child_mut("devices") {
        edit_card(devices, from, to);
        change_isos(devices, from, to);
        move_and_detach_disks(devices, &from.disks, &to.disks);
        attach_disks(devices, &from.disks, &to.disks);
    }
    Ok(root.to_xml())
}

/// A VM's own inactive XML, with a path for each drive that names this pool. `None` if none does.
pub fn without_pool(own: &str, pool: &str, folder: &Path) -> Result<Option<String>> {
    let mut root = Element::parse(own)?;
    let mut has_changed = false;
    if let Some(devices) = root.child_mut("devices") {
        for drive in &mut devices.children {
            if drive.is_at("source", "pool", pool)
                && let Some(volume) = drive.get_at("source", "volume")
            {
                let path = folder.join(volume);
                point_at(drive, &path);
                has_changed = true;
            }
        }
    }
    Ok(has_changed.then(|| root.to_xml()))
}

fn point_at(drive: &mut Element, file: &Path) {
    drive.set("type", "file");
    drive.put(domain::source(file));
}

/// The host's CPUs that it is pinned to stay. A topology would not fit the new count.
fn set_vcpus(root: &mut Element, count: u32) {
    let mut vcpu = leaf("vcpu", count);
    if let Some(cpuset) = root.get_at("vcpu", "cpuset") {
        vcpu.set("cpuset", cpuset);
    }
    root.put(vcpu);
    if let Some(cpu) = root.child_mut("cpu") {
        cpu.remove("topology");
    }
}

/// On an installed node the ISO halts. kexec hides that until the first cold start.
fn boot_disk_first(root: &mut Element) {
    if let Some(devices) = root.child_mut("devices") {
        for device in &mut devices.children {
            device.remove("boot");
        }
    }
    if let Some(os) = root.child_mut("os") {
        os.remove("boot");
        for kind in ["hd", "cdrom"] {
            os.children.push(element("boot").with("dev", kind));
        }
    }
}

fn edit_card(devices: &mut Element, from: &Hardware, to: &Hardware) {
    let Some(card) = devices.child_mut("interface") else {
        return;
    };
    if from.mac != to.mac
        && let Some(mac) = to.mac
    {
        card.put(element("mac").with("address", mac));
    }
    if from.network != to.network
        && let Some(network) = &to.network
    {
        card.put(element("source").with("network", network));
    }
}

/// Empties the CD-ROMs whose ISO is not wanted, and puts a new one in the first. `from` lists them in the order of the XML.
fn change_isos(all: &mut Element, from: &Hardware, to: &Hardware) {
    let mut isos = from.iso.iter().chain(&from.other_files);
    let mut new = to
        .iso
        .iter()
        .chain(&to.other_files)
        .find(|iso| !from.uses(iso));
    for drive in &mut all.children {
        if drive.is("device", "cdrom")
            && devices::source_of(drive).is_some()
            && isos.next().is_some_and(|iso| !to.uses(iso))
        {
            drive.set("type", "file");
            drive.remove("source");
            if let Some(iso) = new.take() {
                point_at(drive, iso);
            }
        }
    }
}

fn is_disk(device: &Element) -> bool {
    device.name == "disk" && device.is("device", "disk")
}

/// Points disks at their moved files, and drops those that are not wanted. `from` is in the order
/// of the XML, and disks with the same serial, or with none, keep that order.
fn move_and_detach_disks(devices: &mut Element, from: &[Disk], to: &[Disk]) {
    let mut moved = Vec::from_iter(to.iter().filter(|new| !from.contains(new)));
    let mut from = from.iter();
    for mut device in std::mem::take(&mut devices.children) {
        if is_disk(&device)
            && let Some(old) = from.next()
            && !to.contains(old)
        {
            let Some(index) = moved.iter().position(|new| new.serial == old.serial) else {
                continue;
            };
            point_at(&mut device, &moved.remove(index).path);
        }
        devices.children.push(device);
    }
}

fn attach_disks(devices: &mut Element, from: &[Disk], to: &[Disk]) {
    let added = to
        .iter()
        .filter(|new| from.iter().all(|old| old.serial != new.serial));
    for disk in added.zip(domain::free_targets('b', &devices.children)) {
        // The config of a node with volumes names its install disk by this serial.
        if let Some(system) = devices.children.iter_mut().find(|device| is_disk(device)) {
            system.put(leaf("serial", SYSTEM_SERIAL));
        }
        devices.children.push(domain::disk(disk));
    }
}
