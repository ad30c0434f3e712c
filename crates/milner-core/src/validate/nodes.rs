//! The rules for each node, and for the nodes together.

use std::collections::BTreeMap;
use std::fmt::Display;

use super::LABEL_RULE;
use crate::fault::{Blame, Checked, Key, NodeKey, ensure};
use crate::{Document, Node, Result, Size, labels, names};

const MOST_NODES: usize = 250;
const VIP: &str = "the VIP";

pub(crate) fn check_node_count(count: usize) -> Result<()> {
    let message = format!("{count} nodes are more than the limit of {MOST_NODES}");
    ensure(count <= MOST_NODES, message, "use fewer and larger nodes, or a second cluster")
}

/// `key` tells where an owner's item is written.
fn check_unique<'a, T: Ord + Display>(
    what: &str,
    items: impl Iterator<Item = (T, &'a str)>,
    key: impl Fn(&str) -> Key,
) -> Checked {
    let mut seen = BTreeMap::<T, &str>::new();
    for (item, owner) in items {
        if let Some(&first) = seen.get(&item) {
            let message = format!("{first} and {owner} have the same {what}, {item}");
            return ensure(false, message, format!("give one of them another {what}")).at(key(owner)).at(key(first));
        }
        seen.insert(item, owner);
    }
    Ok(())
}

impl Document {
    fn key_of<'a>(&'a self, node: &'a str, path: &'a [&'a str]) -> NodeKey<'a> {
        NodeKey { cluster: &self.cluster.name, node, path }
    }

    pub(super) fn check_nodes(&self) -> Checked {
        check_node_count(self.nodes.len()).at("nodes").at("workers.count")?;
        self.nodes.iter().try_for_each(|node| self.check_node(node))?;
        for (name, role) in self.known() {
            let cluster = &self.cluster.name;
            ensure(
                names::is_label(name) && names::short(cluster, name).is_some(),
                format!("{name:?} is not a name for a node of cluster {cluster}"),
                format!("{LABEL_RULE}, at most 63 with the prefix `{cluster}-`"),
            )
            .at(self.key_of(name, &[]))?;
            ensure(
                role == names::role_of(cluster, name),
                format!("{name} cannot have the role {role}"),
                "control planes, and only they, are named cp-1 to cp-3",
            )?;
        }
        ensure(
            if self.teardown { self.nodes.is_empty() } else { self.control_planes().next().is_some() },
            if self.teardown { "a teardown lists no nodes" } else { "the cluster has no control plane" },
            "keep at least one control plane; `just down` removes the whole cluster",
        )
        .at(self.key_of(&format!("{}-cp-1", self.cluster.name), &["absent"]))?;
        self.check_clashes()
    }

    fn check_clashes(&self) -> Checked {
        let at = |path: &'static [&'static str]| {
            move |owner: &str| if owner == VIP { Key::from("network.vip") } else { self.key_of(owner, path).into() }
        };
        let nodes = || self.nodes.iter().map(|node| (node, node.name.as_str()));
        check_unique("name", self.known().map(|(name, _)| (name, name)), at(&[]))?;
        let vip = self.network.vip.map(|vip| (vip, VIP));
        check_unique("ip", nodes().map(|(node, name)| (node.ip, name)).chain(vip), at(&["ip"]))?;
        check_unique("mac", nodes().map(|(node, name)| (node.mac, name)), at(&["mac"]))?;
        check_unique("hostname", nodes().map(|(node, name)| (node.hostname(), name)), at(&["hostname"]))?;
        let files = nodes().flat_map(|(node, name)| {
            let volumes = node.volumes.keys().map(move |volume| names::volume_file(name, volume));
            volumes.chain([names::system_disk(name)]).map(move |file| (file, name))
        });
        check_unique("disk name", files, at(&["volumes"]))
    }

    fn check_node(&self, node: &Node) -> Checked {
        let name = node.name.as_str();
        let check_size = |path: &[&str], size: Size, least: Size| {
            ensure(
                size >= least && size.is_whole_mib(),
                format!("{} of {name} is {size}", path.join(".")),
                format!("give at least {least}, in whole MiB"),
            )
            .at(self.key_of(name, path))
        };
        self.check_address(name, node.ip).at(self.key_of(name, &["ip"])).at("network.cidr")?;
        ensure(
            node.mac.suits_a_guest(),
            format!("mac of {name} is {}, which a guest cannot use", node.mac),
            "give one that starts with 52:54",
        )
        .at(self.key_of(name, &["mac"]))?;
        if let Some(hostname) = &node.hostname {
            ensure(
                hostname.len() <= 253 && hostname.split('.').all(names::is_label),
                format!("hostname of {name} is {hostname:?}, which is not a DNS name"),
                format!("{LABEL_RULE}, at most 63 between dots"),
            )
            .at(self.key_of(name, &["hostname"]))?;
        }
        ensure((1..=255).contains(&node.vcpus), format!("vcpus of {name} is {}", node.vcpus), "give 1 to 255")
            .at(self.key_of(name, &["vcpus"]))?;
        check_size(&["memory"], node.memory, Size::mib(512))?;
        check_size(&["disk"], node.disk, Size::gib(5))?;
        // Disks are named vda to vdz.
        ensure(node.volumes.len() <= 25, format!("{name} has {} volumes", node.volumes.len()), "give it at most 25")
            .at(self.key_of(name, &["volumes"]))?;
        for (volume, size) in &node.volumes {
            let path = ["volumes", volume];
            ensure(
                names::is_label(volume) && volume.len() <= 34 && volume != "disk",
                format!("{name} has a volume named {volume:?}"),
                format!("{LABEL_RULE}, at most 34, and not \"disk\""),
            )
            .at(self.key_of(name, &path))?;
            // XFS, which Talos puts on it, needs 300 MB.
            check_size(&path, *size, Size::mib(512))?;
        }
        node.labels.iter().try_for_each(|(key, value)| {
            ensure(
                labels::is_valid(key, value),
                format!("{name} has the label {key:?} = {value:?}, which Kubernetes refuses"),
                "use at most 63 letters, digits and inner `-`, `_` and `.`; a key may start with `domain/`",
            )
            .at(self.key_of(name, &["labels", key]))
        })
    }
}
