//! The XML of a node's virtual machine.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use milner_core::{Arch, Mac, Result, Size, names};
use milner_plan::host::{Disk, Hardware};
use roxmltree::Node;

use super::by_hand::{ByHand, is_attached};
use super::{at, attribute, children, escape, metadata, ownership, read, uuid_line};

/// Talos on amd64 logs only to the screen. systemd-stub adds this to the kernel's command line.
const SERIAL_CONSOLE: &str = "io.systemd.stub.kernel-cmdline-extra=console=ttyS0";
/// Without its channel, the guest-agent extension would keep the boot from ending.
pub(super) const AGENT_CHANNEL: &str = "org.qemu.guest_agent.0";
/// The network card, the SCSI and serial controllers, and the RNG.
const OTHER_PCI_DEVICES: usize = 4;

/// Where a network card is plugged in.
#[derive(Clone, Copy)]
pub enum Link<'a> {
    Network(&'a str),
    Bridge(&'a str),
}

/// The first network card in a running VM's XML, plugged in elsewhere. libvirt refuses any other change to it.
pub fn replugged(live: &str, link: Link) -> Result<String> {
    let (kind, name) = match link {
        Link::Network(name) => ("network", escape(name)),
        Link::Bridge(name) => ("bridge", escape(name)),
    };
    let xml = read(live)?;
    let parts = at(xml.root_element(), "devices/interface").into_iter().flat_map(|card| card.children());
    let kept = parts.filter(|part| ["mac", "model", "driver", "rom", "boot", "mtu"].contains(&part.tag_name().name()));
    let kept: String = kept.map(|part| &live[part.range()]).collect();
    Ok(format!("<interface type='{kind}'><source {kind}='{name}'/>{kept}</interface>"))
}

/// The card has no boot ROM: nothing boots from the network, and not every host has the file.
fn interface(mac: Mac, network: &str) -> String {
    let network = escape(network);
    format!(
        "<interface type='network'>
      <mac address='{mac}'/>
      <source network='{network}'/>
      <model type='virtio'/>
      <rom enabled='no'/>
    </interface>"
    )
}

/// The system disk boots first: blank, it falls through to the ISO; installed, the ISO would halt.
pub(super) fn disk(index: usize, letter: char, disk: &Disk) -> String {
    let (path, serial) = (escape(disk.path.display()), escape(&disk.serial));
    let boot = if index == 0 { "\n      <boot order='1'/>" } else { "" };
    format!(
        "
    <disk type='file' device='disk'>
      <driver name='qemu' type='qcow2' discard='unmap'/>
      <source file='{path}'/>
      <target dev='vd{letter}' bus='virtio'/>
      <serial>{serial}</serial>{boot}
    </disk>"
    )
}

/// SCSI, because arm64 firmware finds no other kind of CD-ROM.
pub fn cdrom(iso: Option<&Path>) -> String {
    let source = iso.map(|iso| format!("\n      <source file='{}'/>", escape(iso.display()))).unwrap_or_default();
    format!(
        "
    <disk type='file' device='cdrom'>
      <driver name='qemu' type='raw'/>{source}
      <target dev='sda' bus='scsi'/>
      <readonly/>
      <boot order='2'/>
    </disk>"
    )
}

pub fn render(cluster: &str, node: &str, uuid: Option<&str>, hardware: &Hardware, by_hand: &ByHand) -> String {
    let arch = hardware.arch.unwrap_or(Arch::Amd64);
    let (machine, smbios, sysinfo, features) = match arch {
        Arch::Amd64 => (
            "q35",
            "\n    <smbios mode='sysinfo'/>",
            format!(
                "\n  <sysinfo type='smbios'>\n    <oemStrings><entry>{SERIAL_CONSOLE}</entry></oemStrings>\n  </sysinfo>"
            ),
            "<acpi/><apic/>",
        ),
        Arch::Arm64 => ("virt", "", String::new(), "<acpi/>"),
    };
    // Talos needs x86-64-v2, which QEMU's default CPU lacks. On arm64, `maximum` emulates slowly.
    let cpu = match (hardware.kvm, arch) {
        (true, _) => "<cpu mode='host-passthrough'/>",
        (false, Arch::Amd64) => "<cpu mode='maximum'/>",
        (false, Arch::Arm64) => "<cpu mode='custom'><model>cortex-a57</model></cpu>",
    };
    let letters = ('a'..='z').filter(|letter| !by_hand.targets.contains(&format!("vd{letter}")));
    let disks = hardware.disks.iter().zip(letters).enumerate().map(|(index, (it, letter))| disk(index, letter, it));
    let disks: String = disks.chain([cdrom(hardware.iso.as_deref())]).collect();
    // Given no ports, libvirt adds a spare one, and Apple silicon is short of PCI address space.
    let ports =
        "\n    <controller type='pci' model='pcie-root-port'/>".repeat(OTHER_PCI_DEVICES + hardware.disks.len());
    let buses = format!("<controller type='pci' index='0' model='pcie-root'/>{ports}");
    let buses = by_hand.buses.as_ref().unwrap_or(&buses);
    let card = hardware.mac.zip(hardware.network.as_deref()).map(|(mac, network)| interface(mac, network));
    let no_usb = if by_hand.has_usb { "" } else { "\n    <controller type='usb' model='none'/>" };
    let ByHand { devices, memory_backing, .. } = by_hand;
    format!(
        "<domain type='{kind}'>
  <name>{node}</name>{uuid}
  <metadata>
    <milner:node {ownership} name='{node}' address='{address}'/>
  </metadata>
  <memory unit='KiB'>{memory}</memory>{memory_backing}
  <vcpu>{vcpus}</vcpu>{sysinfo}
  <os firmware='efi'>
    <type arch='{arch}' machine='{machine}'>hvm</type>
    <firmware>
      <feature enabled='no' name='enrolled-keys'/>
      <feature enabled='no' name='secure-boot'/>
    </firmware>{smbios}
  </os>
  <features>{features}</features>
  {cpu}
  <clock offset='utc'/>
  <devices>{disks}
    <controller type='scsi' model='virtio-scsi'/>{no_usb}
    {buses}
    {card}
    <serial type='pty'>
      <log file='/var/log/libvirt/qemu/{node}-console.log' append='off'/>
    </serial>
    <channel type='unix'>
      <target type='virtio' name='{AGENT_CHANNEL}'/>
    </channel>
    <rng model='virtio'>
      <backend model='random'>/dev/urandom</backend>
    </rng>
    <memballoon model='none'/>{devices}
  </devices>
</domain>
",
        kind = if hardware.kvm { "kvm" } else { "qemu" },
        node = escape(node),
        uuid = uuid_line(uuid),
        ownership = ownership(cluster),
        address = hardware.address.map(|address| address.to_string()).unwrap_or_default(),
        memory = hardware.memory.0 / 1024,
        vcpus = hardware.vcpus,
        arch = arch.kernel_name(),
        card = card.unwrap_or_default(),
    )
}

pub(crate) struct Parsed {
    pub owner: Option<String>,
    /// The name that its metadata was written for.
    pub node: Option<String>,
    pub hardware: Hardware,
    pub tap: Option<String>,
}

pub(crate) fn parse(xml: &str, cluster: &str) -> Result<Parsed> {
    let xml = read(xml)?;
    let root = xml.root_element();
    let ours = metadata(root, "node", cluster)?;
    let marked = |name| ours.and_then(|ours| ours.attribute(name));
    let devices = at(root, "devices").unwrap_or(root);
    let card = at(devices, "interface");
    let of_card = |path, name| attribute(card?, path, name);
    let arch = attribute(root, "os/type", "arch").and_then(Arch::from_kernel_name);
    let kibibytes = |path| text(root, path)?.parse::<u64>().ok();
    let adopted = marked("adopted").is_some();
    let is_made_by_milner = ours.is_some() && !adopted;
    let (by_hand, standard): (Vec<Node>, Vec<Node>) =
        devices.children().partition(|device| is_made_by_milner && is_attached(*device));
    let mut disks: Vec<Disk> = drives(&standard, "disk").map(disk_of).collect();
    if let Some(system) = disks.first_mut().filter(|_| adopted) {
        system.serial = names::SYSTEM_SERIAL.into();
    }
    let link = |(index, card)| {
        let network = attribute(card, "source", "network");
        let name = network.or(attribute(card, "source", "bridge")).unwrap_or_default();
        (index > 0 || network.is_none()).then(|| name.to_owned())
    };
    let mut isos = drives(&standard, "cdrom").filter_map(source_of);
    let hardware = Hardware {
        arch,
        kvm: root.attribute("type") == Some("kvm"),
        memory: Size(kibibytes("memory").unwrap_or_default().saturating_mul(1024)),
        vcpus: attribute(root, "vcpu", "current")
            .or(text(root, "vcpu"))
            .and_then(|it| it.parse().ok())
            .unwrap_or_default(),
        address: marked("address").and_then(|address| address.parse().ok()),
        mac: of_card("mac", "address").and_then(|mac| mac.parse().ok()),
        network: of_card("source", "network").map(str::to_owned),
        other_links: children(devices, "interface").enumerate().filter_map(link).collect(),
        disks,
        iso: isos.next(),
        other_files: isos.chain(by_hand.iter().copied().filter_map(source_of)).collect(),
        attached_by_hand: by_hand.iter().map(|device| device.tag_name().name().to_owned()).collect(),
        boots_iso_first: boots_iso_first(root, devices),
        adopted,
        backing: devices.descendants().filter(|it| it.has_tag_name("backingStore")).filter_map(source_of).collect(),
        edited: if adopted { BTreeSet::new() } else { edited(root, devices, &standard, arch) },
    };
    Ok(Parsed {
        owner: marked("cluster").map(str::to_owned),
        node: marked("name").map(str::to_owned),
        hardware,
        tap: of_card("target", "dev").map(str::to_owned),
    })
}

fn drives<'a, 'input>(devices: &[Node<'a, 'input>], kind: &str) -> impl Iterator<Item = Node<'a, 'input>> {
    devices.iter().copied().filter(move |it| it.has_tag_name("disk") && it.attribute("device") == Some(kind))
}

/// A drive given as a pool and a volume is the relative path `pool/volume`, until the pools are known.
pub(super) fn source_of(drive: Node) -> Option<PathBuf> {
    let of = |name| attribute(drive, "source", name);
    of("file").or(of("dev")).map(PathBuf::from).or_else(|| Some(Path::new(of("pool")?).join(of("volume")?)))
}

pub(super) fn disk_of(drive: Node) -> Disk {
    Disk { path: source_of(drive).unwrap_or_default(), serial: text(drive, "serial").unwrap_or_default().into() }
}

/// By the order of the devices, or else by that of their kinds.
fn boots_iso_first(root: Node, devices: Node) -> bool {
    let order = |drive: &Node| attribute(*drive, "boot", "order")?.parse::<u32>().ok();
    let first = children(devices, "disk").filter(|drive| order(drive).is_some()).min_by_key(order);
    first.and_then(|drive| drive.attribute("device")).or(attribute(root, "os/boot", "dev")) == Some("cdrom")
}

fn text<'a>(node: Node<'a, '_>, path: &'a str) -> Option<&'a str> {
    at(node, path)?.text()
}

/// The parts that Talos depends on and that are not as [`render`] makes them.
fn edited(root: Node, devices: Node, standard: &[Node], arch: Option<Arch>) -> BTreeSet<&'static str> {
    let is = |node: Node, path: &str, name: &str, value: &str| attribute(node, path, name) == Some(value);
    let drives = |kind| drives(standard, kind);
    let has_enrolled_keys = |feature: Node| {
        feature.attribute("name") == Some("enrolled-keys") && feature.attribute("enabled") != Some("no")
    };
    let uefi = is(root, "os", "firmware", "efi") || is(root, "os/loader", "type", "pflash");
    let unenforced = match at(root, "os/firmware") {
        Some(features) => !children(features, "feature").any(has_enrolled_keys),
        None => at(root, "os/loader").is_some_and(|loader| loader.attribute("secure") != Some("yes")),
    };
    let is_scsi = |it: Node| it.attribute("type") == Some("scsi") && it.attribute("model") == Some("virtio-scsi");
    let is_plugged = |card: Node| is(card, "model", "type", "virtio") && !is(card, "link", "state", "down");
    [
        ("firmware", uefi && unenforced && at(root, "features/acpi").is_some()),
        ("cpu", root.attribute("type") != Some("kvm") || is(root, "cpu", "mode", "host-passthrough")),
        ("current memory", text(root, "currentMemory").is_none_or(|current| Some(current) == text(root, "memory"))),
        ("boot order", drives("disk").next().is_some_and(|disk| is(disk, "boot", "order", "1"))),
        (
            "disk bus",
            drives("disk").all(|it| {
                is(it, "target", "bus", "virtio") && is(it, "driver", "type", "qcow2") && at(it, "readonly").is_none()
            }),
        ),
        (
            "cdrom",
            drives("cdrom").count() == 1
                && drives("cdrom").all(|it| is(it, "target", "bus", "scsi"))
                && children(devices, "controller").any(is_scsi),
        ),
        ("network card", at(devices, "interface").is_some_and(is_plugged)),
        (
            "console",
            is(devices, "serial", "type", "pty")
                && (arch != Some(Arch::Amd64) || text(root, "sysinfo/oemStrings/entry") == Some(SERIAL_CONSOLE)),
        ),
        ("guest agent", children(devices, "channel").any(|it| is(it, "target", "name", AGENT_CHANNEL))),
        ("rng", at(devices, "rng").is_some()),
        ("on_reboot", text(root, "on_reboot").is_none_or(|action| action == "restart")),
    ]
    .into_iter()
    .filter_map(|(part, as_made)| (!as_made).then_some(part))
    .collect()
}
