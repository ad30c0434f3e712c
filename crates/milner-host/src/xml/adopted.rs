//! Edits the XML of a VM or a network that milner did not make, and keeps all that it does not manage.
//!
//! An installed system depends on its firmware, its NVRAM and its disks' buses, so such a VM is never rendered anew.

use std::ops::Range;

use ipnet::Ipv4Net;
use milner_core::Result;
use milner_core::names::SYSTEM_SERIAL;
use milner_plan::host::Hardware;
use roxmltree::Node;

use super::{NAMESPACE, at, attribute, children, domain, escape, owner, ownership, read};

/// Replacements in a text, by where its parts were when it was parsed.
#[derive(Default)]
struct Edits(Vec<(Range<usize>, String)>);

impl Edits {
    fn replace(&mut self, node: Option<Node>, text: impl Into<String>) {
        self.0.extend(node.map(|node| (node.range(), text.into())));
    }

    fn insert_after(&mut self, node: Option<Node>, text: impl Into<String>) {
        self.0.extend(node.map(|node| (node.range().end..node.range().end, text.into())));
    }

    /// Puts milner's element in the metadata, beside any other program's.
    fn mark(&mut self, root: Node, element: &str) {
        let text = root.document().input_text();
        let all = at(root, "metadata").into_iter().flat_map(|metadata| metadata.children());
        let others: String =
            all.filter(|it| it.tag_name().namespace() != Some(NAMESPACE)).map(|it| &text[it.range()]).collect();
        let spaces = at(root, "metadata").into_iter().flat_map(|metadata| metadata.namespaces());
        let spaces: String =
            spaces.filter_map(|it| Some(format!(" xmlns:{}='{}'", it.name()?, escape(it.uri())))).collect();
        self.replace(at(root, "metadata"), "");
        self.insert_after(at(root, "name"), format!("<metadata{spaces}>{others}{element}</metadata>"));
    }

    fn apply(mut self, text: &str) -> String {
        self.0.sort_by_key(|(range, _)| (range.start, range.end));
        let mut text = text.to_owned();
        self.0.into_iter().rev().for_each(|(range, new)| text.replace_range(range, &new));
        text
    }
}

fn attributes(node: &str, address: Option<Ipv4Net>) -> String {
    let address = address.map(|address| address.to_string()).unwrap_or_default();
    format!("name='{}' address='{address}' adopted='yes'", escape(node))
}

/// The metadata of an adopted VM, for the call that adds the namespace by itself.
pub fn mark(cluster: &str, node: &str, address: Option<Ipv4Net>) -> String {
    format!("<node {} {}/>", owner(cluster), attributes(node, address))
}

/// A network's own XML, marked as this cluster's.
pub fn network(cluster: &str, own: &str) -> Result<String> {
    let xml = read(own)?;
    let mut edits = Edits::default();
    edits.mark(xml.root_element(), &format!("<milner:network {}/>", ownership(cluster)));
    Ok(edits.apply(own))
}

/// A VM's own inactive XML, which says `from`, changed to say `to`.
pub fn domain(cluster: &str, node: &str, own: &str, from: &Hardware, to: &Hardware) -> Result<String> {
    let xml = read(own)?;
    let root = xml.root_element();
    let devices = at(root, "devices").unwrap_or(root);
    let mut edits = Edits::default();
    edits.mark(root, &format!("<milner:node {} {}/>", ownership(cluster), attributes(node, to.address)));
    if from.memory != to.memory {
        edits.replace(at(root, "memory"), format!("<memory unit='KiB'>{}</memory>", to.memory.0 / 1024));
        edits.replace(at(root, "currentMemory"), "");
    }
    if from.vcpus != to.vcpus {
        let cpuset = attribute(root, "vcpu", "cpuset").map(|set| format!(" cpuset='{}'", escape(set)));
        edits.replace(at(root, "vcpu"), format!("<vcpu{}>{}</vcpu>", cpuset.unwrap_or_default(), to.vcpus));
        edits.replace(at(root, "cpu/topology"), "");
    }
    if let Some(mac) = to.mac.filter(|_| from.mac != to.mac) {
        edits.replace(at(devices, "interface/mac"), format!("<mac address='{mac}'/>"));
    }
    if let Some(network) = to.network.as_ref().filter(|_| from.network != to.network) {
        edits.replace(at(devices, "interface/source"), format!("<source network='{}'/>", escape(network)));
    }
    // On an installed node the ISO halts. kexec hides that until the first cold start.
    if from.boots_iso_first {
        let orders = devices.children().filter_map(|device| at(device, "boot"));
        let kinds = at(root, "os").into_iter().flat_map(|os| children(os, "boot"));
        orders.chain(kinds).for_each(|boot| edits.replace(Some(boot), ""));
        edits.insert_after(at(root, "os/type"), "<boot dev='hd'/><boot dev='cdrom'/>");
    }
    edit_disks(&mut edits, devices, from, to);
    Ok(edits.apply(own))
}

/// Points disks at their moved files, and attaches and detaches persistent volumes.
fn edit_disks(edits: &mut Edits, devices: Node, from: &Hardware, to: &Hardware) {
    let elements: Vec<Node> = children(devices, "disk").filter(|it| it.attribute("device") == Some("disk")).collect();
    for (element, old) in elements.iter().zip(&from.disks).filter(|(_, old)| !to.disks.contains(old)) {
        let Some(new) = to.disks.iter().find(|new| new.serial == old.serial) else {
            edits.replace(Some(*element), "");
            continue;
        };
        edits.0.extend(element.attribute_node("type").map(|kind| (kind.range(), "type='file'".into())));
        edits.replace(at(*element, "source"), format!("<source file='{}'/>", escape(new.path.display())));
    }
    let taken: Vec<&str> = children(devices, "disk").filter_map(|disk| attribute(disk, "target", "dev")).collect();
    let letters = ('b'..='z').filter(|letter| !taken.contains(&format!("vd{letter}").as_str()));
    let added = to.disks.iter().filter(|new| from.disks.iter().all(|old| old.serial != new.serial));
    let added: String = added.zip(letters).map(|(disk, letter)| domain::disk(1, letter, disk)).collect();
    // The config of a node with volumes names its install disk by this serial.
    if let Some(system) = elements.first().filter(|_| !added.is_empty()) {
        edits.replace(at(*system, "serial"), "");
        edits.insert_after(at(*system, "target"), format!("<serial>{SYSTEM_SERIAL}</serial>"));
    }
    edits.insert_after(elements.last().copied(), added);
}
