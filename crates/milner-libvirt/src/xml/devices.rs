//! Reads a VM's devices, and tells those that milner or libvirt put there from the rest.

use std::path::{Path, PathBuf};

use milner_model::host::Disk;
use milner_model::names;
use milner_model::record::ISO_PREFIX;

use super::element::{Element, parsed};

/// Without its channel, the guest-agent extension would keep the boot from ending.
pub(super) const AGENT_CHANNEL: &str = "org.qemu.guest_agent.0";

/// A domain's `devices` element.
pub(super) fn of(domain: &Element) -> &Element {
    domain.at("devices").unwrap_or(domain)
}

/// `kind` is `disk` or `cdrom`.
pub(super) fn drives<'a>(devices: &'a Element, kind: &str) -> Vec<&'a Element> {
    devices
        .all("disk")
        .filter(|drive| drive.is("device", kind))
        .collect()
}

/// A drive given as a pool and a volume is the relative path `pool/volume`, until the pools are
/// known.
pub(super) fn source_of(drive: &Element) -> Option<PathBuf> {
    let source = drive.at("source")?;
    match source.get("file").or(source.get("dev")) {
        Some(path) => Some(path.into()),
        None => Some(Path::new(source.get("pool")?).join(source.get("volume")?)),
    }
}

pub(super) fn disk_of(drive: &Element) -> Disk {
    Disk {
        path: source_of(drive).unwrap_or_default(),
        serial: drive.text_at("serial").unwrap_or_default().into(),
    }
}

pub(super) fn boot_order(drive: &Element) -> Option<u32> {
    parsed(drive.get_at("boot", "order"))
}

/// Takes what was attached by hand out of the `devices` of a VM that milner made.
pub(super) fn take_attached(devices: &mut Element) -> Vec<Element> {
    let mut attached = Vec::new();
    for device in std::mem::take(&mut devices.children) {
        let is_first = devices.at(&device.name).is_none();
        if is_standard(&device, is_first) {
            devices.children.push(device);
        } else {
            attached.push(device);
        }
    }
    attached
}

/// Whether milner has put this device there, or libvirt by itself.
fn is_standard(device: &Element, is_first_of_its_kind: bool) -> bool {
    match device.name.as_str() {
        "emulator" | "audio" | "memballoon" => true,
        "interface" | "serial" | "console" | "rng" => is_first_of_its_kind,
        "channel" => device.is_at("target", "name", AGENT_CHANNEL),
        "input" => device.is("bus", "ps2"),
        "watchdog" => device.is("model", "itco"),
        "controller" if device.is("type", "pci") => true,
        "controller" if device.is("type", "usb") => device.is("model", "none"),
        "controller" => matches!(device.get("index"), None | Some("0")),
        "disk" if device.is("device", "cdrom") => {
            let iso = source_of(device).unwrap_or_default();
            let name = iso.file_name().unwrap_or_default().to_string_lossy();
            device.is_at("target", "dev", "sda") || name.starts_with(ISO_PREFIX)
        }
        "disk" => {
            let disk = disk_of(device);
            disk.serial == names::SYSTEM_SERIAL || disk.is_volume() || disk.is_seed()
        }
        _ => false,
    }
}
