//! Reads the parts of a VM's XML that explain why a guest does not come up.

use milner_model::guest::{Card, Cdrom, GuestVm};

use super::devices::{self, boot_order, drives};
use super::element::Element;

pub(crate) fn parse(root: &Element) -> GuestVm {
    let devices = devices::of(root);
    let cdrom = first_to_boot(devices, "cdrom");
    let disk_order = first_to_boot(devices, "disk").and_then(boot_order);
    let card = match devices.at("interface") {
        None => Card::Missing,
        Some(card) if card.is_at("link", "state", "down") => Card::LinkDown,
        Some(_) => Card::Plugged,
    };
    GuestVm {
        cdrom: cdrom.map(|drive| attachment(devices, drive)),
        boots_cdrom_first: match cdrom.and_then(boot_order) {
            Some(order) => order < disk_order.unwrap_or(u32::MAX),
            None => root.is_at("os/boot", "dev", "cdrom"),
        },
        card,
        log: devices.all("serial").find_map(fresh_log).map(Into::into),
        ..GuestVm::default()
    }
}

/// Of the drives of a kind that are not empty.
fn first_to_boot<'a>(devices: &'a Element, kind: &str) -> Option<&'a Element> {
    let mut drives = drives(devices, kind);
    drives.retain(|drive| is_loaded(drive));
    drives
        .into_iter()
        .min_by_key(|drive| boot_order(drive).unwrap_or(u32::MAX))
}

/// A drive that was emptied while the VM runs keeps a source with only an index.
fn is_loaded(drive: &Element) -> bool {
    let Some(source) = drive.at("source") else {
        return false;
    };
    source.attributes.iter().any(|(name, _)| name != "index")
}

fn attachment(devices: &Element, drive: &Element) -> Cdrom {
    let bus = drive.get_at("target", "bus").unwrap_or_default();
    let index = drive.get_at("address", "controller");
    let mut model = None;
    for controller in devices.all("controller") {
        if bus == "scsi" && controller.is("type", bus) && controller.get("index") == index {
            model = controller.get("model");
        }
    }
    Cdrom {
        bus: bus.into(),
        controller: model.map(Into::into),
    }
}

/// A port's log, if libvirt empties it at each power-on.
fn fresh_log(port: &Element) -> Option<&str> {
    let log = port.at("log")?;
    if log.is("append", "on") {
        None
    } else {
        log.get("file")
    }
}
