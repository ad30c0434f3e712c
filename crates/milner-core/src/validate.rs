//! The rules that a document obeys, whether it came from a config or from a stranger.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::Ipv4Addr;
use std::path::{Component, Path};

use crate::document::Schematic;
use crate::{Document, Error, Minor, Node, Result, Size, labels, names};

const LABEL_RULE: &str = "use lower-case letters, digits and inner hyphens";

pub(crate) fn ensure(holds: bool, message: impl Display, hint: impl Display) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::input("bad-config", message, hint)) }
}

fn is_sha256(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
}

fn check_path(key: &str, path: &Path) -> Result<()> {
    let plain = path.is_absolute()
        && path.components().all(|part| part != Component::ParentDir)
        && path.to_str().is_some_and(|text| !text.contains(char::is_control));
    ensure(plain, format!("{key} is {path:?}"), "give an absolute path without `..` or control characters")
}

fn check_object_name(key: &str, name: &str, longest: usize) -> Result<()> {
    let plain = name.len() <= longest
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    ensure(plain, format!("{key} is {name:?}"), format!("use at most {longest} letters, digits, `-`, `_` and `.`"))
}

fn check_unique<T: Ord + Display>(what: &str, items: impl Iterator<Item = (T, impl Display)>) -> Result<()> {
    let mut seen = BTreeMap::new();
    for (item, owner) in items {
        if let Some(first) = seen.get(&item) {
            let message = format!("{first} and {owner} have the same {what}, {item}");
            return ensure(false, message, format!("give one of them another {what}"));
        }
        seen.insert(item, owner);
    }
    Ok(())
}

impl Document {
    pub fn validate(&self) -> Result<()> {
        self.check_cluster()?;
        self.check_image()?;
        self.check_network()?;
        self.nodes.iter().try_for_each(|node| self.check_node(node))?;
        for (name, role) in self.known() {
            let cluster = &self.cluster.name;
            ensure(
                names::is_label(name) && names::short(cluster, name).is_some(),
                format!("{name:?} is not a name for a node of cluster {cluster}"),
                format!("{LABEL_RULE}, at most 63 with the prefix `{cluster}-`"),
            )?;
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
        )?;
        check_unique("name", self.known())?;
        let vip = self.network.vip.map(|vip| (vip, "the VIP"));
        check_unique("ip", self.nodes.iter().map(|node| (node.ip, node.name.as_str())).chain(vip))?;
        check_unique("mac", self.nodes.iter().map(|node| (node.mac, &node.name)))?;
        let files = self.nodes.iter().flat_map(|node| {
            let volumes = node.volumes.keys().map(|volume| names::volume_file(&node.name, volume));
            volumes.chain([names::system_disk(&node.name)]).map(|file| (file, &node.name))
        });
        check_unique("disk name", files)
    }

    fn check_cluster(&self) -> Result<()> {
        let (cluster, host) = (&self.cluster, &self.host);
        ensure(
            names::is_label(&cluster.name) && cluster.name.len() <= 40,
            format!("cluster.name is {:?}", cluster.name),
            format!("{LABEL_RULE}, at most 40"),
        )?;
        ensure(
            Minor::SUPPORTED.contains(&cluster.talos_version.minor()),
            format!("cluster.talos_version is {}", cluster.talos_version),
            format!("milner supports Talos {} to {}", Minor::SUPPORTED.start(), Minor::SUPPORTED.end()),
        )?;
        check_path("cluster.secrets_dir", &cluster.secrets_dir)?;
        check_path("host.data_root", &host.data_root)?;
        ensure(
            host.uri.contains("://") && !host.uri.contains(|c: char| c.is_control() || c.is_whitespace()),
            format!("host.uri is {:?}", host.uri),
            "give a libvirt URI such as \"qemu:///system\"",
        )?;
        ensure(
            !host.uri.ends_with("/session"),
            format!("host.uri is {}, which cannot create a NAT network", host.uri),
            "use \"qemu:///system\" and join the group libvirt",
        )?;
        check_object_name("host.pool", &host.pool, 64)?;
        check_object_name("host.volume_pool", &host.volume_pool, 64)?;
        check_unique("name", [(&host.pool, "host.pool"), (&host.volume_pool, "host.volume_pool")].into_iter())
    }

    fn check_image(&self) -> Result<()> {
        let image = &self.image;
        // The URL is not quoted, in case it holds a password.
        let plain = url::Url::parse(&image.factory).is_ok_and(|url| {
            ["http", "https"].contains(&url.scheme()) && url.username().is_empty() && url.password().is_none()
        });
        ensure(
            plain,
            "image.factory (or MILNER_FACTORY_URL) is not a plain http or https URL",
            "write it like \"https://factory.talos.dev\", without a user or password",
        )?;
        ensure(
            image.schematic.is_none() || (image.extensions.is_empty() && image.kernel_args.is_empty()),
            "image.schematic is set together with image.extensions or image.kernel_args",
            "keep one or the other: a schematic already lists its extensions and kernel arguments",
        )?;
        let id = match &image.schematic {
            Some(Schematic::Id(id)) => Some(id),
            _ => None,
        };
        let resolved = image.resolved.as_ref();
        for (key, hash) in [
            ("image.sha256", image.sha256.as_ref()),
            ("image.schematic", id),
            ("image.resolved.sha256", resolved.map(|iso| &iso.sha256)),
            ("image.resolved.schematic_id", resolved.map(|iso| &iso.schematic_id)),
        ] {
            if let Some(hash) = hash {
                ensure(is_sha256(hash), format!("{key} is {hash:?}"), "give 64 hex digits")?;
            }
        }
        ensure(
            resolved.is_none_or(|iso| iso.version == self.cluster.talos_version && iso.arch == self.host.arch),
            "image.resolved is for another Talos version or architecture",
            "run `milner-image fetch` after changing them",
        )
    }

    fn check_network(&self) -> Result<()> {
        let network = &self.network;
        check_object_name("network.name", &network.name, 64)?;
        check_object_name("network.bridge", &network.bridge, names::BRIDGE_MAX)?;
        ensure(
            !(network.name.starts_with("milner-") && network.name.ends_with("-record")),
            format!("network.name is {}, the name of a cluster's record", network.name),
            "choose another name",
        )?;
        let (cidr, first) = (network.cidr, network.cidr.network());
        ensure(
            cidr == cidr.trunc(),
            format!("network.cidr is {cidr}, an address inside a subnet"),
            format!("write \"{}\"", cidr.trunc()),
        )?;
        let special =
            first.octets()[0] == 0 || first.is_loopback() || first.is_link_local() || first.octets()[0] >= 224;
        ensure(
            (16..=29).contains(&cidr.prefix_len()) && !special,
            format!("network.cidr is {cidr}"),
            "give a private subnet between /16 and /29, such as \"10.5.0.0/24\"",
        )?;
        network.vip.map_or(Ok(()), |vip| self.check_address("network.vip", vip))
    }

    fn check_address(&self, owner: &str, ip: Ipv4Addr) -> Result<()> {
        let (cidr, gateway) = (self.network.cidr, self.network.gateway());
        ensure(
            ip > gateway && ip < cidr.broadcast(),
            format!("{owner} would have the address {ip}, which is not free in {cidr}"),
            format!("give it an address between {gateway} and {}, or widen network.cidr", cidr.broadcast()),
        )
    }

    fn check_node(&self, node: &Node) -> Result<()> {
        let name = &node.name;
        let check_size = |key: &str, size: Size, least: Size| {
            ensure(
                size >= least && size.is_whole_mib(),
                format!("{key} of {name} is {size}"),
                format!("give at least {least}, in whole MiB"),
            )
        };
        self.check_address(name, node.ip)?;
        ensure(
            node.mac.suits_a_guest(),
            format!("mac of {name} is {}, which a guest cannot use", node.mac),
            "give one that starts with 52:54",
        )?;
        ensure((1..=255).contains(&node.vcpus), format!("vcpus of {name} is {}", node.vcpus), "give 1 to 255")?;
        check_size("memory", node.memory, Size::mib(512))?;
        check_size("disk", node.disk, Size::gib(5))?;
        for (volume, size) in &node.volumes {
            ensure(
                names::is_label(volume) && volume.len() <= 34 && volume != "disk",
                format!("{name} has a volume named {volume:?}"),
                format!("{LABEL_RULE}, at most 34, and not \"disk\""),
            )?;
            // XFS, which Talos puts on it, needs 300 MB.
            check_size(&format!("volume {volume}"), *size, Size::mib(512))?;
        }
        // Disks are named vda to vdz.
        ensure(node.volumes.len() <= 25, format!("{name} has {} volumes", node.volumes.len()), "give it at most 25")?;
        node.labels.iter().try_for_each(|(key, value)| {
            ensure(
                labels::is_valid(key, value),
                format!("{name} has the label {key:?} = {value:?}, which Kubernetes refuses"),
                "use at most 63 letters, digits and inner `-`, `_` and `.`; a key may start with `domain/`",
            )
        })
    }
}
