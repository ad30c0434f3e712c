//! Fills in the defaults and derives every node's name and addresses.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::path::{Component, Path, PathBuf};

use ipnet::Ipv4Net;

use super::keys::{self, Config, NodeKeys, Patches, Vip};
use super::{Layer, patches_in};
use crate::document::{API_VERSION, Backup, Cluster, Extra, Host, KIND, Network, Schematic, address_in};
use crate::labels::Labels;
use crate::validate::ensure;
use crate::{Arch, Document, Error, Image, Mac, Node, Patch, Result, Role, Size, files, names, patch};

const DEFAULT_CIDR: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 5, 0, 0), 24);
const VIP_INDEX: u32 = 10;
const MOST_WORKERS: u32 = 200;

struct Resolver<'a> {
    config: &'a Config,
    name: &'a str,
    cidr: Ipv4Net,
    folder: &'a Path,
    layers: &'a [Layer],
}

pub(super) fn document(config: Config, folder: &Path, layers: &[Layer]) -> Result<Document> {
    let name = config.cluster.name.as_deref().unwrap_or(names::DEFAULT_CLUSTER);
    let cidr = config.network.cidr.unwrap_or(DEFAULT_CIDR);
    let resolver = Resolver { config: &config, name, cidr, folder, layers };
    let (nodes, image) = (resolver.nodes()?, resolver.image()?);
    let patches = nodes.iter().flat_map(|node| &node.patches).filter_map(|patch| match patch {
        Patch::File { file } => Some(file),
        _ => None,
    });
    let schematic = image.schematic.iter().filter_map(|schematic| match schematic {
        Schematic::File(file) => Some(file),
        Schematic::Id(_) => None,
    });
    let named: BTreeSet<&PathBuf> = patches.chain(schematic).collect();
    Ok(Document {
        api_version: API_VERSION.into(),
        kind: KIND.into(),
        files: layers.iter().filter_map(|layer| layer.file.as_ref()).chain(named).cloned().collect(),
        cluster: resolver.cluster()?,
        host: resolver.host()?,
        image,
        network: resolver.network(),
        backup: resolver.backup()?,
        select: nodes.iter().map(|node| node.name.clone()).collect(),
        nodes,
        filtered: false,
        retired: Vec::new(),
        approved: Vec::new(),
        changes: Vec::new(),
        steps: Vec::new(),
        notes: Vec::new(),
        teardown: false,
        extra: Extra::new(),
    })
}

impl Resolver<'_> {
    /// The configured name, else the short default for the default cluster, else `own`.
    fn named(&self, given: &Option<String>, default: &str, own: String) -> String {
        given.clone().unwrap_or(if self.name == names::DEFAULT_CLUSTER { default.to_owned() } else { own })
    }

    fn path(&self, key: &str, text: &str) -> Result<PathBuf> {
        ensure(!text.trim().is_empty(), format!("{key} is empty"), "give a path, or leave the key out")?;
        let (first, rest) = text.split_once('/').unwrap_or((text, ""));
        let path = match first {
            "~" | "$HOME" => files::home()?.join(rest),
            "$XDG_DATA_HOME" => files::data_home()?.join(rest),
            _ => {
                let hint = "only ~, $HOME and $XDG_DATA_HOME are expanded; write the path out";
                ensure(!first.starts_with(['$', '~']), format!("{key} starts with {first}"), hint)?;
                self.folder.join(text)
            }
        };
        Ok(path.components().fold(PathBuf::new(), |mut plain, part| {
            if part == Component::ParentDir {
                plain.pop();
            } else {
                plain.push(part);
            }
            plain
        }))
    }

    fn cluster(&self) -> Result<Cluster> {
        let keys = &self.config.cluster;
        let drain = keys.drain_timeout.as_deref().unwrap_or("5m");
        let drain = humantime::parse_duration(drain).map_err(|_| {
            Error::input("bad-config", format!("cluster.drain_timeout is {drain:?}"), "write it like \"90s\" or \"5m\"")
        })?;
        let default_dir = format!("$XDG_DATA_HOME/milner/{}", self.name);
        Ok(Cluster {
            name: self.name.to_owned(),
            talos_version: keys.talos_version.clone().unwrap_or_default(),
            kubernetes_version: keys.kubernetes_version.clone(),
            endpoint: keys.endpoint.clone(),
            secrets_dir: self.path("cluster.secrets_dir", keys.secrets_dir.as_ref().unwrap_or(&default_dir))?,
            drain_seconds: drain.as_secs(),
            manifests: keys.manifests.iter().map(|it| self.path("cluster.manifests", it)).collect::<Result<_>>()?,
            live: None,
            extra: Extra::new(),
        })
    }

    fn host(&self) -> Result<Host> {
        let keys = &self.config.host;
        let arch = keys.arch.or(Arch::native()).ok_or_else(|| {
            let message = format!("Talos does not run on {}", std::env::consts::ARCH);
            Error::input("bad-config", message, "set host.arch to \"amd64\" or \"arm64\"")
        })?;
        Ok(Host {
            uri: keys.uri.clone().unwrap_or_else(|| "qemu:///system".into()),
            data_root: self.path("host.data_root", keys.data_root.as_deref().unwrap_or("/var/lib/libvirt"))?,
            arch,
            accel: keys.accel,
            pool: self.named(&keys.pool, "talos-images", format!("talos-images-{}", self.name)),
            volume_pool: self.named(&keys.volume_pool, "talos-volumes", format!("talos-volumes-{}", self.name)),
            extra: Extra::new(),
        })
    }

    fn image(&self) -> Result<Image> {
        let keys = &self.config.image;
        let from_env = std::env::var("MILNER_FACTORY_URL").ok().filter(|url| !url.is_empty());
        let factory = keys.factory.clone().or(from_env).unwrap_or_else(|| "https://factory.talos.dev".into());
        let schematic = match &keys.schematic {
            Some(id) if id.len() >= 32 && id.bytes().all(|b| b.is_ascii_hexdigit()) => {
                Some(Schematic::Id(id.to_lowercase()))
            }
            Some(file) => Some(Schematic::File(self.path("image.schematic", file)?)),
            None => None,
        };
        Ok(Image {
            factory: factory.trim_end_matches('/').to_owned(),
            extensions: keys.extensions.clone(),
            kernel_args: keys.kernel_args.clone(),
            schematic,
            sha256: keys.sha256.as_ref().map(|pin| pin.trim().trim_start_matches("sha256:").to_lowercase()),
            iso: keys.iso.as_ref().map(|iso| self.path("image.iso", iso)).transpose()?,
            resolved: None,
            extra: Extra::new(),
        })
    }

    fn backup(&self) -> Result<Backup> {
        let keys = &self.config.backup;
        Ok(Backup {
            dir: keys.dir.as_ref().map(|dir| self.path("backup.dir", dir)).transpose()?,
            keep: keys.keep.unwrap_or(Backup::default().keep),
            recipients: keys.recipients.clone(),
            extra: Extra::new(),
        })
    }

    fn network(&self) -> Network {
        let keys = &self.config.network;
        let bridge = Some(format!("{}-br", self.name)).filter(|bridge| bridge.len() <= names::BRIDGE_MAX);
        let bridge = bridge.unwrap_or_else(|| format!("{}-br", names::digest(self.name)));
        Network {
            name: self.named(&keys.name, "control-plane-net", format!("{}-net", self.name)),
            bridge: self.named(&keys.bridge, "cp-bridge", bridge),
            cidr: self.cidr,
            vip: match keys.vip.unwrap_or(Vip::Switch(self.config.control_plane.count == Some(3))) {
                Vip::Switch(on) => on.then(|| address_in(self.cidr, VIP_INDEX)),
                Vip::At(ip) => Some(ip),
            },
            vip_is_default: keys.vip.is_none(),
            extra: Extra::new(),
        }
    }

    fn nodes(&self) -> Result<Vec<Node>> {
        let control_planes = self.config.control_plane.count.unwrap_or(1);
        let workers = self.config.workers.count.unwrap_or(1);
        ensure(
            [1, 3].contains(&control_planes),
            format!("control_plane.count is {control_planes}"),
            "give 1 or 3: two members survive no more failures than one",
        )?;
        ensure(workers <= MOST_WORKERS, format!("workers.count is {workers}"), format!("give 0 to {MOST_WORKERS}"))?;
        let mut slots: Vec<(String, Option<Ipv4Addr>)> = (1..=control_planes)
            .map(|n| (format!("cp-{n}"), n + 1))
            .chain((1..=workers).map(|n| (format!("worker-{n}"), n + 19)))
            .map(|(name, index)| (name, Some(address_in(self.cidr, index))))
            .collect();

        let mut overrides = BTreeMap::new();
        for (key, keys) in &self.config.nodes {
            let is_slot = |name: &str| slots.iter().any(|(slot, _)| slot == name);
            let short = if is_slot(key) { key } else { names::short(self.name, key).unwrap_or(key) };
            ensure(
                overrides.insert(short, (key.as_str(), keys)).is_none(),
                format!("[nodes] has {short} twice, with and without the cluster prefix"),
                "keep one of the two tables",
            )?;
            // An override beyond a role's count lies dormant, so that scaling down is one edit.
            let numbered = |prefix| short.strip_prefix(prefix).is_some_and(|n: &str| n.parse::<u32>().is_ok());
            if !is_slot(short) && !numbered("cp-") && (keys.ip.is_some() || !numbered("worker-")) {
                slots.push((short.to_owned(), None));
            }
        }

        let no_keys = NodeKeys::default();
        let mut nodes = Vec::new();
        for (short, derived) in slots {
            let (key, keys) = overrides.get(short.as_str()).copied().unwrap_or((&short, &no_keys));
            let Some(ip) = keys.ip.or(derived) else {
                return Err(Error::input(
                    "bad-config",
                    format!("[nodes.{key}] names no node of the cluster and has no ip"),
                    "name a node such as cp-1 or worker-1, or give it an ip to add a worker",
                ));
            };
            if !keys.absent {
                nodes.push(self.node(format!("{}-{short}", self.name), ip, key, keys)?);
            }
        }
        Ok(nodes)
    }

    fn node(&self, name: String, ip: Ipv4Addr, key: &str, own: &NodeKeys) -> Result<Node> {
        let role = names::role_of(self.name, &name);
        let (table, shared, memory, labels): (_, &keys::RoleKeys, _, _) = match role {
            Role::ControlPlane => ("control_plane", &self.config.control_plane, Size::gib(2), Labels::new()),
            Role::Worker => {
                ("workers", &self.config.workers, Size::gib(4), [("node-role".into(), "worker".into())].into())
            }
        };
        let mut labels = shared.labels.clone().unwrap_or(labels);
        labels.extend(own.labels.clone().unwrap_or_default());
        let mut patches = self.patches(&["cluster"], &self.config.cluster.patches)?;
        patches.extend(self.patches(&[table], &shared.patches)?);
        patches.extend(self.patches(&["nodes", key], &own.patches)?);
        Ok(Node {
            name,
            role,
            ip,
            mac: own.mac.unwrap_or(Mac::for_ip(ip)),
            hostname: own.hostname.clone(),
            memory: own.memory.or(shared.memory).unwrap_or(memory),
            vcpus: own.vcpus.or(shared.vcpus).unwrap_or(2),
            disk: own.disk.or(shared.disk).unwrap_or(Size::gib(40)),
            labels,
            volumes: shared.volumes.clone().into_iter().chain(own.volumes.clone()).collect(),
            patches,
            vm: None,
            extra: Extra::new(),
        })
    }

    fn patches(&self, table: &[&str], entries: &Patches) -> Result<Vec<Patch>> {
        let table: Vec<String> = table.iter().map(|key| (*key).to_owned()).collect();
        let source = self.layers.iter().rev().find(|layer| patches_in(&layer.table, &table).is_some());
        let locate = |(index, entry): (usize, &toml::Value)| {
            Ok(match (patch::inline_text(entry), source.and_then(|layer| layer.file.clone())) {
                (Some(_), Some(config)) => Patch::Inline { config, table: table.clone(), index },
                (Some(text), None) => Patch::Text { text },
                (None, _) => {
                    let name = entry.as_str().unwrap_or_default().trim_start_matches('@');
                    let patch = Patch::File { file: self.path("a patch", name)? };
                    patch.read()?;
                    patch
                }
            })
        };
        entries.0.iter().enumerate().map(locate).collect()
    }
}
