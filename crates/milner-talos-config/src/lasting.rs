//! The settings that all nodes must share, and those that stay as they were first set.

use milner_model::Size;

use crate::MachineConfig;
use crate::conflicts::avoids_the_system_disk;
use crate::fields::Field;
use crate::generate::{DNS_DOMAIN, POD_SUBNET, SERVICE_SUBNET};
use crate::yaml::Yaml;

/// A setting of the whole cluster.
pub(crate) struct Setting {
    pub field: &'static str,
    /// A secret has none.
    default: Option<&'static str>,
    /// Workers act on it too.
    is_for_workers: bool,
    /// Why a running cluster cannot follow a change.
    pub lasts_because: Option<&'static str>,
}

const fn setting(
    field: &'static str,
    default: Option<&'static str>,
    is_for_workers: bool,
    lasts_because: Option<&'static str>,
) -> Setting {
    Setting {
        field,
        default,
        is_for_workers,
        lasts_because,
    }
}

const ENCRYPTED: Option<&str> = Some("every Secret in etcd is encrypted with the old key");
const OF_THE_CLUSTER: [Setting; 11] = [
    setting(
        "cluster.network.podSubnets",
        Some(POD_SUBNET),
        false,
        Some("each Node keeps its part of the old subnet"),
    ),
    setting(
        "cluster.network.serviceSubnets",
        Some(SERVICE_SUBNET),
        true,
        Some("each Service keeps its address, the API's and DNS's too"),
    ),
    setting(
        "cluster.network.dnsDomain",
        Some(DNS_DOMAIN),
        true,
        Some("CoreDNS and the pods keep the old domain"),
    ),
    setting("cluster.secretboxEncryptionSecret", None, false, ENCRYPTED),
    setting("cluster.aescbcEncryptionSecret", None, false, ENCRYPTED),
    setting(
        "cluster.etcd.ca",
        None,
        false,
        Some("etcd's members trust only the old CA"),
    ),
    setting(
        "cluster.serviceAccount.key",
        None,
        false,
        Some("every pod's token is signed with the old key"),
    ),
    setting("cluster.token", None, true, None),
    setting("cluster.id", None, true, None),
    setting("cluster.secret", None, true, None),
    setting("machine.token", None, true, None),
];

impl Setting {
    fn value<'a>(&self, config: &'a MachineConfig) -> Vec<&'a str> {
        let mut texts = config.texts(self.field);
        texts.extend(config.text(&format!("{}.crt", self.field)));
        if texts.is_empty() {
            texts.extend(self.default);
        }
        texts
    }

    /// Both of its values, where they are no secret.
    pub fn values(&self, one: &MachineConfig, other: &MachineConfig) -> String {
        match self.default {
            Some(_) => format!(
                " ({} against {})",
                self.value(one).join(", "),
                self.value(other).join(", ")
            ),
            None => String::new(),
        }
    }
}

/// The first setting in which a node's config differs from a control plane's.
pub(crate) fn disagreement(
    own: &MachineConfig,
    control_plane: &MachineConfig,
    is_worker: bool,
) -> Option<&'static Setting> {
    OF_THE_CLUSTER.iter().find(|setting| {
        let [mut own, mut theirs] = [own, control_plane].map(|config| setting.value(config));
        // A worker takes from the service subnet only DNS's address, which is near its start.
        if is_worker && setting.default == Some(SERVICE_SUBNET) {
            for subnet in own.iter_mut().chain(&mut theirs) {
                *subnet = subnet.split('/').next().unwrap_or_default();
            }
        }
        (setting.is_for_workers || !is_worker) && own != theirs
    })
}

/// The first setting of a running control plane that cannot become as wanted. A key may be added where there was none.
pub(crate) fn cluster_change(
    running: &MachineConfig,
    wanted: &MachineConfig,
) -> Option<&'static Setting> {
    OF_THE_CLUSTER.iter().find(|setting| {
        let old = setting.value(running);
        setting.lasts_because.is_some() && !old.is_empty() && old != setting.value(wanted)
    })
}

/// A change to a partition that Talos has set up already.
pub(crate) struct VolumeChange {
    pub field: Field,
    pub why: String,
    /// Rebuilding the node makes the partition anew.
    pub is_of_the_system: bool,
}

/// Talos formats a partition once. It then refuses to mount what is not as its config says.
pub(crate) fn volume_change(
    running: &MachineConfig,
    wanted: &MachineConfig,
) -> Option<VolumeChange> {
    for name in ["STATE", "EPHEMERAL"] {
        let ((_, old), (field, new)) = (
            system_encryption(running, name),
            system_encryption(wanted, name),
        );
        if let Some(why) = reencrypts(old, new, name) {
            return Some(VolumeChange {
                field,
                why,
                is_of_the_system: true,
            });
        }
    }
    if let Some(new) = wanted.named("VolumeConfig", "EPHEMERAL") {
        let old = running
            .named("VolumeConfig", "EPHEMERAL")
            .unwrap_or(&Yaml::Null);
        let is_elsewhere = |volume: &Yaml| {
            let selector = volume.text_at("provisioning.diskSelector.match");
            selector.is_some_and(avoids_the_system_disk)
        };
        let shrinks = match [old, new].map(|volume| volume.text_at("provisioning.maxSize")) {
            [None, Some(_)] => true,
            [Some(old), Some(new)] => {
                matches!((old.parse::<Size>(), new.parse::<Size>()), (Ok(old), Ok(new)) if new < old)
            }
            [_, None] => false,
        };
        if shrinks || is_elsewhere(old) != is_elsewhere(new) {
            let why = "Talos neither shrinks nor moves the EPHEMERAL partition that the node has"
                .to_owned();
            return Some(VolumeChange {
                field: Field::of(new, "provisioning"),
                why,
                is_of_the_system: true,
            });
        }
    }
    for new in wanted.all("UserVolumeConfig") {
        let name = new.text_at("name").unwrap_or_default();
        let Some(old) = running.named("UserVolumeConfig", name) else {
            continue;
        };
        let change = |path, why| VolumeChange {
            field: Field::of(new, path),
            why,
            is_of_the_system: false,
        };
        if let Some(why) = reencrypts(old.get("encryption"), new.get("encryption"), name) {
            return Some(change("encryption", why));
        }
        for (path, default) in [("filesystem.type", "xfs"), ("volumeType", "partition")] {
            let [from, to] = [old, new].map(|volume| volume.text_at(path).unwrap_or(default));
            if from != to {
                return Some(change(
                    path,
                    format!("the volume {name} is set up as {from}, and would not mount as {to}"),
                ));
            }
        }
    }
    None
}

/// In the newer form, or else in the legacy one.
fn system_encryption<'a>(config: &'a MachineConfig, name: &str) -> (Field, Option<&'a Yaml>) {
    if let Some(volume) = config.named("VolumeConfig", name)
        && let Some(encryption) = volume.get("encryption")
    {
        return (Field::of(volume, "encryption"), Some(encryption));
    }
    let path = format!("machine.systemDiskEncryption.{}", name.to_lowercase());
    (path.as_str().into(), config.at(&path))
}

/// Keys can be changed one at a time, since Talos opens the partition with one that stays.
fn reencrypts(old: Option<&Yaml>, new: Option<&Yaml>, name: &str) -> Option<String> {
    let [old, new] =
        [old, new].map(|encryption| encryption.map_or(&[][..], |it| it.items_at("keys")));
    let same_key = |a: &Yaml, b: &Yaml| {
        let has_same = |kind| matches!((a.get(kind), b.get(kind)), (Some(a), Some(b)) if kind == "tpm" || a.same(b));
        a.text_at("slot").unwrap_or("0") == b.text_at("slot").unwrap_or("0")
            && ["static", "nodeID", "kms", "tpm"].into_iter().any(has_same)
    };
    let problem = match (old.is_empty(), new.is_empty()) {
        (true, true) => return None,
        (true, false) => "is not encrypted, and Talos cannot encrypt it in place",
        (false, true) => "is encrypted, and would not mount without its keys",
        _ if old.iter().any(|a| new.iter().any(|b| same_key(a, b))) => return None,
        _ => "would keep none of the keys that open it",
    };
    Some(format!("the volume {name} {problem}"))
}
