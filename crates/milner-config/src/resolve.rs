//! Fills in the defaults, which turns the keys of a config into a spec.

mod charts;
mod files;
mod hosts;
mod nodes;
mod publish;
mod vms;

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use ipnet::Ipv4Net;
use milner_model::fault::{Blame, Checked, bad_config};
use milner_model::spec::{Backup, Cluster, DEFAULT_HOST, Network, Schematic, Storage, address_in};
use milner_model::{Code, Image, Node, Patch, Spec, names};

use crate::keys::{self, Config, Vip};
use crate::layer::Layer;

const DEFAULT_CIDR: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 5, 0, 0), 24);
const VIP_INDEX: u32 = 10;

/// `config` is the `layers` merged. Relative paths start at `folder`.
pub fn spec(config: &Config, folder: &Path, layers: &[Layer], sets: &[String]) -> Checked<Spec> {
    let name = config
        .cluster
        .name
        .as_deref()
        .unwrap_or(names::DEFAULT_CLUSTER);
    let network = network(config, name);
    let everyone = nodes::all(config, name, network.cidr, folder, layers)?;
    let publish = publish::all(&config.publish, name, &everyone)?;
    let image = image(&config.image, folder)?;

    let mut named = files_of(&everyone, &image);
    let (vms, nodes) = everyone
        .into_iter()
        .partition(|node| node.cloud_init().is_some());
    let mut manifests = Vec::new();
    for (index, text) in config.cluster.manifests.iter().enumerate() {
        let key = "cluster.manifests";
        let path = files::path("a manifest", text, folder).at((key, index))?;
        let found = files::texts_at(&path, milner_files::yaml_tree, Code::BadConfig, key);
        named.extend(found.at((key, index))?);
        manifests.push(path);
    }
    let charts = charts::all(config, folder)?;
    named.extend(charts.iter().flat_map(|chart| chart.values.clone()));
    let volume = config.storage.volume.clone();
    let configs = layers.iter().filter_map(|layer| layer.file.clone());
    Ok(Spec {
        files: configs.chain(named).collect(),
        sets: sets.to_vec(),
        cluster: cluster(&config.cluster, name, folder, manifests)?,
        host: hosts::one(DEFAULT_HOST, &config.host, name, folder)?,
        other_hosts: hosts::others(config, name, folder)?,
        image,
        network,
        backup: backup(&config.backup, folder)?,
        storage: volume.map(|volume| Storage { volume }),
        charts,
        publish,
        nodes,
        vms,
        teardown: false,
    })
}

/// The patches, the user data, the schematic and the CA.
fn files_of(nodes: &[Node], image: &Image) -> BTreeSet<PathBuf> {
    let mut files = BTreeSet::from_iter(image.ca.clone());
    if let Some(Schematic::File(file)) = &image.schematic {
        files.insert(file.clone());
    }
    files.extend(
        nodes
            .iter()
            .filter_map(|node| node.cloud_init()?.user_data.clone()),
    );
    for patch in nodes.iter().flat_map(|node| &node.patches) {
        if let Patch::File { file } = patch {
            files.insert(file.clone());
        }
    }
    files
}

fn cluster(
    keys: &keys::Cluster,
    name: &str,
    folder: &Path,
    manifests: Vec<PathBuf>,
) -> Checked<Cluster> {
    let drain = seconds(
        "cluster.drain_timeout",
        keys.drain_timeout.as_deref().unwrap_or("5m"),
    )?;
    let default_dir = format!("$XDG_DATA_HOME/milner/{name}");
    let secrets_dir = keys.secrets_dir.as_ref().unwrap_or(&default_dir);
    Ok(Cluster {
        name: name.to_owned(),
        talos_version: keys.talos_version.clone().unwrap_or_default(),
        talos_version_is_default: keys.talos_version.is_none(),
        kubernetes_version: keys.kubernetes_version.clone(),
        endpoint: keys.endpoint.clone(),
        secrets_dir: path("cluster.secrets_dir", secrets_dir, folder)?,
        drain_seconds: drain,
        manifests,
    })
}

fn image(keys: &keys::Image, folder: &Path) -> Checked<Image> {
    let factory = match (&keys.factory, std::env::var("MILNER_FACTORY_URL")) {
        (Some(url), _) => url.clone(),
        (None, Ok(url)) if !url.is_empty() => url,
        _ => "https://factory.talos.dev".into(),
    };
    let schematic = match keys.schematic.as_deref().map(str::trim) {
        Some(id) if id.len() >= 32 && id.bytes().all(|b| b.is_ascii_hexdigit()) => {
            Some(Schematic::Id(id.to_lowercase()))
        }
        Some(file) => {
            let key = "image.schematic";
            let file = path(key, file, folder)?;
            files::check_text(&file, Code::BadSchematic, key).at(key)?;
            Some(Schematic::File(file))
        }
        None => None,
    };
    let ca = optional_path("image.ca", &keys.ca, folder)?;
    if let Some(ca) = &ca {
        files::check_text(ca, Code::BadConfig, "image.ca").at("image.ca")?;
    }
    let pin = keys.sha256.as_deref();
    Ok(Image {
        boot: keys.boot,
        factory: factory.trim().trim_end_matches('/').to_owned(),
        ca,
        extensions: keys.extensions.clone(),
        kernel_args: keys.kernel_args.clone(),
        schematic,
        sha256: pin.map(|pin| pin.trim().trim_start_matches("sha256:").to_lowercase()),
        iso: optional_path("image.iso", &keys.iso, folder)?,
    })
}

fn backup(keys: &keys::Backup, folder: &Path) -> Checked<Backup> {
    let recipients = keys.recipients.iter().map(|key| key.trim().to_owned());
    let max_age = keys
        .max_age
        .as_ref()
        .map(|age| seconds("backup.max_age", age));
    let repository = match keys.repository.as_deref().map(str::trim) {
        Some(remote) if is_remote(remote) => Some(remote.to_owned()),
        Some(local) => {
            let local = path(
                "backup.repository",
                local.trim_start_matches("local:"),
                folder,
            )?;
            Some(local.display().to_string())
        }
        None => None,
    };
    Ok(Backup {
        dir: optional_path("backup.dir", &keys.dir, folder)?,
        repository,
        password_file: optional_path("backup.password_file", &keys.password_file, folder)?,
        max_age_seconds: max_age.transpose()?,
        keep: keys.keep.unwrap_or(Backup::default().keep),
        recipients: recipients.collect(),
    })
}

/// Whether a repository starts with one of restic's back ends, such as `sftp:`.
fn is_remote(repository: &str) -> bool {
    let scheme = repository.split_once(':').map(|(scheme, _)| scheme);
    scheme.is_some_and(|scheme| scheme != "local" && !scheme.contains('/'))
}

fn seconds(key: &str, text: &str) -> Checked<u64> {
    match humantime::parse_duration(text) {
        Ok(time) => Ok(time.as_secs()),
        Err(_) => Err(bad_config(
            format!("{key} is {text:?}"),
            "write it like \"90s\", \"5m\" or \"26h\"",
        ))
        .at(key),
    }
}

fn network(config: &Config, cluster: &str) -> Network {
    let keys = &config.network;
    let (name, mut bridge): (String, String) = match cluster {
        names::DEFAULT_CLUSTER => ("control-plane-net".into(), "cp-bridge".into()),
        _ => (format!("{cluster}-net"), format!("{cluster}-br")),
    };
    if bridge.len() > names::BRIDGE_MAX {
        bridge = format!("{}-br", names::digest(cluster));
    }
    let cidr = keys.cidr.unwrap_or(DEFAULT_CIDR);
    let has_three = config.control_plane.count == Some(3);
    let vip = match keys.vip.unwrap_or(Vip::Switch(has_three)) {
        Vip::Switch(on) => on.then_some(address_in(cidr, VIP_INDEX)),
        Vip::At(ip) => Some(ip),
    };
    Network {
        name: keys.name.clone().unwrap_or(name),
        bridge: keys.bridge.clone().unwrap_or(bridge),
        cidr,
        vip,
        vip_is_default: keys.vip.is_none(),
        trusted_lan: keys.trusted_lan,
        domain: keys
            .domain
            .as_ref()
            .map(|it| it.trim().trim_end_matches('.').to_lowercase()),
        no_dhcp: keys.dhcp == Some(false),
    }
}

fn path(key: &str, text: &str, folder: &Path) -> Checked<PathBuf> {
    files::path(key, text, folder).at(key)
}

fn optional_path(key: &str, text: &Option<String>, folder: &Path) -> Checked<Option<PathBuf>> {
    text.as_ref()
        .map(|text| path(key, text, folder))
        .transpose()
}
