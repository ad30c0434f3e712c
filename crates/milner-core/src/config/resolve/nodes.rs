//! Derives every node's name, addresses, sizes and patches.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use super::{Resolver, readable};
use crate::config::keys::{self, NodeKeys, Patches};
use crate::config::patches_in;
use crate::document::{Extra, address_in};
use crate::fault::{Blame, Checked, ensure};
use crate::labels::Labels;
use crate::validate::check_node_count;
use crate::{Error, Mac, Node, Patch, Role, Size, files, names, patch};

const MOST_WORKERS: u32 = 200;

/// The patches of each table so far, so that a file is not read again for every node.
type Seen = BTreeMap<Vec<String>, Vec<Patch>>;

impl Resolver<'_> {
    pub(super) fn nodes(&self) -> Checked<Vec<Node>> {
        let control_planes = self.config.control_plane.count.unwrap_or(1);
        let workers = self.config.workers.count.unwrap_or(1);
        ensure(
            [1, 3].contains(&control_planes),
            format!("control_plane.count is {control_planes}"),
            "give 1 or 3: two members survive no more failures than one",
        )
        .at("control_plane.count")?;
        ensure(workers <= MOST_WORKERS, format!("workers.count is {workers}"), format!("give 0 to {MOST_WORKERS}"))
            .at("workers.count")?;
        check_node_count(self.config.nodes.len()).at("nodes")?;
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
            )
            .at(&["nodes", key.as_str()][..])?;
            // An override beyond a role's count lies dormant, so that scaling down is one edit.
            let numbered = |prefix| short.strip_prefix(prefix).is_some_and(|n: &str| n.parse::<u32>().is_ok());
            if !is_slot(short) && !numbered("cp-") && (keys.ip.is_some() || !numbered("worker-")) {
                let is_counted_out = numbered("worker-") && self.config.workers.count.is_some() && !keys.absent;
                ensure(
                    !is_counted_out,
                    format!("workers.count = {workers} leaves {short} out, but the ip in [nodes.{key}] asks for it"),
                    "to remove the worker, add `absent = true` to that table or delete it; to have it, raise the count",
                )
                .at(&["nodes", key.as_str(), "ip"][..])
                .at("workers.count")?;
                slots.push((short.to_owned(), None));
            }
        }

        let no_keys = NodeKeys::default();
        let (mut nodes, mut seen) = (Vec::new(), Seen::new());
        for (short, derived) in slots {
            let (key, keys) = overrides.get(short.as_str()).copied().unwrap_or((&short, &no_keys));
            let Some(ip) = keys.ip.or(derived) else {
                return Err(Error::input(
                    "bad-config",
                    format!("[nodes.{key}] names no node of the cluster and has no ip"),
                    "name a node such as cp-1 or worker-1, or give it an ip to add a worker",
                ))
                .at(&["nodes", key][..]);
            };
            if !keys.absent {
                nodes.push(self.node(format!("{}-{short}", self.name), ip, key, keys, &mut seen)?);
            }
        }
        Ok(nodes)
    }

    fn node(&self, name: String, ip: Ipv4Addr, key: &str, own: &NodeKeys, seen: &mut Seen) -> Checked<Node> {
        let role = names::role_of(self.name, &name);
        let (table, shared, memory, labels): (_, &keys::RoleKeys, _, _) = match role {
            Role::ControlPlane => ("control_plane", &self.config.control_plane, Size::gib(2), Labels::new()),
            Role::Worker => {
                ("workers", &self.config.workers, Size::gib(4), [("node-role".into(), "worker".into())].into())
            }
        };
        let mut labels = shared.labels.clone().unwrap_or(labels);
        labels.extend(own.labels.clone().unwrap_or_default());
        let mut patches = self.patches(&["cluster"], &self.config.cluster.patches, seen)?;
        patches.extend(self.patches(&[table], &shared.patches, seen)?);
        patches.extend(self.patches(&["nodes", key], &own.patches, seen)?);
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

    fn patches(&self, at: &[&str], entries: &Patches, seen: &mut Seen) -> Checked<Vec<Patch>> {
        let table: Vec<String> = at.iter().map(|key| (*key).to_owned()).collect();
        if let Some(patches) = seen.get(&table) {
            return Ok(patches.clone());
        }
        let source = self.layers.iter().rev().find(|layer| patches_in(&layer.table, &table).is_some());
        let mut patches = Vec::new();
        for (index, entry) in entries.0.iter().enumerate() {
            match (patch::inline_text(entry), source.and_then(|layer| layer.file.clone())) {
                (Some(_), Some(config)) => patches.push(Patch::Inline { config, table: table.clone(), index }),
                (Some(text), None) => patches.push(Patch::Text { text }),
                (None, _) => {
                    let path = self.path("a patch", entry.as_str().unwrap_or_default().trim_start_matches('@'));
                    let found = path.and_then(|path| readable(&path, files::yaml_in, "bad-patch", "patches"));
                    let found = found.at(&[at, &["patches", &index.to_string()]].concat()[..])?;
                    patches.extend(found.into_iter().map(|file| Patch::File { file }));
                }
            }
        }
        seen.insert(table, patches.clone());
        Ok(patches)
    }
}
