//! The XML of pools and volumes.

use std::path::{Path, PathBuf};

use milner_core::{Result, Size};

use super::{at, escape, read};

pub fn pool(name: &str, folder: &Path) -> String {
    let (name, folder) = (escape(name), escape(folder.display()));
    format!("<pool type='dir'><name>{name}</name><target><path>{folder}</path></target></pool>")
}

/// Empty for a pool that is not a folder.
pub(crate) fn pool_folder(xml: &str) -> Result<PathBuf> {
    let xml = read(xml)?;
    Ok(at(xml.root_element(), "target/path").and_then(|path| path.text()).unwrap_or_default().into())
}

/// The file that a volume is an overlay on.
pub(crate) fn backing(xml: &str) -> Result<Option<PathBuf>> {
    let xml = read(xml)?;
    Ok(at(xml.root_element(), "backingStore/path").and_then(|path| path.text()).map(PathBuf::from))
}

/// A thin disk, empty or on a raw `base` beside it. Version 3 of the format can give trimmed space back to the host.
pub fn qcow2(name: &str, size: Size, base: Option<&str>) -> String {
    let backing =
        base.map(|base| format!("<backingStore><path>{}</path><format type='raw'/></backingStore>", escape(base)));
    volume(name, size, "<format type='qcow2'/><compat>1.1</compat>", &backing.unwrap_or_default())
}

/// A sparse file to upload into.
pub fn raw(name: &str, size: Size) -> String {
    volume(name, size, "<format type='raw'/>", "")
}

fn volume(name: &str, Size(bytes): Size, target: &str, backing: &str) -> String {
    let name = escape(name);
    format!(
        "<volume><name>{name}</name><capacity>{bytes}</capacity><allocation>0</allocation><target>{target}</target>{backing}</volume>"
    )
}
