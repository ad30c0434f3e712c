//! The keys of `milner.toml`. Their doc comments are the text of `milner-state schema` and of the manual's tables.

use std::collections::BTreeMap;
use std::fmt;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use milner_model::backup::Keep;
use milner_model::labels::Labels;
use milner_model::spec::{NodePort, ServicePort};
use milner_model::{Accel, Arch, Endpoint, KubernetesVersion, Mac, Size, Taint, TalosVersion};
use schemars::{JsonSchema, schema_for};
use serde::de::{Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::Value;

/// A milner cluster. Every key is optional.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub cluster: Cluster,
    pub host: Host,
    /// Further hosts, by name.
    pub hosts: BTreeMap<String, Host>,
    pub image: Image,
    pub network: Network,
    pub backup: Backup,
    pub storage: Storage,
    /// Helm releases, by name.
    pub charts: BTreeMap<String, Chart>,
    pub publish: Publish,
    pub control_plane: RoleKeys,
    pub workers: RoleKeys,
    /// Groups of cloud-init VMs, by name.
    pub vms: BTreeMap<String, Vms>,
    /// Overrides for single nodes. A new name with an `ip` adds a worker.
    pub nodes: BTreeMap<String, NodeKeys>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Cluster {
    /// Prefixes every node's name. Another name is another cluster.
    ///
    /// Default: `"milner"`
    pub name: Option<String>,
    /// 1.11 or newer. Changing it upgrades a running cluster.
    ///
    /// Default: the running cluster's; for a new one, `"v1.13.9"`
    pub talos_version: Option<TalosVersion>,
    /// Changing it upgrades a running cluster.
    ///
    /// Default: the running cluster's; for a new one, its Talos release's
    pub kubernetes_version: Option<KubernetesVersion>,
    /// The URL of the Kubernetes API, or only its host.
    ///
    /// Default: the running cluster's; for a new one, the VIP or the first control plane
    pub endpoint: Option<Endpoint>,
    /// Holds secrets.yaml, talosconfig and kubeconfig.
    ///
    /// Default: `$XDG_DATA_HOME/milner/<name>`
    pub secrets_dir: Option<String>,
    /// How long pods get to leave a node.
    ///
    /// Default: `"5m"`
    pub drain_timeout: Option<String>,
    /// Files and folders of Kubernetes objects, which `up` applies and keeps as they are written.
    ///
    /// Default: none
    pub manifests: Vec<String>,
    /// Talos patches for every node: files, folders, YAML text or tables.
    ///
    /// Default: none
    pub patches: Patches,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Host {
    /// libvirt, on this machine or as `"qemu+ssh://NAME/system"`.
    ///
    /// Default: `"qemu:///system"`; in `[hosts.NAME]`, that NAME over SSH
    pub uri: Option<String>,
    /// The IPv4 address at which the cluster's other hosts reach this one.
    ///
    /// Default: its end of milner's SSH connection
    pub address: Option<Ipv4Addr>,
    /// The folder under which disks and volumes are kept. It must exist.
    ///
    /// Default: `"/var/lib/libvirt"`
    pub data_root: Option<String>,
    /// The guests' architecture: "amd64" or "arm64".
    ///
    /// Default: the host's
    pub arch: Option<Arch>,
    /// "kvm", "tcg" to emulate, or "auto", which uses KVM and warns when it must emulate.
    ///
    /// Default: `"auto"`
    pub accel: Accel,
    /// Lets a plan raise the VMs' memory past the host's.
    ///
    /// Default: `false`
    pub overcommit: bool,
    /// The name of the pool of the ISO and the system disks.
    ///
    /// Default: `"talos-images"`
    pub pool: Option<String>,
    /// The name of the pool of the persistent volumes.
    ///
    /// Default: `"talos-volumes"`
    pub volume_pool: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Image {
    /// What new nodes start from: "iso", from which they install, or "disk", an overlay on the disk image.
    ///
    /// Default: `"iso"`
    pub boot: milner_model::Boot,
    /// The URL of the Image Factory.
    ///
    /// Default: `MILNER_FACTORY_URL`, or else `https://factory.talos.dev`
    pub factory: Option<String>,
    /// A PEM file with the CA of your own Factory, trusted besides the system's.
    ///
    /// Default: none
    pub ca: Option<String>,
    /// Official system extensions, in any order. "tailscale" is short for "siderolabs/tailscale".
    ///
    /// Default: none
    pub extensions: Vec<String>,
    /// Extra kernel arguments, in order.
    ///
    /// Default: none
    pub kernel_args: Vec<String>,
    /// Instead of `extensions` and `kernel_args`: a schematic's YAML file, or the ID of one that the Factory has.
    ///
    /// Default: none
    pub schematic: Option<String>,
    /// The SHA-256 that the ISO, or the decompressed disk image, must have.
    ///
    /// Default: none
    pub sha256: Option<String>,
    /// A local ISO, used in place instead of a download.
    ///
    /// Default: none
    pub iso: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    /// The name of the libvirt network.
    ///
    /// Default: `"control-plane-net"`
    pub name: Option<String>,
    /// The name of its bridge, at most 15 characters.
    ///
    /// Default: `"cp-bridge"`
    pub bridge: Option<String>,
    /// The nodes' subnet, from /16 to /29. The host has address 1.
    ///
    /// Default: `"10.5.0.0/24"`
    #[schemars(with = "Option<String>")]
    pub cidr: Option<Ipv4Net>,
    /// The control planes' shared address: `true` for address 10, `false`, or an address.
    ///
    /// Default: `true` with three control planes
    pub vip: Option<Vip>,
    /// Lets the link between hosts run over a path that is neither Tailscale nor WireGuard.
    ///
    /// Default: `false`
    pub trusted_lan: bool,
    /// A domain such as "dev.home.arpa", under which the guests resolve each other's names.
    ///
    /// Default: none
    pub domain: Option<String>,
    /// `false` leases no address, which only a cluster without Talos can do without.
    ///
    /// Default: `true`
    pub dhcp: Option<bool>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Backup {
    /// The folder of the backups. If you set it, it must exist.
    ///
    /// Default: `backups` in `secrets_dir`
    pub dir: Option<String>,
    /// A restic repository for the volumes and the archives, such as "sftp:nas:/milner".
    ///
    /// Default: one in `dir`
    pub repository: Option<String>,
    /// The file with that repository's password.
    ///
    /// Default: restic's own variables
    pub password_file: Option<String>,
    /// How many backups to keep, at least 1. Or a table of `last`, `daily`, `weekly`, `monthly` and `yearly`.
    ///
    /// Default: `10`
    pub keep: Option<Keep>,
    /// `health` fails once the last backup is older than this, such as "26h".
    ///
    /// Default: none
    pub max_age: Option<String>,
    /// Public age keys, such as "age1...". With any, archives are encrypted to them.
    ///
    /// Default: none
    pub recipients: Vec<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Storage {
    /// The nodes' volume that holds the claims of a default StorageClass.
    ///
    /// Default: none, and no StorageClass
    pub volume: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Chart {
    /// An "oci://" URL, a folder or a packed chart. With `repo`, the same as `name`.
    ///
    /// Default: none
    pub chart: Option<String>,
    /// The URL of a chart repository.
    ///
    /// Default: none
    pub repo: Option<String>,
    /// The chart's name in `repo`.
    ///
    /// Default: the release's
    pub name: Option<String>,
    /// One exact version. Every chart but a local one needs it.
    ///
    /// Default: none
    pub version: Option<String>,
    /// The release's namespace. It is made if it is missing.
    ///
    /// Default: `"default"`
    pub namespace: Option<String>,
    /// Files of values, of which a later one wins.
    ///
    /// Default: none
    pub values: Vec<String>,
}

/// The host's ports that lead into the cluster. Every key but `api` is the name of one.
#[derive(Default, JsonSchema)]
pub struct Publish {
    /// Forward ports 6443 and 50000 of this address to Kubernetes and Talos. `true` is the host's Tailscale address, or else 127.0.0.1.
    ///
    /// Default: `false`
    pub api: Option<Api>,
    #[schemars(flatten)]
    pub ports: BTreeMap<String, Port>,
}

impl<'de> Deserialize<'de> for Publish {
    /// Written by hand because the errors of serde's `flatten` lose the key and the line.
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(PublishVisitor)
    }
}

struct PublishVisitor;

impl<'de> Visitor<'de> for PublishVisitor {
    type Value = Publish;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<Publish, A::Error> {
        let mut publish = Publish::default();
        while let Some(key) = table.next_key::<String>()? {
            if key == "api" {
                publish.api = Some(table.next_value()?);
            } else {
                publish.ports.insert(key, table.next_value()?);
            }
        }
        Ok(publish)
    }
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected true, false or an address of this host such as \"192.168.1.5\""
)]
pub enum Api {
    Switch(bool),
    At(Ipv4Addr),
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Port {
    /// An IPv4 address of the host and a TCP port, such as "100.64.0.7:443".
    ///
    /// Default: none; it is required
    pub listen: Option<String>,
    /// The Service that it leads to, as "NAMESPACE/NAME:PORT". The port goes by its number or its name.
    ///
    /// Default: none
    pub service: Option<ServicePort>,
    /// In place of `service`, a port of one node, such as "worker-1:30080".
    ///
    /// Default: none
    pub node: Option<NodePort>,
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
            /// The NAME of the `[hosts.NAME]` that it runs on. Changing it rebuilds the node.
            ///
            /// Default: `"default"`, which is `[host]`
            pub host: Option<String>,
            /// At least 512MiB. Talos asks for 2GiB on a control plane and 1GiB on a worker.
            ///
            /// Default: `"2GiB"`; `"4GiB"` for workers
            pub memory: Option<Size>,
            /// How many virtual CPUs.
            ///
            /// Default: `2`
            pub vcpus: Option<u32>,
            /// The size of the thin system disk, at least 5GiB. Talos asks for 10GiB.
            ///
            /// Default: `"40GiB"`
            pub disk: Option<Size>,
            /// Kubernetes node labels. Setting a role's replaces the default.
            ///
            /// Default: none; `{ node-role = "worker" }` for workers
            pub labels: Option<Labels>,
            /// Kubernetes node taints, such as "gpu=true:NoSchedule".
            ///
            /// Default: none
            pub taints: Vec<Taint>,
            /// Persistent volumes by name, and their sizes, each at least 512MiB. `{ size = "100GiB", raw = true }` stays a blank disk.
            ///
            /// Default: none
            pub volumes: BTreeMap<String, Volume>,
            /// Talos patches, applied after the cluster's.
            ///
            /// Default: none
            pub patches: Patches,
        }
    };
}

with_role_keys! {
    struct RoleKeys {
        /// 1 or 3 control planes, or 0 for no Talos; 0 to 200 workers. With no workers, control planes run pods.
        ///
        /// Default: `1`
        pub count: Option<u32>,
    }
}

with_role_keys! {
    struct NodeKeys {
        /// Its address. With this key, a name that no `count` gives adds a worker.
        ///
        /// Default: address N+1 for `cp-N`, N+19 for `worker-N`
        pub ip: Option<Ipv4Addr>,
        /// Its MAC. The default follows the address, so a stale lease never blocks it.
        ///
        /// Default: `52:54:` and the four bytes of the address
        pub mac: Option<Mac>,
        /// Its own name, which etcd and Kubernetes use too: a lower-case DNS name, unique up to its first dot.
        ///
        /// Default: the name of its VM; in `[vms]`, that without the cluster's prefix
        pub hostname: Option<String>,
        /// Removes this node and leaves the others as they are.
        ///
        /// Default: `false`
        pub absent: bool,
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Vms {
    /// How many there are, from NAME-1 on.
    ///
    /// Default: `1`
    pub count: Option<u32>,
    /// The URL or the file of a qcow2 or raw cloud image that boots by UEFI.
    ///
    /// Default: none; it is required
    pub image: Option<String>,
    /// The image's SHA-256 or SHA-512, or the URL of a list of such sums. An image over plain http needs it.
    ///
    /// Default: none
    pub sha256: Option<String>,
    /// The user that is made, with sudo and no password.
    ///
    /// Default: `"milner"`
    pub user: Option<String>,
    /// That user's public keys, each a file or the key itself. Only a group with `user_data` can do without.
    ///
    /// Default: none
    pub ssh_keys: Vec<String>,
    /// A file with a cloud-config or a script, which may be encrypted with sops.
    ///
    /// Default: none
    pub user_data: Option<String>,
    /// The address of NAME-1. The others follow it.
    ///
    /// Default: one in the subnet's upper part that depends only on NAME
    pub ip: Option<Ipv4Addr>,
    /// The NAME of the `[hosts.NAME]` that they run on.
    ///
    /// Default: `"default"`, which is `[host]`
    pub host: Option<String>,
    /// At least 512MiB.
    ///
    /// Default: `"2GiB"`
    pub memory: Option<Size>,
    /// How many virtual CPUs.
    ///
    /// Default: `2`
    pub vcpus: Option<u32>,
    /// The size of the thin system disk, at least the image's.
    ///
    /// Default: `"40GiB"`
    pub disk: Option<Size>,
    /// Persistent volumes, as for a worker. A name has at most 16 characters.
    ///
    /// Default: none
    pub volumes: BTreeMap<String, Volume>,
}

/// A size, or a table with one.
#[derive(Clone, Copy, JsonSchema)]
#[schemars(untagged)]
pub enum Volume {
    Size(Size),
    Table(VolumeTable),
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VolumeTable {
    pub size: Size,
    #[serde(default)]
    pub raw: bool,
}

impl<'de> Deserialize<'de> for Volume {
    /// Written by hand because the error of an untagged enum would not say what is wrong with a size.
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let volume = match Value::deserialize(from)? {
            table @ Value::Table(_) => VolumeTable::deserialize(table).map(Self::Table),
            size => Size::deserialize(size).map(Self::Size),
        };
        volume.map_err(|cause| {
            D::Error::custom(
                cause
                    .message()
                    .replace("unknown field", "a volume has no key"),
            )
        })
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
        "host" | "hosts" => schema_for!(Host),
        "image" => schema_for!(Image),
        "network" => schema_for!(Network),
        "backup" => schema_for!(Backup),
        "storage" => schema_for!(Storage),
        "charts" => schema_for!(Chart),
        "publish" => schema_for!(Port),
        "control_plane" | "workers" => schema_for!(RoleKeys),
        "nodes" => schema_for!(NodeKeys),
        "vms" => schema_for!(Vms),
        _ => schema_for!(Config),
    };
    match schema.get("properties") {
        Some(serde_json::Value::Object(keys)) => keys.keys().cloned().collect(),
        _ => Vec::new(),
    }
}
