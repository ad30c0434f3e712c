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

/// The candidate that a misspelt word most likely means.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    // The first measure forgives slips of the fingers, and the second a missing part.
    let likeness = |candidate: &str| {
        let candidate = candidate.to_lowercase();
        strsim::jaro_winkler(&word, &candidate) + strsim::sorensen_dice(&word, &candidate)
    };
    candidates.into_iter().map(|it| (it, likeness(it))).max_by(|a, b| a.1.total_cmp(&b.1)).map(|(it, _)| it)
}

/// Text as one word of a command for the user to paste.
pub fn shell_word(text: impl std::fmt::Display) -> String {
    let text = text.to_string();
    if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "/:+-_.,=@%".contains(c)) {
        return text;
    }
    format!("'{}'", text.replace('\'', r"'\''"))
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
    fn a_word_is_quoted_only_where_a_shell_would_read_more_into_it() {
        assert_eq!(shell_word("qemu+ssh://me@host/system"), "qemu+ssh://me@host/system");
        assert_eq!(shell_word("/mnt/Bob's $disk"), r"'/mnt/Bob'\''s $disk'");
    }

    #[test]
    fn only_numbered_cp_names_are_control_planes() {
        assert_eq!(role_of("lab", "lab-cp-2"), Role::ControlPlane);
        assert_eq!(role_of("lab", "lab-cp-spare"), Role::Worker);
        assert_eq!(role_of("lab-cp", "lab-cp-worker-1"), Role::Worker);
    }
}
