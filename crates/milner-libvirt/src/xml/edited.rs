//! Finds the parts of a VM that Talos depends on and that are not as milner renders them.

use std::collections::BTreeSet;

use milner_model::Arch;

use super::devices::{self, AGENT_CHANNEL, drives};
use super::domain::SERIAL_CONSOLE;
use super::element::Element;

/// `standard` is the VM's devices without those that were attached by hand.
pub(super) fn parts(
    root: &Element,
    standard: &Element,
    arch: Option<Arch>,
) -> BTreeSet<&'static str> {
    let disks = drives(standard, "disk");
    let current_memory = root.text_at("currentMemory");
    let as_rendered = [
        ("firmware", has_plain_uefi(root)),
        (
            "cpu",
            !root.is("type", "kvm") || root.is_at("cpu", "mode", "host-passthrough"),
        ),
        (
            "current memory",
            current_memory.is_none() || current_memory == root.text_at("memory"),
        ),
        (
            "boot order",
            matches!(disks[..], [system, ..] if system.is_at("boot", "order", "1")),
        ),
        ("disk bus", disks.into_iter().all(is_writable_virtio)),
        ("cdrom", has_one_scsi_cdrom(root, standard)),
        ("network card", has_virtio_link(standard)),
        ("console", has_console(root, arch)),
        (
            "guest agent",
            standard
                .all("channel")
                .any(|channel| channel.is_at("target", "name", AGENT_CHANNEL)),
        ),
        ("rng", standard.at("rng").is_some()),
        (
            "on_reboot",
            matches!(root.text_at("on_reboot"), None | Some("restart")),
        ),
    ];
    let mut edited = BTreeSet::new();
    for (part, is_as_rendered) in as_rendered {
        if !is_as_rendered {
            edited.insert(part);
        }
    }
    edited
}

/// UEFI with ACPI, and without Secure Boot enforced.
fn has_plain_uefi(root: &Element) -> bool {
    let is_uefi = root.is_at("os", "firmware", "efi") || root.is_at("os/loader", "type", "pflash");
    let is_unenforced = match root.at("os/firmware") {
        Some(firmware) => firmware
            .all("feature")
            .all(|feature| !feature.is("name", "enrolled-keys") || feature.is("enabled", "no")),
        None => root.at("os/loader").is_some() && !root.is_at("os/loader", "secure", "yes"),
    };
    is_uefi && is_unenforced && root.at("features/acpi").is_some()
}

fn is_writable_virtio(disk: &Element) -> bool {
    disk.is_at("target", "bus", "virtio")
        && disk.is_at(
            "driver",
            "type",
            super::domain::format_of(&super::devices::disk_of(disk)),
        )
        && disk.at("readonly").is_none()
}

fn has_one_scsi_cdrom(root: &Element, standard: &Element) -> bool {
    let mut controllers = devices::of(root).all("controller");
    matches!(drives(standard, "cdrom")[..], [only] if only.is_at("target", "bus", "scsi"))
        && controllers.any(|controller| controller.is("model", "virtio-scsi"))
}

fn has_virtio_link(devices: &Element) -> bool {
    devices.is_at("interface/model", "type", "virtio")
        && !devices.is_at("interface/link", "state", "down")
}

fn has_console(root: &Element, arch: Option<Arch>) -> bool {
    root.is_at("devices/serial", "type", "pty")
        && (arch != Some(Arch::Amd64)
            || root.text_at("sysinfo/oemStrings/entry") == Some(SERIAL_CONSOLE))
}
