//! libvirt's XML. It is always rendered from the spec: a dump cannot be defined again.

pub mod adopted;
pub mod by_hand;
pub mod domain;
pub mod network;
pub mod record;
pub mod storage;
#[cfg(test)]
mod tests;

use std::fmt::Display;

use milner_core::{Arch, Error, Result};
use milner_plan::pools::newer_format;
use milner_plan::record::FORMAT;
use roxmltree::{Document, Node};

/// Marks what milner owns. It is a stored format, and never changes.
pub const NAMESPACE: &str = "urn:milner:libvirt";

fn escape(text: impl Display) -> String {
    quick_xml::escape::escape(text.to_string()).into_owned()
}

/// The element that redefining an object needs, with its line.
fn uuid_line(uuid: Option<&str>) -> String {
    uuid.map(|uuid| format!("\n  <uuid>{}</uuid>", escape(uuid))).unwrap_or_default()
}

/// The attributes that every element of milner's metadata has.
fn ownership(cluster: &str) -> String {
    format!("xmlns:milner='{NAMESPACE}' {}", owner(cluster))
}

fn owner(cluster: &str) -> String {
    format!("format='{FORMAT}' cluster='{}'", escape(cluster))
}

fn read(xml: &str) -> Result<Document<'_>> {
    Document::parse(xml).map_err(|cause| unreadable(&cause))
}

fn unreadable(cause: &dyn Display) -> Error {
    Error::failed("libvirt", format!("cannot read what libvirt returned: {cause}"), "check the object with virsh")
}

fn children<'a, 'input>(node: Node<'a, 'input>, tag: &'a str) -> impl Iterator<Item = Node<'a, 'input>> {
    node.children().filter(move |child| child.has_tag_name(tag))
}

/// The first element at a path such as `os/type`.
fn at<'a, 'input>(node: Node<'a, 'input>, path: &'a str) -> Option<Node<'a, 'input>> {
    path.split('/').try_fold(node, |node, tag| children(node, tag).next())
}

fn attribute<'a>(node: Node<'a, '_>, path: &'a str, name: &str) -> Option<&'a str> {
    at(node, path)?.attribute(name)
}

/// milner's element of this name in an object's metadata. One of `cluster`'s own must be in a known format.
fn metadata<'a, 'input>(root: Node<'a, 'input>, tag: &str, cluster: &str) -> Result<Option<Node<'a, 'input>>> {
    let ours = at(root, "metadata").and_then(|all| all.children().find(|child| child.has_tag_name((NAMESPACE, tag))));
    let own = ours.filter(|element| element.attribute("cluster") == Some(cluster));
    match own.and_then(|element| element.attribute("format")?.parse::<u32>().ok()) {
        Some(format) if format > FORMAT => {
            Err(newer_format(at(root, "name").and_then(|it| it.text()).unwrap_or(cluster), format))
        }
        _ => Ok(ours),
    }
}

/// Whether the host's capabilities offer KVM, and emulation, for an architecture.
pub(crate) fn accelerators(capabilities: &str, arch: Arch) -> Result<(bool, bool)> {
    let xml = read(capabilities)?;
    let guests = children(xml.root_element(), "guest").filter_map(|guest| at(guest, "arch"));
    let ours = guests.filter(|guest| guest.attribute("name") == Some(arch.kernel_name()));
    let kinds: Vec<_> =
        ours.flat_map(|guest| children(guest, "domain")).filter_map(|it| it.attribute("type")).collect();
    Ok((kinds.contains(&"kvm"), kinds.contains(&"qemu")))
}
