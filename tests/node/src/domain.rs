//! The hardware of a libvirt domain, read from files so that libvirtd need not be running.

use std::path::Path;

use anyhow::{Context, Result};
use roxmltree::{Document, Node};

/// Where libvirt keeps a status file for each running domain.
pub const STATUS_FOLDER: &str = "/run/libvirt/qemu";

#[derive(Clone)]
pub struct Domain {
    pub name: String,
    /// In Talos's spelling: `amd64` or `arm64`.
    pub arch: String,
    pub memory_kib: u64,
    pub vcpus: u64,
    /// Disks and CD drives, in the order of the XML.
    pub drives: Vec<Drive>,
    pub nic: Option<Nic>,
    pub has_agent_channel: bool,
}

#[derive(Clone, PartialEq)]
pub struct Drive {
    pub cdrom: bool,
    pub file: String,
    pub format: String,
    pub bus: String,
    pub serial: Option<String>,
    /// Lower boots first; the firmware does not try a drive without one.
    pub boot_order: Option<usize>,
    pci: [u32; 3],
}

#[derive(Clone)]
pub struct Nic {
    pub mac: String,
    pub tap: Option<String>,
    /// Bus, slot and function.
    pub pci: [u32; 3],
    pub cable_in: bool,
    /// virtio tells the guest of it, as its MTU and as the most that it may set.
    pub mtu: Option<u16>,
}

/// A domain that has a QEMU process.
pub struct Running {
    pub domain: Domain,
    pub pid: i32,
    pub paused: bool,
    /// libvirt pressed the power button in order to reboot, not to shut down.
    pub rebooting: bool,
}

fn children<'a, 'x>(node: Node<'a, 'x>, tag: &'a str) -> impl Iterator<Item = Node<'a, 'x>> {
    node.children().filter(move |child| child.has_tag_name(tag))
}

fn child<'a, 'x>(node: Node<'a, 'x>, tag: &'a str) -> Option<Node<'a, 'x>> {
    children(node, tag).next()
}

fn attribute<'a>(node: Node<'a, '_>, tag: &'a str, name: &str) -> Option<&'a str> {
    child(node, tag)?.attribute(name)
}

fn text<'a>(node: Node<'a, '_>, tag: &'a str) -> Option<&'a str> {
    child(node, tag)?.text()
}

fn pci(device: Node) -> [u32; 3] {
    ["bus", "slot", "function"].map(|part| {
        attribute(device, "address", part)
            .and_then(|hex| u32::from_str_radix(hex.trim_start_matches("0x"), 16).ok())
            .unwrap_or_default()
    })
}

/// A drive's file, which a drive of type `volume` names by its pool.
fn source(disk: Node) -> Option<String> {
    let source = child(disk, "source")?;
    let Some(pool) = source.attribute("pool") else {
        return source
            .attribute("file")
            .or(source.attribute("dev"))
            .map(str::to_owned);
    };
    let read =
        |folder| std::fs::read_to_string(format!("{folder}/libvirt/storage/{pool}.xml")).ok();
    let xml = read("/run").or_else(|| read("/etc"))?;
    let pool = Document::parse(&xml).ok()?;
    let folder = text(
        pool.descendants()
            .find(|node| node.has_tag_name("target"))?,
        "path",
    )?;
    Some(format!("{folder}/{}", source.attribute("volume")?))
}

fn drives(devices: Node, os: Node) -> Vec<Drive> {
    let mut by_kind: Vec<_> = children(os, "boot")
        .map(|boot| boot.attribute("dev"))
        .collect();
    let drive = |disk: Node| {
        let cdrom = disk.attribute("device") == Some("cdrom");
        // `<os><boot dev>` stands for the first drive of its kind only.
        let kind = Some(if cdrom { "cdrom" } else { "hd" });
        let place = by_kind
            .iter()
            .position(|dev| *dev == kind)
            .inspect(|&at| by_kind[at] = None);
        Some(Drive {
            cdrom,
            file: source(disk)?,
            format: attribute(disk, "driver", "type")
                .unwrap_or("raw")
                .to_owned(),
            bus: attribute(disk, "target", "bus")?.to_owned(),
            serial: text(disk, "serial").map(str::to_owned),
            boot_order: attribute(disk, "boot", "order")
                .and_then(|n| n.parse().ok())
                .or(place),
            pci: pci(disk),
        })
    };
    children(devices, "disk").filter_map(drive).collect()
}

impl Domain {
    pub fn parse(xml: &str) -> Result<Self> {
        Self::from_element(Document::parse(xml)?.root_element()).context("incomplete domain XML")
    }

    fn from_element(domain: Node) -> Option<Self> {
        let (devices, os) = (child(domain, "devices")?, child(domain, "os")?);
        let arch = match attribute(os, "type", "arch")? {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        };
        let nic = child(devices, "interface").and_then(|nic| {
            Some(Nic {
                mac: attribute(nic, "mac", "address")?.to_owned(),
                tap: attribute(nic, "target", "dev").map(str::to_owned),
                pci: pci(nic),
                cable_in: attribute(nic, "link", "state") != Some("down"),
                mtu: attribute(nic, "mtu", "size").and_then(|size| size.parse().ok()),
            })
        });
        Some(Self {
            name: text(domain, "name")?.to_owned(),
            arch: arch.to_owned(),
            memory_kib: text(domain, "currentMemory")
                .or(text(domain, "memory"))?
                .parse()
                .ok()?,
            vcpus: attribute(domain, "vcpu", "current")
                .or(text(domain, "vcpu"))?
                .parse()
                .ok()?,
            drives: drives(devices, os),
            nic,
            has_agent_channel: children(devices, "channel").any(|channel| {
                attribute(channel, "target", "name") == Some("org.qemu.guest_agent.0")
            }),
        })
    }

    /// The disk that the firmware tries first. Every other disk holds data.
    pub fn system_disk(&self) -> Option<&Drive> {
        let disks = self.drives.iter().filter(|drive| !drive.cdrom);
        disks.min_by_key(|disk| disk.boot_order.unwrap_or(usize::MAX))
    }

    /// cloud-init's seed, which only a VM that is not Talos has.
    pub fn seed(&self) -> Option<&Drive> {
        let is_seed = |drive: &&Drive| drive.serial.as_deref() == Some("cidata");
        self.drives.iter().find(is_seed)
    }

    pub fn data_disks(&self) -> impl Iterator<Item = &Drive> {
        let is_data = |drive: &&Drive| !drive.cdrom && Some(*drive) != self.system_disk();
        self.drives.iter().filter(is_data)
    }

    /// Each disk with the paths that Linux gives it: its device, then its link by serial, if any.
    pub fn disk_paths(&self) -> Vec<(&Drive, Vec<String>)> {
        let (mut virtio, others): (Vec<_>, Vec<_>) = self
            .drives
            .iter()
            .filter(|drive| !drive.cdrom)
            .partition(|disk| disk.bus == "virtio");
        // Letters follow the PCI address, whatever `<target dev>` says.
        virtio.sort_by_key(|disk| disk.pci);
        let virtio = virtio.into_iter().zip('a'..).map(|(disk, letter)| {
            let link = disk
                .serial
                .iter()
                .map(|serial| format!("/dev/disk/by-id/virtio-{serial:.20}"));
            (
                disk,
                [format!("/dev/vd{letter}")]
                    .into_iter()
                    .chain(link)
                    .collect(),
            )
        });
        let others = others
            .into_iter()
            .zip('a'..)
            .map(|(disk, letter)| (disk, vec![format!("/dev/sd{letter}")]));
        virtio.chain(others).collect()
    }
}

impl Running {
    pub fn read(name: &str) -> Result<Self> {
        let path = Path::new(STATUS_FOLDER).join(format!("{name}.xml"));
        Self::parse(&std::fs::read_to_string(path)?)
    }

    pub fn parse(xml: &str) -> Result<Self> {
        let document = Document::parse(xml)?;
        let status = document.root_element();
        Ok(Self {
            domain: child(status, "domain")
                .and_then(Domain::from_element)
                .context("incomplete domain XML")?,
            pid: status
                .attribute("pid")
                .context("the domain has no process")?
                .parse()?,
            paused: status.attribute("state") != Some("running"),
            rebooting: child(status, "fakereboot").is_some(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn disk_letters_follow_pci_order_not_target_names() {
        let disk = |file, target, bus| {
            format!(
                "<disk device='disk'><source file='{file}'/><target dev='{target}' bus='virtio'/>\
                 <serial>{file}-0123456789abcdefghij</serial><address bus='{bus}'/></disk>"
            )
        };
        let domain = Domain::parse(&format!(
            "<domain><name>n</name><memory>1</memory><vcpu>1</vcpu><os><type arch='x86_64'/>\
             <boot dev='hd'/></os><devices>{}{}</devices></domain>",
            disk("system", "vda", "0x0a"),
            disk("data", "vdb", "0x04"),
        ))
        .unwrap();
        let (first, paths) = &domain.disk_paths()[0];
        assert_eq!(first.file, "data");
        assert_eq!(
            paths,
            &["/dev/vda", "/dev/disk/by-id/virtio-data-0123456789abcde"]
        );
        assert_eq!(domain.system_disk().unwrap().file, "system");
    }
}
