//! Reads what any VM's XML says of its owner and its hardware.

use milner_model::host::Hardware;
use milner_model::{Arch, Result, Size};

use super::devices::{self, boot_order, disk_of, drives, source_of};
use super::element::{Element, parsed};
use super::{edited, metadata};

pub(crate) struct Parsed {
    pub owner: Option<String>,
    /// The name that its metadata was written for.
    node: Option<String>,
    pub hardware: Hardware,
    pub tap: Option<String>,
}

impl Parsed {
    /// A clone carries its original's metadata, but not its name, and so has no owner.
    pub fn owner_of(&self, name: &str) -> Option<String> {
        if self.node.as_deref()? == name {
            self.owner.clone()
        } else {
            None
        }
    }
}

pub(crate) fn parse(root: &Element, cluster: &str) -> Result<Parsed> {
    let mark = metadata::find(root, "node", cluster)?;
    let marked = |attribute| mark?.get(attribute);
    let adopted = marked("adopted").is_some();
    let all = devices::of(root);
    let kibibytes: u64 = parsed(root.text_at("memory")).unwrap_or_default();
    let mut hardware = Hardware {
        arch: root
            .get_at("os/type", "arch")
            .and_then(Arch::from_kernel_name),
        kvm: root.is("type", "kvm"),
        memory: Size(kibibytes.saturating_mul(1024)),
        vcpus: parsed(root.get_at("vcpu", "current").or(root.text_at("vcpu"))).unwrap_or_default(),
        address: parsed(marked("address")),
        mac: parsed(all.get_at("interface/mac", "address")),
        mtu: parsed(all.get_at("interface/mtu", "size")),
        network: all.get_at("interface/source", "network").map(str::to_owned),
        other_links: other_links(all),
        backing: all
            .descendants("backingStore")
            .into_iter()
            .filter_map(source_of)
            .collect(),
        boots_iso_first: boots_iso_first(root),
        ..Hardware::default()
    };

    let mut standard = all.clone();
    let attached = if mark.is_some() && !adopted {
        devices::take_attached(&mut standard)
    } else {
        Vec::new()
    };
    read_drives(&mut hardware, &standard);
    for device in attached {
        hardware.other_files.extend(source_of(&device));
        hardware.attached_by_hand.push(device.name);
    }
    for drive in all.all("disk") {
        let pool = drive.get_at("source", "pool");
        hardware.pools.extend(pool.map(str::to_owned));
    }
    if adopted {
        hardware.set_adopted();
        for path in ["os/loader", "os/nvram"] {
            hardware.firmware.extend(root.text_at(path).map(Into::into));
        }
    } else {
        hardware.edited = edited::parts(root, &standard, hardware.arch);
    }
    Ok(Parsed {
        owner: marked("cluster").map(str::to_owned),
        node: marked("name").map(str::to_owned),
        hardware,
        tap: all.get_at("interface/target", "dev").map(str::to_owned),
    })
}

fn read_drives(hardware: &mut Hardware, devices: &Element) {
    hardware.disks = drives(devices, "disk").into_iter().map(disk_of).collect();
    let mut isos = drives(devices, "cdrom").into_iter().filter_map(source_of);
    hardware.iso = isos.next();
    hardware.other_files.extend(isos);
}

/// The network or bridge of each card, but for the first card's network.
fn other_links(devices: &Element) -> Vec<String> {
    let mut links = Vec::new();
    for (index, card) in devices.all("interface").enumerate() {
        let network = card.get_at("source", "network");
        if index > 0 || network.is_none() {
            let link = network.or(card.get_at("source", "bridge"));
            links.push(link.unwrap_or_default().to_owned());
        }
    }
    links
}

/// By the order of the devices, or else by that of their kinds.
fn boots_iso_first(root: &Element) -> bool {
    let ordered = devices::of(root)
        .all("disk")
        .filter(|drive| boot_order(drive).is_some());
    match ordered.min_by_key(|drive| boot_order(drive)) {
        Some(first) => first.is("device", "cdrom"),
        None => root.is_at("os/boot", "dev", "cdrom"),
    }
}
