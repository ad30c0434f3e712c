//! The devices that someone has attached to a VM that milner made. They are not milner's, so every definition keeps them.

use std::path::{Path, PathBuf};

use milner_core::{Result, names};
use milner_plan::record::ISO_PREFIX;
use roxmltree::Node;

use super::domain::{AGENT_CHANNEL, disk_of, source_of};
use super::{at, attribute, read};

/// Whether milner has not put this device there, nor libvirt by itself.
pub(super) fn is_attached(device: Node) -> bool {
    let kind = device.tag_name().name();
    let is = |name, value| device.attribute(name) == Some(value);
    let is_first = !device.prev_siblings().skip(1).any(|other| other.has_tag_name(kind));
    let is_standard = match kind {
        "emulator" | "audio" | "memballoon" => true,
        "interface" | "serial" | "console" | "rng" => is_first,
        "channel" => attribute(device, "target", "name") == Some(AGENT_CHANNEL),
        "input" => is("bus", "ps2"),
        "watchdog" => is("model", "itco"),
        "controller" if is("type", "pci") => true,
        "controller" if is("type", "usb") => is("model", "none"),
        "controller" => device.attribute("index").is_none_or(|index| index == "0"),
        "disk" if is("device", "cdrom") => {
            let is_our_iso =
                |iso: PathBuf| iso.file_name().is_some_and(|it| it.to_string_lossy().starts_with(ISO_PREFIX));
            attribute(device, "target", "dev") == Some("sda") || source_of(device).is_some_and(is_our_iso)
        }
        "disk" => {
            let disk = disk_of(device);
            disk.serial == names::SYSTEM_SERIAL || disk.is_volume()
        }
        _ => false,
    };
    device.is_element() && !is_standard
}

/// What a new definition takes over from the one before it.
#[derive(Default)]
pub struct ByHand {
    pub(super) devices: String,
    /// The PCI buses that their addresses are on; `None` where there is no such device.
    pub(super) buses: Option<String>,
    /// A shared folder needs it.
    pub(super) memory_backing: String,
    /// Such as `vdb`.
    pub(super) targets: Vec<String>,
    pub(super) has_usb: bool,
}

impl ByHand {
    /// `is_own` knows the node's own disks, which a changed serial does not make someone else's.
    pub fn of(definition: &str, is_own: impl Fn(&Path) -> bool) -> Result<Self> {
        let xml = read(definition)?;
        let root = xml.root_element();
        let text = |node: Node| &definition[node.range()];
        let mut kept = Self { memory_backing: at(root, "memoryBacking").map_or("", text).into(), ..Self::default() };
        let devices = || at(root, "devices").into_iter().flat_map(|devices| devices.children());
        for device in devices() {
            if !is_attached(device) || source_of(device).is_some_and(|path| is_own(&path)) {
                continue;
            }
            // The system disk and the ISO have the first places in the boot order.
            let boot = at(device, "boot").map(text);
            kept.devices += &boot.map_or_else(|| text(device).to_owned(), |boot| text(device).replace(boot, ""));
            kept.targets.extend(attribute(device, "target", "dev").map(str::to_owned));
            kept.has_usb |= device.has_tag_name("controller") && device.attribute("type") == Some("usb");
        }
        let buses = devices().filter(|it| it.has_tag_name("controller") && it.attribute("type") == Some("pci"));
        kept.buses = (!kept.devices.is_empty()).then(|| buses.map(text).collect());
        Ok(kept)
    }
}
