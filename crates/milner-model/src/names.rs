//! How nodes, files and libvirt objects are named. Hosts store these names, so they never change.

use sha2::{Digest, Sha256};

use crate::Role;

/// The cluster that owns the short default names.
pub const DEFAULT_CLUSTER: &str = "milner";
/// Linux allows no longer interface name.
pub const BRIDGE_MAX: usize = 15;
/// virtio-blk allows no longer serial.
const SERIAL_MAX: usize = 20;
/// In the secrets folder, while a restore is under way.
pub const RESTORE_JOURNAL: &str = "restoring.json";
pub const SYSTEM_SERIAL: &str = "system";
pub const SEED_SERIAL: &str = "cidata";
pub const SEED_SUFFIX: &str = "-seed.img";

/// Eight hex digits that stand for a name that is too long.
pub fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..4])
}

/// What [`is_label`] asks for, as a hint.
pub(crate) const LABEL_RULE: &str = "use lower-case letters, digits and inner hyphens";

/// A DNS label: what a hostname and a Kubernetes name may be.
pub fn is_label(name: &str) -> bool {
    (1..=63).contains(&name.len())
        && name
            .bytes()
            .all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
        && !name.starts_with('-')
        && !name.ends_with('-')
}

pub(crate) fn is_dns_name(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(is_label)
}

/// A letter or a digit, and then letters, digits, `-`, `_` and `.`.
pub(crate) fn is_plain(name: &str, longest: usize) -> bool {
    name.len() <= longest
        && name.starts_with(char::is_alphanumeric)
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// The candidate that a misspelt word most likely means, if any is close to it.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let mut nearest = None;
    let mut best = 0.0;
    for candidate in candidates {
        let lower = candidate.to_lowercase();
        // The first measure forgives slips of the fingers, and the second a missing part.
        let spelling = strsim::jaro_winkler(&word, &lower);
        let overlap = strsim::sorensen_dice(&word, &lower);
        let is_close = spelling >= 0.85 || overlap >= 0.6;
        if is_close && spelling + overlap >= best {
            best = spelling + overlap;
            nearest = Some(candidate);
        }
    }
    nearest
}

/// Text as one word of a command for the user to paste.
pub fn shell_word(text: impl std::fmt::Display) -> String {
    // A NUL is all that the quoter ever refuses.
    let quoter = shlex::Quoter::new().allow_nul(true);
    quoter.quote(&text.to_string()).unwrap_or_default().into()
}

/// A node's name without the cluster prefix, if it has that prefix.
pub fn short<'a>(cluster: &str, node: &'a str) -> Option<&'a str> {
    node.strip_prefix(cluster)?.strip_prefix('-')
}

/// Only `<cluster>-cp-N` is a control plane, so a name alone tells the role of a node of Talos.
pub fn role_of(cluster: &str, node: &str) -> Role {
    match short(cluster, node).and_then(|name| name.strip_prefix("cp-")) {
        Some(number) if number.parse::<u32>().is_ok() => Role::ControlPlane,
        _ => Role::Worker,
    }
}

pub fn system_disk(node: &str) -> String {
    format!("{node}-disk.qcow2")
}

/// The small disk from which cloud-init reads.
pub fn seed(node: &str) -> String {
    format!("{node}{SEED_SUFFIX}")
}

pub fn volume_file(node: &str, volume: &str) -> String {
    format!("{node}-{volume}.qcow2")
}

/// The guest finds the volume at `/dev/disk/by-id/virtio-<serial>`.
pub fn volume_serial(volume: &str) -> String {
    let serial = format!("vol-{volume}");
    if serial.len() <= SERIAL_MAX {
        serial
    } else {
        format!("vol_{}", digest(volume))
    }
}

/// Another prefix, so that nothing which formats volumes takes it for one.
pub fn raw_serial(volume: &str) -> String {
    volume_serial(volume).replacen("vol", "raw", 1)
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
        assert_eq!(
            shell_word("qemu+ssh://me@host/system"),
            "qemu+ssh://me@host/system"
        );
        assert_eq!(shell_word("/mnt/My Disk"), "'/mnt/My Disk'");
        assert_eq!(shell_word("/mnt/Bob's $disk"), r#""/mnt/Bob's "'$disk'"#);
        assert_eq!(shell_word(""), "''");
    }

    #[test]
    fn only_a_close_word_is_suggested() {
        let known = [
            "name",
            "memory",
            "vcpus",
            "systemExtensions",
            "kubelet",
            "meta",
            "intel-ucode",
            "iscsi-tools",
            "qemu-guest-agent",
            "util-linux-tools",
        ];
        for (word, meant) in [
            ("nmae", "name"),
            ("memroy", "memory"),
            ("memory_mb", "memory"),
            ("cpus", "vcpus"),
            ("extensions", "systemExtensions"),
            ("kublet", "kubelet"),
            ("metta", "meta"),
            ("Intel-Microcode", "intel-ucode"),
            ("iscsi_tools", "iscsi-tools"),
            ("qemu-agent", "qemu-guest-agent"),
            ("util-linux", "util-linux-tools"),
        ] {
            assert_eq!(nearest(word, known), Some(meant), "{word}");
        }
        for word in ["", "x", "colour", "network", "nginx", "zfs", "kube-proxy"] {
            assert_eq!(nearest(word, known), None, "{word}");
        }
    }

    #[test]
    fn only_numbered_cp_names_are_control_planes() {
        assert_eq!(role_of("lab", "lab-cp-2"), Role::ControlPlane);
        assert_eq!(role_of("lab", "lab-cp-spare"), Role::Worker);
        assert_eq!(role_of("lab-cp", "lab-cp-worker-1"), Role::Worker);
    }
}
