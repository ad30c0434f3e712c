//! Renders the XML of a node's virtual machine.

use std::path::Path;

use ipnet::Ipv4Net;
use milner_model::host::{Disk, Hardware};
use milner_model::{Arch, Result, Size};

use super::by_hand::ByHand;
use super::devices::AGENT_CHANNEL;
use super::element::{Element, element, leaf};
use super::metadata;

/// Talos on amd64 logs only to the screen. systemd-stub adds this to the kernel's command line.
pub(super) const SERIAL_CONSOLE: &str = "io.systemd.stub.kernel-cmdline-extra=console=ttyS0";
/// The network card, the SCSI and serial controllers, and the RNG.
const OTHER_PCI_DEVICES: usize = 4;

pub fn render(
    cluster: &str,
    node: &str,
    uuid: Option<&str>,
    hardware: &Hardware,
    by_hand: &ByHand,
) -> String {
    let arch = hardware.arch.unwrap_or(Arch::Amd64);
    let mark = for_node(metadata::mark("node", cluster), node, hardware.address);
    let mut domain = metadata::object("domain", node, uuid, mark)
        .with("type", if hardware.kvm { "kvm" } else { "qemu" })
        .add(memory(hardware.memory))
        .add(by_hand.memory_backing.clone())
        .add(leaf("vcpu", hardware.vcpus));
    let mut features = element("features").add(element("acpi"));
    let mut os = os(arch);
    if arch == Arch::Amd64 {
        let strings = element("oemStrings").add(leaf("entry", SERIAL_CONSOLE));
        domain.put(element("sysinfo").with("type", "smbios").add(strings));
        os.put(element("smbios").with("mode", "sysinfo"));
        features.put(element("apic"));
    }
    domain
        .add([os, features, cpu(arch, hardware.kvm)])
        .add(element("clock").with("offset", "utc"))
        .add(devices(node, hardware, by_hand))
        .to_indented_xml()
}

/// Adds to a mark the node that it is for, and the address that the node boots with.
pub(super) fn for_node(mark: Element, node: &str, address: Option<Ipv4Net>) -> Element {
    let address = address.as_ref().map(Ipv4Net::to_string);
    mark.with("name", node)
        .with("address", address.unwrap_or_default())
}

pub(super) fn memory(Size(bytes): Size) -> Element {
    leaf("memory", bytes / 1024).with("unit", "KiB")
}

/// UEFI without Secure Boot.
fn os(arch: Arch) -> Element {
    let machine = match arch {
        Arch::Amd64 => "q35",
        Arch::Arm64 => "virt",
    };
    let kind = leaf("type", "hvm")
        .with("arch", arch.kernel_name())
        .with("machine", machine);
    let disabled = |name| element("feature").with("enabled", "no").with("name", name);
    let firmware = element("firmware").add(["enrolled-keys", "secure-boot"].map(disabled));
    element("os").with("firmware", "efi").add([kind, firmware])
}

/// Talos needs x86-64-v2, which QEMU's default CPU lacks. On arm64, `maximum` emulates slowly.
fn cpu(arch: Arch, kvm: bool) -> Element {
    let cpu = element("cpu");
    match arch {
        _ if kvm => cpu.with("mode", "host-passthrough"),
        Arch::Amd64 => cpu.with("mode", "maximum"),
        Arch::Arm64 => cpu.with("mode", "custom").add(leaf("model", "cortex-a57")),
    }
}

fn devices(node: &str, hardware: &Hardware, by_hand: &ByHand) -> Element {
    let targets = free_targets('a', &by_hand.devices);
    let mut disks: Vec<_> = hardware.disks.iter().zip(targets).map(disk).collect();
    // The system disk boots first: blank, it falls through to the ISO; installed, the ISO halts.
    if let Some(system) = disks.first_mut() {
        system.put(element("boot").with("order", 1));
    }
    let log = element("log")
        .with("file", format!("/var/log/libvirt/qemu/{node}-console.log"))
        .with("append", "off");
    let agent = element("target")
        .with("type", "virtio")
        .with("name", AGENT_CHANNEL);
    let entropy = leaf("backend", "/dev/urandom").with("model", "random");
    element("devices")
        .add(disks)
        .add(cdrom_drive(hardware.iso.as_deref()))
        .add(controllers(hardware, by_hand))
        .add(network_card(hardware))
        .add(element("serial").with("type", "pty").add(log))
        .add(element("channel").with("type", "unix").add(agent))
        .add(element("rng").with("model", "virtio").add(entropy))
        .add(element("memballoon").with("model", "none"))
        .add(by_hand.devices.clone())
}

/// The names such as `vdb`, from a letter on, that none of `devices` has.
pub(super) fn free_targets(first: char, devices: &[Element]) -> Vec<String> {
    let mut free = Vec::new();
    for letter in first..='z' {
        let target = format!("vd{letter}");
        if !devices
            .iter()
            .any(|device| device.is_at("target", "dev", &target))
        {
            free.push(target);
        }
    }
    free
}

pub(super) fn disk((disk, target): (&Disk, String)) -> Element {
    drive("disk")
        .add(driver(format_of(disk)).with("discard", "unmap"))
        .add(source(&disk.path))
        .add(element("target").with("dev", target).with("bus", "virtio"))
        .add(leaf("serial", &disk.serial))
}

pub(super) fn format_of(disk: &Disk) -> &str {
    if disk.is_seed() { "raw" } else { "qcow2" }
}

/// The CD-ROM drive alone, to change what is in it.
pub fn cdrom(iso: Option<&Path>) -> String {
    cdrom_drive(iso).to_xml()
}

/// SCSI, because arm64 firmware finds no other kind of CD-ROM.
fn cdrom_drive(iso: Option<&Path>) -> Element {
    drive("cdrom")
        .add(driver("raw"))
        .add(iso.map(source))
        .add(element("target").with("dev", "sda").with("bus", "scsi"))
        .add(element("readonly"))
        .add(element("boot").with("order", 2))
}

fn drive(kind: &str) -> Element {
    element("disk").with("type", "file").with("device", kind)
}

fn driver(format: &str) -> Element {
    element("driver").with("name", "qemu").with("type", format)
}

pub(super) fn source(file: &Path) -> Element {
    element("source").with("file", file.display())
}

fn controllers(hardware: &Hardware, by_hand: &ByHand) -> Vec<Element> {
    let mut all = vec![controller("scsi", "virtio-scsi")];
    let is_usb = |device: &Element| device.name == "controller" && device.is("type", "usb");
    if !by_hand.devices.iter().any(is_usb) {
        all.push(controller("usb", "none"));
    }
    if by_hand.devices.is_empty() {
        // Given no ports, libvirt adds a spare, and Apple silicon is short of PCI address space.
        let ports = OTHER_PCI_DEVICES + hardware.disks.len();
        all.push(controller("pci", "pcie-root").with("index", 0));
        all.extend(vec![controller("pci", "pcie-root-port"); ports]);
    } else {
        all.extend_from_slice(&by_hand.buses);
    }
    all
}

fn controller(kind: &str, model: &str) -> Element {
    element("controller")
        .with("type", kind)
        .with("model", model)
}

/// The card has no boot ROM: nothing boots from the network, and not every host has the file.
fn network_card(hardware: &Hardware) -> Option<Element> {
    let card = interface(Link::Network(hardware.network.as_ref()?))
        .add(element("mac").with("address", hardware.mac?))
        .add(element("model").with("type", "virtio"))
        .add(hardware.mtu.map(|size| element("mtu").with("size", size)))
        .add(element("rom").with("enabled", "no"));
    Some(card)
}

/// Where a network card is plugged in.
#[derive(Clone, Copy)]
pub enum Link<'a> {
    Network(&'a str),
    Bridge(&'a str),
}

fn interface(link: Link) -> Element {
    let (kind, name) = match link {
        Link::Network(name) => ("network", name),
        Link::Bridge(name) => ("bridge", name),
    };
    element("interface")
        .with("type", kind)
        .add(element("source").with(kind, name))
}

/// The first network card in a running VM's XML, plugged in elsewhere. libvirt refuses any other
/// change to it.
pub fn replugged(live: &str, link: Link) -> Result<String> {
    let root = Element::parse(live)?;
    let mut card = interface(link);
    for kept in ["mac", "model", "driver", "rom", "boot", "mtu"] {
        card = card.add(root.at(&format!("devices/interface/{kept}")).cloned());
    }
    Ok(card.to_xml())
}
