//! Derives every node's name, addresses, sizes and patches.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use ipnet::Ipv4Net;
use milner_model::fault::{Blame, Checked, bad_config, ensure};
use milner_model::labels::Labels;
use milner_model::spec::{DEFAULT_HOST, System, address_in};
use milner_model::validate::check_node_count;
use milner_model::{Code, Mac, Node, Patch, Result, Role, Size, names};

use super::files;
use super::vms::Group;
use crate::keys::{Config, NodeKeys, Patches, Volume};
use crate::layer::Layer;
use crate::patches::{inline_text, patches_in};

const MOST_WORKERS: u32 = 200;

/// A node that a count or a table of `[nodes]` asks for.
struct Slot<'a> {
    /// Without the cluster prefix.
    name: String,
    /// The address that its number gives it.
    ip: Option<Ipv4Addr>,
    /// Its table in `[nodes]`, with the name that it has there.
    table: Option<(&'a str, &'a NodeKeys)>,
    /// For one of `[vms]`.
    group: Option<&'a Group<'a>>,
}

/// Control planes first, and VMs last.
pub fn all(
    config: &Config,
    cluster: &str,
    cidr: Ipv4Net,
    folder: &Path,
    layers: &[Layer],
) -> Checked<Vec<Node>> {
    let groups = Group::all(config, cidr, folder)?;
    let mut slots = counted_slots(config, cidr)?;
    for group in &groups {
        let members = group.members().map(|(name, ip)| Slot {
            name,
            ip: Some(ip),
            table: None,
            group: Some(group),
        });
        slots.extend(members);
    }
    add_tables(&mut slots, config, cluster)?;

    let no_keys = NodeKeys::default();
    let mut patches = PatchFinder {
        folder,
        layers,
        found: BTreeMap::new(),
    };
    let mut nodes = Vec::new();
    for slot in slots {
        let (key, own) = slot.table.unwrap_or((&slot.name, &no_keys));
        let Some(ip) = own.ip.or(slot.ip) else {
            return Err(bad_config(
                format!("[nodes.{key}] names no node of the cluster and has no ip"),
                "name a node such as cp-1 or worker-1, or give it an ip to add a worker",
            ))
            .at(&["nodes", key][..]);
        };
        if own.absent {
            continue;
        }
        let name = format!("{cluster}-{}", slot.name);
        if let Some(group) = slot.group {
            nodes.push(
                group
                    .member(name, &slot.name, ip, own)
                    .at(&["nodes", key][..])?,
            );
        } else {
            let role = names::role_of(cluster, &name);
            let mut node = node(config, name, role, ip, own, &mut patches)?;
            node.patches
                .extend(patches.of(&["nodes", key], &own.patches)?);
            nodes.push(node);
        }
    }
    Ok(nodes)
}

/// The numbered nodes. Control planes have the addresses from 2, and workers those from 20.
fn counted_slots(config: &Config, cidr: Ipv4Net) -> Checked<Vec<Slot<'_>>> {
    let control_planes = config.control_plane.count.unwrap_or(1);
    let workers = config.workers.count.unwrap_or(control_planes.min(1));
    ensure(
        [1, 3].contains(&control_planes) || (control_planes == 0 && !config.vms.is_empty()),
        format!("control_plane.count is {control_planes}"),
        "give 1 or 3: two members survive no more failures than one, and 0 is for a config with only [vms]",
    )
    .at("control_plane.count")?;
    ensure(
        workers <= MOST_WORKERS,
        format!("workers.count is {workers}"),
        format!("give 0 to {MOST_WORKERS}"),
    )
    .at("workers.count")?;

    let mut slots = Vec::new();
    for (prefix, count, offset) in [("cp", control_planes, 1), ("worker", workers, 19)] {
        for number in 1..=count {
            slots.push(Slot {
                name: format!("{prefix}-{number}"),
                ip: Some(address_in(cidr, offset + number)),
                table: None,
                group: None,
            });
        }
    }
    Ok(slots)
}

/// Gives each table of `[nodes]` to its node, or adds the worker that it asks for.
fn add_tables<'a>(slots: &mut Vec<Slot<'a>>, config: &'a Config, cluster: &str) -> Checked {
    check_node_count(config.nodes.len()).at("nodes")?;
    let mut seen = Vec::new();
    for (key, own) in &config.nodes {
        let key = key.as_str();
        let name = match names::short(cluster, key) {
            Some(short) if slots.iter().all(|slot| slot.name != key) => short,
            _ => key,
        };
        ensure(
            !seen.contains(&name),
            format!("[nodes] has {name} twice, with and without the cluster prefix"),
            "keep one of the two tables",
        )
        .at(&["nodes", key][..])?;
        seen.push(name);

        let table = Some((key, own));
        if let Some(slot) = slots.iter_mut().find(|slot| slot.name == name) {
            slot.table = table;
            continue;
        }
        // A table beyond a role's count lies dormant, so that scaling down is one edit.
        let is_worker = is_numbered(name, "worker-");
        let is_of_a_group = config
            .vms
            .keys()
            .any(|group| is_numbered(name, &format!("{group}-")));
        if is_of_a_group || is_numbered(name, "cp-") || (is_worker && own.ip.is_none()) {
            continue;
        }
        if is_worker
            && !own.absent
            && let Some(count) = config.workers.count
        {
            return Err(bad_config(
                format!("workers.count = {count} leaves {name} out, but the ip in [nodes.{key}] asks for it"),
                "to remove the worker, add `absent = true` to that table or delete it; to have it, raise the count",
            ))
            .at(&["nodes", key, "ip"][..])
            .at("workers.count");
        }
        slots.push(Slot {
            name: name.to_owned(),
            ip: None,
            table,
            group: None,
        });
    }
    Ok(())
}

fn is_numbered(name: &str, prefix: &str) -> bool {
    name.strip_prefix(prefix)
        .is_some_and(|number| number.parse::<u32>().is_ok())
}

/// A node with its own keys over its role's. Its patches are the cluster's and the role's.
fn node(
    config: &Config,
    name: String,
    role: Role,
    ip: Ipv4Addr,
    own: &NodeKeys,
    finder: &mut PatchFinder,
) -> Checked<Node> {
    let (table, shared, default_memory) = match role {
        Role::ControlPlane => ("control_plane", &config.control_plane, Size::gib(2)),
        _ => ("workers", &config.workers, Size::gib(4)),
    };
    let mut labels = match &shared.labels {
        Some(labels) => labels.clone(),
        None if role == Role::Worker => [("node-role".into(), "worker".into())].into(),
        None => Labels::new(),
    };
    labels.extend(own.labels.clone().unwrap_or_default());
    let mut taints = shared.taints.clone();
    taints.retain(|taint| own.taints.iter().all(|own| own.id() != taint.id()));
    taints.extend(own.taints.clone());
    let (volumes, raw_volumes) = volumes(&shared.volumes, &own.volumes);
    let mut patches = finder.of(&["cluster"], &config.cluster.patches)?;
    patches.extend(finder.of(&[table], &shared.patches)?);
    Ok(Node {
        name,
        host: own
            .host
            .as_ref()
            .or(shared.host.as_ref())
            .map_or(DEFAULT_HOST, String::as_str)
            .to_owned(),
        system: System::Talos,
        role,
        ip,
        mac: own.mac.unwrap_or(Mac::for_ip(ip)),
        hostname: own.hostname.clone(),
        memory: own.memory.or(shared.memory).unwrap_or(default_memory),
        vcpus: own.vcpus.or(shared.vcpus).unwrap_or(2),
        disk: own.disk.or(shared.disk).unwrap_or(Size::gib(40)),
        labels,
        taints,
        volumes,
        raw_volumes,
        patches,
    })
}

/// The sizes of a node's own volumes and its table's, and the names of the raw ones.
pub(super) fn volumes(
    shared: &BTreeMap<String, Volume>,
    own: &BTreeMap<String, Volume>,
) -> (BTreeMap<String, Size>, BTreeSet<String>) {
    let (mut sizes, mut raw) = (BTreeMap::new(), BTreeSet::new());
    for (name, volume) in shared.iter().chain(own) {
        // A size alone leaves a raw volume raw, so that an override of it formats nothing.
        let size = match *volume {
            Volume::Size(size) => size,
            Volume::Table(table) => {
                if table.raw {
                    raw.insert(name.clone());
                } else {
                    raw.remove(name);
                }
                table.size
            }
        };
        sizes.insert(name.clone(), size);
    }
    (sizes, raw)
}

struct PatchFinder<'a> {
    folder: &'a Path,
    layers: &'a [Layer],
    /// By table, so that a file is not read again for every node.
    found: BTreeMap<Vec<String>, Vec<Patch>>,
}

impl PatchFinder<'_> {
    /// The patches that the `entries` of the table at `path` stand for.
    fn of(&mut self, path: &[&str], entries: &Patches) -> Checked<Vec<Patch>> {
        let table: Vec<String> = path.iter().map(ToString::to_string).collect();
        if let Some(patches) = self.found.get(&table) {
            return Ok(patches.clone());
        }
        let source = self
            .layers
            .iter()
            .rfind(|layer| patches_in(&layer.table, &table).is_some());
        let config = source.and_then(|layer| layer.file.as_ref());
        let mut patches = Vec::new();
        for (index, entry) in entries.0.iter().enumerate() {
            match (inline_text(entry), config) {
                (Some(_), Some(config)) => patches.push(Patch::Inline {
                    config: config.clone(),
                    table: table.clone(),
                    index,
                }),
                (Some(text), None) => patches.push(Patch::Text { text }),
                (None, _) => {
                    let number = index.to_string();
                    let key = [path, &["patches", &number]].concat();
                    for file in self
                        .files(entry.as_str().unwrap_or_default())
                        .at(&key[..])?
                    {
                        patches.push(Patch::File { file });
                    }
                }
            }
        }
        self.found.insert(table, patches.clone());
        Ok(patches)
    }

    fn files(&self, entry: &str) -> Result<Vec<PathBuf>> {
        let path = files::path("a patch", entry.trim_start_matches('@'), self.folder)?;
        files::texts_at(&path, milner_files::yaml_in, Code::BadPatch, "patches")
    }
}
