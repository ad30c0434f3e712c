//! Fills in the defaults, and finds the files that the config names.

mod nodes;

use std::collections::BTreeSet;
use std::io;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use ipnet::Ipv4Net;

use super::Layer;
use super::keys::{Config, Vip};
use crate::document::{API_VERSION, Backup, Cluster, Extra, Host, KIND, Network, Schematic, address_in};
use crate::fault::{Blame, Checked, ensure};
use crate::{Arch, Document, Error, Image, Patch, Result, files, names};

const DEFAULT_CIDR: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 5, 0, 0), 24);
const VIP_INDEX: u32 = 10;

struct Resolver<'a> {
    config: &'a Config,
    name: &'a str,
    cidr: Ipv4Net,
    folder: &'a Path,
    layers: &'a [Layer],
}

pub(super) fn document(config: Config, folder: &Path, layers: &[Layer]) -> Checked<Document> {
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
    let (manifests, manifest_files) = resolver.manifests()?;
    let named: BTreeSet<&PathBuf> = patches.chain(schematic).chain(&image.ca).chain(&manifest_files).collect();
    Ok(Document {
        api_version: API_VERSION.into(),
        kind: KIND.into(),
        files: layers.iter().filter_map(|layer| layer.file.as_ref()).chain(named).cloned().collect(),
        sets: Vec::new(),
        cluster: resolver.cluster(manifests)?,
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
        unmet: Vec::new(),
        teardown: false,
        extra: Extra::new(),
    })
}

impl Resolver<'_> {
    /// The configured name, else the short default for the default cluster, else `own`.
    fn named(&self, given: &Option<String>, default: &str, own: String) -> String {
        given.clone().unwrap_or(if self.name == names::DEFAULT_CLUSTER { default.to_owned() } else { own })
    }

    fn path(&self, what: &str, text: &str) -> Result<PathBuf> {
        ensure(!text.trim().is_empty(), format!("{what} is empty"), "give a path, or leave it out")?;
        files::typed_path(text, self.folder)
    }

    fn path_at(&self, key: &str, text: &str) -> Checked<PathBuf> {
        self.path(key, text).at(key)
    }

    /// The path of a text file that must be there. `code` is that of the error if it is not.
    fn text_file(&self, key: &str, text: &str, code: &str) -> Checked<PathBuf> {
        let file = self.path_at(key, text)?;
        files::read_text(&file).map_err(|cause| unreadable(code, key, &file, &cause)).at(key)?;
        Ok(file)
    }

    /// The files and folders as they are named, and every file that they stand for.
    fn manifests(&self) -> Checked<(Vec<PathBuf>, Vec<PathBuf>)> {
        const KEY: &str = "cluster.manifests";
        let (mut named, mut all) = (Vec::new(), Vec::new());
        for (index, text) in self.config.cluster.manifests.iter().enumerate() {
            let path = self.path("a manifest", text).at((KEY, index))?;
            all.extend(readable(&path, files::yaml_tree, "bad-config", KEY).at((KEY, index))?);
            named.push(path);
        }
        Ok((named, all))
    }

    fn cluster(&self, manifests: Vec<PathBuf>) -> Checked<Cluster> {
        let keys = &self.config.cluster;
        let drain = keys.drain_timeout.as_deref().unwrap_or("5m");
        let drain = humantime::parse_duration(drain)
            .map_err(|_| {
                Error::input(
                    "bad-config",
                    format!("cluster.drain_timeout is {drain:?}"),
                    "write it like \"90s\" or \"5m\"",
                )
            })
            .at("cluster.drain_timeout")?;
        let default_dir = format!("$XDG_DATA_HOME/milner/{}", self.name);
        Ok(Cluster {
            name: self.name.to_owned(),
            talos_version: keys.talos_version.clone().unwrap_or_default(),
            talos_version_is_default: keys.talos_version.is_none(),
            kubernetes_version: keys.kubernetes_version.clone(),
            endpoint: keys.endpoint.clone(),
            secrets_dir: self.path_at("cluster.secrets_dir", keys.secrets_dir.as_ref().unwrap_or(&default_dir))?,
            drain_seconds: drain.as_secs(),
            manifests,
            live: None,
            extra: Extra::new(),
        })
    }

    fn host(&self) -> Checked<Host> {
        let keys = &self.config.host;
        let arch = keys.arch.or(Arch::native()).ok_or_else(|| {
            let message = format!("Talos does not run on {}", std::env::consts::ARCH);
            Error::input("bad-config", message, "set host.arch to \"amd64\" or \"arm64\"")
        })?;
        Ok(Host {
            uri: keys.uri.clone().unwrap_or_else(|| "qemu:///system".into()),
            data_root: self.path_at("host.data_root", keys.data_root.as_deref().unwrap_or("/var/lib/libvirt"))?,
            arch,
            accel: keys.accel,
            overcommit: keys.overcommit,
            pool: self.named(&keys.pool, "talos-images", format!("talos-images-{}", self.name)),
            volume_pool: self.named(&keys.volume_pool, "talos-volumes", format!("talos-volumes-{}", self.name)),
            extra: Extra::new(),
        })
    }

    fn image(&self) -> Checked<Image> {
        let keys = &self.config.image;
        let from_env = std::env::var("MILNER_FACTORY_URL").ok().filter(|url| !url.is_empty());
        let factory = keys.factory.clone().or(from_env).unwrap_or_else(|| "https://factory.talos.dev".into());
        let schematic = match keys.schematic.as_deref().map(str::trim) {
            Some(id) if id.len() >= 32 && id.bytes().all(|b| b.is_ascii_hexdigit()) => {
                Some(Schematic::Id(id.to_lowercase()))
            }
            Some(file) => Some(Schematic::File(self.text_file("image.schematic", file, "bad-schematic")?)),
            None => None,
        };
        Ok(Image {
            boot: keys.boot,
            factory: factory.trim().trim_end_matches('/').to_owned(),
            ca: keys.ca.as_ref().map(|ca| self.text_file("image.ca", ca, "bad-config")).transpose()?,
            extensions: keys.extensions.clone(),
            kernel_args: keys.kernel_args.clone(),
            schematic,
            sha256: keys.sha256.as_ref().map(|pin| pin.trim().trim_start_matches("sha256:").to_lowercase()),
            iso: keys.iso.as_ref().map(|iso| self.path_at("image.iso", iso)).transpose()?,
            resolved: None,
            extra: Extra::new(),
        })
    }

    fn backup(&self) -> Checked<Backup> {
        let keys = &self.config.backup;
        Ok(Backup {
            dir: keys.dir.as_ref().map(|dir| self.path_at("backup.dir", dir)).transpose()?,
            keep: keys.keep.unwrap_or(Backup::default().keep),
            recipients: keys.recipients.iter().map(|key| key.trim().to_owned()).collect(),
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
}

fn unreadable(code: &str, key: &str, path: &Path, cause: &io::Error) -> Error {
    let hint = format!("correct the file, or `{key}` in the config; a relative path starts at the config's folder");
    Error::input(code, format!("cannot read {}: {cause}", path.display()), hint)
}

/// The files that `expand` finds at `path`, each of which is text.
fn readable(path: &Path, expand: fn(&Path) -> io::Result<Vec<PathBuf>>, code: &str, key: &str) -> Result<Vec<PathBuf>> {
    let found = expand(path).map_err(|cause| unreadable(code, key, path, &cause))?;
    for file in &found {
        files::read_text(file).map_err(|cause| unreadable(code, key, file, &cause))?;
    }
    Ok(found)
}
