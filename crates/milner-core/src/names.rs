//! How nodes, files and libvirt objects are named. Hosts store these names, so they never change.

use sha2::{Digest, Sha256};

use crate::Role;

/// The cluster that owns the short default names.
pub const DEFAULT_CLUSTER: &str = "milner";
/// Linux allows no longer interface name.
pub const BRIDGE_MAX: usize = 15;
/// virtio-blk allows no longer serial.
const SERIAL_MAX: usize = 20;
pub const SYSTEM_SERIAL: &str = "system";

/// Eight hex digits that stand for a name that is too long.
pub fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..4])
}

/// A DNS label: what a hostname and a Kubernetes name may be.
pub fn is_label(name: &str) -> bool {
    (1..=63).contains(&name.len())
        && name.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
        && !name.starts_with('-')
        && !name.ends_with('-')
}

/// A node's name without the cluster prefix, if it has that prefix.
pub fn short<'a>(cluster: &str, node: &'a str) -> Option<&'a str> {
    node.strip_prefix(cluster)?.strip_prefix('-')
}

/// Only `<cluster>-cp-N` is a control plane, so a name alone tells the role.
pub fn role_of(cluster: &str, node: &str) -> Role {
    match short(cluster, node).and_then(|name| name.strip_prefix("cp-")) {
        Some(number) if number.parse::<u32>().is_ok() => Role::ControlPlane,
        _ => Role::Worker,
    }
}

pub fn system_disk(node: &str) -> String {
    format!("{node}-disk.qcow2")
}

pub fn volume_file(node: &str, volume: &str) -> String {
    format!("{node}-{volume}.qcow2")
}

/// The guest finds the volume at `/dev/disk/by-id/virtio-<serial>`.
pub fn volume_serial(volume: &str) -> String {
    let serial = format!("vol-{volume}");
    if serial.len() <= SERIAL_MAX { serial } else { format!("vol_{}", digest(volume)) }
}

pub fn record_network(cluster: &str) -> String {
    format!("milner-{cluster}-record")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn serials_are_stable_and_fit_virtio() {
        assert_eq!(volume_serial("data"), "vol-data");
        assert_eq!(volume_serial("a-rather-long-volume-name").len(), 12);
        assert_eq!(digest("abc"), "ba7816bf");
    }

    #[test]
    fn only_numbered_cp_names_are_control_planes() {
        assert_eq!(role_of("lab", "lab-cp-2"), Role::ControlPlane);
        assert_eq!(role_of("lab", "lab-cp-spare"), Role::Worker);
        assert_eq!(role_of("lab-cp", "lab-cp-worker-1"), Role::Worker);
    }
}
