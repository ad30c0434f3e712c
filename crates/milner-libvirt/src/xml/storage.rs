//! The XML of pools and volumes.

use std::path::{Path, PathBuf};

use milner_model::{Result, Size};

use super::element::{Element, element, leaf};

pub fn pool(name: &str, folder: &Path) -> String {
    element("pool")
        .with("type", "dir")
        .add(leaf("name", name))
        .add(element("target").add(leaf("path", folder.display())))
        .to_xml()
}

/// Empty for a pool that is not a folder.
pub(crate) fn pool_folder(xml: &str) -> Result<PathBuf> {
    let pool = Element::parse(xml)?;
    Ok(pool.text_at("target/path").unwrap_or_default().into())
}

/// The file that a volume is an overlay on.
pub(crate) fn backing(xml: &str) -> Result<Option<PathBuf>> {
    let volume = Element::parse(xml)?;
    Ok(volume.text_at("backingStore/path").map(PathBuf::from))
}

/// A thin disk, empty or on a `base` beside it, whose name ends in its format.
pub fn qcow2(name: &str, size: Size, base: Option<&str>) -> String {
    // This version of the format can give trimmed space back to the host.
    let target = in_format("target", "qcow2").add(leaf("compat", "1.1"));
    let backing = base.map(|base| {
        let format = if base.ends_with(".qcow2") {
            "qcow2"
        } else {
            "raw"
        };
        in_format("backingStore", format).add(leaf("path", base))
    });
    volume(name, size).add(target).add(backing).to_xml()
}

/// A sparse file to upload into.
pub fn raw(name: &str, size: Size) -> String {
    volume(name, size).add(in_format("target", "raw")).to_xml()
}

fn volume(name: &str, Size(bytes): Size) -> Element {
    element("volume")
        .add(leaf("name", name))
        .add(leaf("capacity", bytes))
        .add(leaf("allocation", 0))
}

fn in_format(name: &str, format: &str) -> Element {
    element(name).add(element("format").with("type", format))
}
