//! The installer overwrites the disk that it is given, and finds out that there is none only after a pull.

use std::cmp::Ordering;

use bytesize::ByteSize;
use milner_core::Node;
use milner_core::names::SYSTEM_SERIAL;

use super::{Conflict, Verdict};
use crate::MachineConfig;
use crate::generate::{Generator, by_id, install_disk};
use crate::yaml::Yaml;

const DISK: &str = "machine.install.disk UnattendedInstallConfig.provisioning";
const SELECTOR: &str = "machine.install.diskSelector UnattendedInstallConfig.provisioning";

pub(super) fn check(config: &MachineConfig, ours: &Generator) -> Verdict {
    let (node, own) = (ours.node, install_disk(ours.node));
    let refuse = |fields, why: String| {
        let hint = "remove the install disk from the patch: milner names the VM's system disk";
        Err(Conflict::new(fields, format!("{why}; milner installs to {own}"), hint))
    };
    // Talos goes by the selector where there is one.
    let selector = config.at("machine.install.diskSelector").map_or(&[][..], Yaml::entries);
    if !selector.is_empty() || config.document("UnattendedInstallConfig").is_some() {
        if !node.volumes.is_empty() {
            return refuse(SELECTOR, "its disk selector could pick a persistent volume to overwrite".into());
        }
        return match selector.iter().find(|(key, value)| rules_out(node, key, value.text().unwrap_or_default())) {
            Some((key, _)) => refuse(SELECTOR, format!("the VM has no disk with the `{key}` of its disk selector")),
            None => Ok(()),
        };
    }
    match config.text("machine.install.disk") {
        None => refuse(DISK, "it removes the install disk".into()),
        Some(disk) if disk == own || disk == by_id(SYSTEM_SERIAL) => Ok(()),
        Some(disk) if could_be_a_volume(node, disk) => {
            refuse(DISK, format!("it installs to {disk}, which could be a persistent volume"))
        }
        Some(disk) => refuse(DISK, format!("it installs to {disk}, which the VM lacks")),
    }
}

fn could_be_a_volume(node: &Node, disk: &str) -> bool {
    !node.volumes.is_empty() && ["/dev/vd", "/dev/disk/"].iter().any(|start| disk.starts_with(start))
}

/// Whether the system disk, which is a virtio one, is certain to fail this part of a selector.
fn rules_out(node: &Node, key: &str, value: &str) -> bool {
    match key {
        "type" => ["nvme", "sd"].contains(&value),
        "model" | "uuid" | "wwid" => !value.trim_matches('*').is_empty(),
        "serial" => !value.contains(['*', '?']) && !["", SYSTEM_SERIAL].contains(&value),
        "size" => {
            let size = value.trim_start_matches(['<', '>', '=', ' ']);
            let operator = value.strip_suffix(size).unwrap_or_default().trim();
            size.parse::<ByteSize>().is_ok_and(|size| match node.disk.0.cmp(&size.as_u64()) {
                Ordering::Less => !operator.contains('<'),
                Ordering::Equal => ["<", ">"].contains(&operator),
                Ordering::Greater => !operator.contains('>'),
            })
        }
        _ => false,
    }
}
