//! The keys of `milner.toml`. Their doc comments are the text of `milner-state schema`.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use milner_model::backup::Keep;
use milner_model::labels::Labels;
use milner_model::{Accel, Arch, Endpoint, KubernetesVersion, Mac, Size, Taint, TalosVersion};
use schemars::{JsonSchema, schema_for};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use toml::Value;

/// A milner cluster. Every key is optional.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub cluster: Cluster,
    pub host: Host,
    pub image: Image,
    pub network: Network,
    pub backup: Backup,
    pub control_plane: RoleKeys,
    pub workers: RoleKeys,
    /// Overrides for single nodes. A new name with an `ip` adds a worker.
    pub nodes: BTreeMap<String, NodeKeys>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Cluster {
    /// Prefixes every node's name. Another name is another cluster.
    pub name: Option<String>,
    /// The version of the ISO and the installer.
    pub talos_version: Option<TalosVersion>,
    /// By default the live cluster's; for a new one, that Talos release's own.
    pub kubernetes_version: Option<KubernetesVersion>,
    /// By default the live cluster's; for a new one, the VIP or the first control plane.
    pub endpoint: Option<Endpoint>,
    /// Holds secrets.yaml, talosconfig and kubeconfig.
    pub secrets_dir: Option<String>,
    /// How long pods get to leave a node, such as "5m".
    pub drain_timeout: Option<String>,
    /// Files and folders of Kubernetes objects, which Talos creates at bootstrap.
    pub manifests: Vec<String>,
    pub patches: Patches,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Host {
    /// The URI of libvirt on this machine.
    pub uri: Option<String>,
    /// The folder under which disks and volumes are kept. It must exist.
    pub data_root: Option<String>,
    /// The guests' architecture; by default the host's.
    pub arch: Option<Arch>,
    /// `auto` uses KVM, and warns when it must emulate.
    pub accel: Accel,
    /// Allows the VMs more memory than the host has.
    pub overcommit: bool,
    /// The name of the pool of the ISO and the system disks.
    pub pool: Option<String>,
    /// The name of the pool of the persistent volumes.
    pub volume_pool: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Image {
    /// What new nodes start from: the ISO, from which they install, or an overlay on the disk image.
    pub boot: milner_model::Boot,
    /// The Image Factory. MILNER_FACTORY_URL replaces the default.
    pub factory: Option<String>,
    /// A PEM file with the CA of a self-hosted Factory, trusted besides the system's.
    pub ca: Option<String>,
    /// Official system extensions, such as "siderolabs/iscsi-tools".
    pub extensions: Vec<String>,
    pub kernel_args: Vec<String>,
    /// A schematic's ID or file, instead of `extensions` and `kernel_args`.
    pub schematic: Option<String>,
    /// The SHA-256 that the ISO, or the decompressed disk image, must have.
    pub sha256: Option<String>,
    /// A local ISO, used instead of a download.
    pub iso: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    pub name: Option<String>,
    pub bridge: Option<String>,
    #[schemars(with = "Option<String>")]
    pub cidr: Option<Ipv4Net>,
    /// The control planes' shared address. `true`, the default with three, is address 10.
    pub vip: Option<Vip>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Backup {
    /// Where the archives go, which must exist; by default `backups` in the secrets folder.
    pub dir: Option<String>,
    /// A restic repository for the volumes and the archives, such as "sftp:nas:/milner"; by default one in `dir`.
    pub repository: Option<String>,
    /// The file with the repository's password, unless restic's own variables give it.
    pub password_file: Option<String>,
    /// How many backups to keep, by default 10; or so many `daily`, `weekly`, `monthly`, `yearly` and `last`.
    pub keep: Option<Keep>,
    /// `health` fails once the last backup is older than this, such as "26h".
    pub max_age: Option<String>,
    /// Public age keys. With any, archives are encrypted to them.
    pub recipients: Vec<String>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected true, false or an address such as \"10.5.0.10\""
)]
pub enum Vip {
    Switch(bool),
    At(Ipv4Addr),
}

/// Declares a table that takes the keys of a role, and some of its own.
macro_rules! with_role_keys {
    (struct $name:ident { $($own:tt)* }) => {
        #[derive(Default, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            $($own)*
            pub memory: Option<Size>,
            pub vcpus: Option<u32>,
            /// The size of the system disk.
            pub disk: Option<Size>,
            /// Kubernetes node labels. A node's are added to its role's.
            pub labels: Option<Labels>,
            /// Kubernetes node taints, such as "gpu=true:NoSchedule". A node's are added to its role's.
            pub taints: Vec<Taint>,
            /// Persistent volumes and their sizes. A node's are added to its role's.
            pub volumes: BTreeMap<String, Size>,
            pub patches: Patches,
        }
    };
}

with_role_keys! {
    struct RoleKeys {
        /// How many nodes: 1 or 3 control planes, up to 200 workers.
        pub count: Option<u32>,
    }
}

with_role_keys! {
    struct NodeKeys {
        pub ip: Option<Ipv4Addr>,
        pub mac: Option<Mac>,
        /// Its name in Talos, etcd and Kubernetes, where that is not the name of its VM.
        pub hostname: Option<String>,
        /// Removes this node and leaves the others as they are.
        pub absent: bool,
    }
}

/// Talos patches: each a file, a folder, YAML text or a table.
#[derive(Default, JsonSchema)]
pub struct Patches(#[schemars(with = "Vec<serde_json::Value>")] pub Vec<Value>);

impl<'de> Deserialize<'de> for Patches {
    /// Written by hand because serde's own errors quote the value, which may be a secret.
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match Value::deserialize(from)? {
            Value::Array(list) if list.iter().all(|entry| entry.is_str() || entry.is_table()) => {
                Ok(Self(list))
            }
            _ => Err(D::Error::custom(
                "expected a list of file names, YAML texts or tables",
            )),
        }
    }
}

/// The keys that a table may have. The top level is the table "".
pub fn of_table(table: &str) -> Vec<String> {
    let schema = match table {
        "cluster" => schema_for!(Cluster),
        "host" => schema_for!(Host),
        "image" => schema_for!(Image),
        "network" => schema_for!(Network),
        "backup" => schema_for!(Backup),
        "control_plane" | "workers" => schema_for!(RoleKeys),
        "nodes" => schema_for!(NodeKeys),
        _ => schema_for!(Config),
    };
    match schema.get("properties") {
        Some(serde_json::Value::Object(keys)) => keys.keys().cloned().collect(),
        _ => Vec::new(),
    }
}
