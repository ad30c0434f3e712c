//! The XML of a backup job.

use std::path::PathBuf;

use milner_model::Result;

use super::devices::{self, drives, source_of};
use super::element::{Element, element};

/// Of the VM with this `live` XML. Each pair is a disk's file and its target; other disks are left out.
pub(crate) fn render(live: &str, copies: &[(PathBuf, PathBuf)]) -> Result<String> {
    let domain = Element::parse(live)?;
    let mut disks = Vec::new();
    for (source, target) in copies {
        let mut all = drives(devices::of(&domain), "disk").into_iter();
        let drive = all.find(|drive| source_of(drive).as_ref() == Some(source));
        // libvirt refuses a name that the VM lacks.
        let name = drive.and_then(|drive| drive.get_at("target", "dev"));
        disks.push(
            element("disk")
                .with("name", name.unwrap_or("detached"))
                .with("type", "file")
                .add(element("target").with("file", target.display()))
                .add(element("driver").with("type", "qcow2")),
        );
    }
    Ok(element("domainbackup")
        .add(element("disks").add(disks))
        .to_xml())
}

pub(crate) fn targets(xml: &str) -> Result<Vec<PathBuf>> {
    let job = Element::parse(xml)?;
    let mut files = job.descendants("target");
    files.extend(job.descendants("scratch"));
    Ok(files
        .iter()
        .filter_map(|it| it.get("file"))
        .map(PathBuf::from)
        .collect())
}
