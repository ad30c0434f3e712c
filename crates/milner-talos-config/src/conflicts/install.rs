//! The installer overwrites the disk that it is given, and finds out that there is none only after a pull.

use std::cmp::Ordering;

use bytesize::ByteSize;
use milner_model::Node;
use milner_model::names::SYSTEM_SERIAL;

use super::{Verdict, refuse};
use crate::MachineConfig;
use crate::generate::{Generator, by_id, install_disk};

const DISK: &str = "machine.install.disk";
const SELECTOR: &str = "machine.install.diskSelector";

pub(super) fn check(config: &MachineConfig, ours: &Generator) -> Verdict {
    let node = ours.node;
    // Talos goes by the selector where there is one.
    let (field, problem) =
        if config.entries(SELECTOR).is_empty() && !config.has("UnattendedInstallConfig") {
            (DISK, problem_with_disk(config, node))
        } else {
            (SELECTOR, problem_with_selector(config, node))
        };
    let Some(problem) = problem else {
        return Ok(());
    };
    let why = format!("{problem}; milner installs to {}", install_disk(node));
    let hint = "remove the install disk from the patch: milner names the VM's system disk";
    refuse(field, why, hint)
}

fn problem_with_disk(config: &MachineConfig, node: &Node) -> Option<String> {
    Some(match config.text(DISK) {
        None => "it removes the install disk".into(),
        Some(disk) if disk == install_disk(node) || disk == by_id(SYSTEM_SERIAL) => return None,
        Some(disk) if could_be_a_volume(node, disk) => {
            format!("it installs to {disk}, which could be a persistent volume")
        }
        Some(disk) => format!("it installs to {disk}, which the VM lacks"),
    })
}

fn problem_with_selector(config: &MachineConfig, node: &Node) -> Option<String> {
    if !node.volumes.is_empty() {
        return Some("its disk selector could pick a persistent volume to overwrite".into());
    }
    for (key, value) in config.entries(SELECTOR) {
        if rules_out(node, key, value.text().unwrap_or_default()) {
            return Some(format!(
                "the VM has no disk with the `{key}` of its disk selector"
            ));
        }
    }
    None
}

fn could_be_a_volume(node: &Node, disk: &str) -> bool {
    !node.volumes.is_empty() && (disk.starts_with("/dev/vd") || disk.starts_with("/dev/disk/"))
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
            size.parse::<ByteSize>()
                .is_ok_and(|size| match node.disk.0.cmp(&size.as_u64()) {
                    Ordering::Less => !operator.contains('<'),
                    Ordering::Equal => ["<", ">"].contains(&operator),
                    Ordering::Greater => !operator.contains('>'),
                })
        }
        _ => false,
    }
}
