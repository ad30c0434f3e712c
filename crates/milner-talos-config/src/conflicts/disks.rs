//! Talos partitions and formats whatever disk a config picks, and does not boot without the ones that it needs.

use milner_model::names::{SYSTEM_SERIAL, volume_serial};

use super::{Fit, Verdict, refuse};
use crate::MachineConfig;
use crate::fields::Field;
use crate::generate::{Generator, by_id, selector_of};
use crate::yaml::Yaml;

const USER_VOLUME: &str = "UserVolumeConfig";
const SELECTOR: &str = "provisioning.diskSelector.match";
/// Where the other kinds that take disks have their selector: LVM and RAID.
const OTHER_SELECTOR: &str = "provisioning.volumeSelector.match";
const USE_VOLUMES: &str =
    "`volumes = { NAME = \"20GiB\" }` in milner.toml gives a node a disk at /var/mnt/NAME";

/// The volumes that Talos is to mount. One whose document a patch has deleted is the user's to use.
fn mounted<'a>(config: &MachineConfig, ours: &Generator<'a>) -> Vec<&'a str> {
    let names = ours.node.mounted_volumes().map(String::as_str);
    names
        .filter(|name| config.named(USER_VOLUME, name).is_some())
        .collect()
}

/// `machine.disks` names devices, and the boot waits for each.
pub(super) fn check_legacy(config: &MachineConfig, ours: &Generator) -> Verdict {
    const DISKS: &str = "machine.disks";
    let mounted = mounted(config, ours);
    for disk in config.items(DISKS) {
        let device = disk.text_at("device").unwrap_or_default();
        let is_volume = |name: &str| device == by_id(&ours.node.serial_of(name));
        let is_any_virtio =
            device.starts_with("/dev/vd") || device.starts_with("/dev/disk/by-path/");
        let has_volumes = !ours.node.volumes.is_empty();
        let problem = if device == by_id(SYSTEM_SERIAL) || (device == "/dev/vda" && !has_volumes) {
            "is the system disk".to_owned()
        } else if let Some(name) = mounted.iter().find(|name| is_any_virtio || is_volume(name)) {
            format!("could be the persistent volume {name}")
        } else if ours.is_plain_vm
            && !(has_volumes && is_any_virtio)
            && !ours.node.volumes.keys().any(|name| is_volume(name))
        {
            "the VM lacks, so the node would not finish booting".to_owned()
        } else {
            continue;
        };
        let hint = format!("remove machine.disks from the patch; {USE_VOLUMES}");
        return refuse(
            DISKS,
            format!("it partitions {device}, which {problem}"),
            hint,
        );
    }
    Ok(())
}

pub(super) fn check_volumes(config: &MachineConfig, ours: &Generator) -> Verdict {
    let mounted = mounted(config, ours);
    for document in &config.documents {
        let kind = document.text_at("kind").unwrap_or_default();
        let name = document.text_at("name").unwrap_or_default();
        let path = if document.at(OTHER_SELECTOR).is_some() {
            OTHER_SELECTOR
        } else {
            SELECTOR
        };
        let selector = document.text_at(path);
        let field = Field::of(document, path);

        if kind == USER_VOLUME && mounted.contains(&name) {
            if selector.is_none_or(|selector| !names_only(selector, &volume_serial(name))) {
                let why = format!("it changes the disk of the persistent volume {name}");
                return refuse(
                    field,
                    why,
                    "remove the disk selector from the patch: milner names the volume's own disk",
                );
            }
            continue;
        }
        let Some(selector) = selector else { continue };
        if let Some(volume) = mounted
            .iter()
            .find(|volume| picks(selector, &volume_serial(volume)) != Fit::No)
        {
            let why = format!(
                "the selector of its {kind} {name} could pick the disk of the persistent volume {volume}"
            );
            let hint = format!(
                "select `system_disk`, or a disk of your own with `{}`; {USE_VOLUMES}",
                selector_of("SERIAL")
            );
            return refuse(field, why, hint);
        }
        let has_no_spare_disk = ours.is_plain_vm && mounted.len() == ours.node.volumes.len();
        if (kind, name) == ("VolumeConfig", "EPHEMERAL")
            && has_no_spare_disk
            && avoids_the_system_disk(selector)
        {
            let why =
                "it puts /var on a disk that the VM lacks, so the node would not finish booting";
            return refuse(
                field,
                why,
                "remove the disk selector from the patch, and set `disk` in milner.toml for more room",
            );
        }
    }
    Ok(())
}

/// A volume that is sealed by a TPM does not open without one.
pub(super) fn check_keys(config: &MachineConfig, ours: &Generator) -> Verdict {
    if !ours.is_plain_vm {
        return Ok(());
    }
    for document in &config.documents {
        let (path, field) = if document.is_main() {
            (
                "machine.systemDiskEncryption",
                "machine.systemDiskEncryption".into(),
            )
        } else {
            ("encryption", Field::of(document, "encryption"))
        };
        if document
            .at(path)
            .is_some_and(|encryption: &Yaml| encryption.has_key_anywhere("tpm"))
        {
            let why = "it seals a disk's key with a TPM, which the VM lacks";
            return refuse(field, why, "use a `nodeID`, `static` or `kms` key");
        }
    }
    Ok(())
}

/// The terms of a CEL expression that must all hold. One with alternatives has none that is certain to.
fn terms(selector: &str) -> Vec<String> {
    if selector.contains(['|', '?']) || selector.contains("!(") {
        return Vec::new();
    }
    let plain = selector
        .replace('"', "'")
        .replace(|c: char| c.is_whitespace() || "()".contains(c), "");
    plain.split("&&").map(str::to_owned).collect()
}

fn names_only(selector: &str, serial: &str) -> bool {
    terms(&selector_of(serial))
        .iter()
        .all(|own| terms(selector).contains(own))
}

pub(crate) fn avoids_the_system_disk(selector: &str) -> bool {
    picks(selector, SYSTEM_SERIAL) == Fit::No
}

/// Whether a selector picks the virtio disk with this serial. What is not plain to see is `Perhaps`.
fn picks(selector: &str, serial: &str) -> Fit {
    let is_system = serial == SYSTEM_SERIAL;
    let mut fits = Vec::new();
    for term in terms(selector) {
        let holds = match term.split('\'').collect::<Vec<_>>()[..] {
            ["system_disk"] => Some(is_system),
            ["!system_disk"] => Some(!is_system),
            ["disk.transport==", transport, ""] => Some(transport == "virtio"),
            ["disk.serial==", other, ""] if !other.is_empty() && other != serial => Some(false),
            ["disk.model==" | "disk.wwid==", other, ""] if !other.is_empty() => Some(false),
            ["disk.dev_path==", path, ""] if !path.starts_with("/dev/vd") => Some(false),
            ["", link, "indisk.symlinks"] if link.starts_with("/dev/disk/by-id/") => {
                Some(link == by_id(serial))
            }
            _ => None,
        };
        fits.push(match holds {
            Some(true) => Fit::Yes,
            Some(false) => Fit::No,
            None => Fit::Perhaps,
        });
    }
    fits.into_iter().min().unwrap_or(Fit::Perhaps)
}
