//! The rules that a document obeys, whether it came from a config or from a stranger.

mod nodes;

use std::net::Ipv4Addr;
use std::path::{Component, Path};

pub(crate) use nodes::check_node_count;

use crate::document::Schematic;
use crate::fault::{Blame, Checked, ensure};
use crate::{Document, Minor, Result, names};

const LABEL_RULE: &str = "use lower-case letters, digits and inner hyphens";

fn is_sha256(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
}

fn check_path(key: &str, path: &Path) -> Checked {
    let plain = path.is_absolute()
        && path.components().all(|part| part != Component::ParentDir)
        && path.to_str().is_some_and(|text| !text.contains(char::is_control));
    ensure(plain, format!("{key} is {path:?}"), "give an absolute path without `..` or control characters").at(key)
}

fn check_object_name(key: &str, name: &str, longest: usize) -> Checked {
    let plain = name.len() <= longest
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    ensure(plain, format!("{key} is {name:?}"), format!("use at most {longest} letters, digits, `-`, `_` and `.`"))
        .at(key)
}

fn check_uri(uri: &str) -> Result<()> {
    let is_plain = uri.contains("://") && !uri.contains(|c: char| c.is_control() || c.is_whitespace());
    let Some(url) = url::Url::parse(uri).ok().filter(|_| is_plain) else {
        return ensure(false, format!("host.uri is {uri:?}"), "give a libvirt URI such as \"qemu:///system\"");
    };
    // milner would take this machine's drives, routes and addresses for those of the other one.
    let machine = url.host_str().unwrap_or_default();
    ensure(
        machine.is_empty(),
        format!("host.uri names the machine {machine}, and milner cannot manage a remote libvirt"),
        "run milner on that machine, with \"qemu:///system\"",
    )?;
    ensure(
        url.path() != "/session",
        format!("host.uri is {uri}, which cannot create a NAT network"),
        "use \"qemu:///system\" and join the group libvirt",
    )
}

/// Whether it is a native age recipient. The newer kinds, `age1KIND1...`, are for the age library to judge.
fn is_age_recipient(text: &str) -> bool {
    use bech32::primitives::decode::{CheckedHrpstring, UncheckedHrpstring};
    match UncheckedHrpstring::new(text).map(|parts| parts.hrp().to_lowercase()) {
        Ok(kind) if kind == "age" => {
            CheckedHrpstring::new::<bech32::Bech32>(text).is_ok_and(|key| key.byte_iter().count() == 32)
        }
        // An X25519 key has 62 characters, and one typed with a 1 for an l would look like another kind.
        Ok(kind) => kind.starts_with("age1") && text.len() != 62,
        Err(_) => false,
    }
}

impl Document {
    pub fn validate(&self) -> Result<()> {
        self.check().map_err(|fault| *fault.error)
    }

    pub(crate) fn check(&self) -> Checked {
        self.check_cluster()?;
        self.check_image()?;
        self.check_network()?;
        self.check_backup()?;
        self.check_nodes()
    }

    fn check_cluster(&self) -> Checked {
        let (cluster, host) = (&self.cluster, &self.host);
        ensure(
            names::is_label(&cluster.name) && cluster.name.len() <= 40,
            format!("cluster.name is {:?}", cluster.name),
            format!("{LABEL_RULE}, at most 40"),
        )
        .at("cluster.name")?;
        ensure(
            Minor::SUPPORTED.contains(&cluster.talos_version.minor()),
            format!("cluster.talos_version is {}", cluster.talos_version),
            format!("milner supports Talos {} to {}", Minor::SUPPORTED.start(), Minor::SUPPORTED.end()),
        )
        .at("cluster.talos_version")?;
        check_path("cluster.secrets_dir", &cluster.secrets_dir)?;
        cluster.manifests.iter().try_for_each(|path| check_path("cluster.manifests", path))?;
        check_path("host.data_root", &host.data_root)?;
        check_uri(&host.uri).at("host.uri")?;
        check_object_name("host.pool", &host.pool, 64)?;
        check_object_name("host.volume_pool", &host.volume_pool, 64)?;
        ensure(
            host.pool != host.volume_pool,
            format!("host.pool and host.volume_pool have the same name, {}", host.pool),
            "give one of them another name",
        )
        .at("host.volume_pool")
        .at("host.pool")
    }

    fn check_image(&self) -> Checked {
        let image = &self.image;
        // The URL is not quoted, in case it holds a password.
        let plain = url::Url::parse(&image.factory).is_ok_and(|url| {
            ["http", "https"].contains(&url.scheme()) && url.username().is_empty() && url.password().is_none()
        });
        ensure(
            plain,
            "image.factory (or MILNER_FACTORY_URL) is not a plain http or https URL",
            "write it like \"https://factory.talos.dev\", without a user or password",
        )
        .at("image.factory")?;
        ensure(
            image.schematic.is_none() || (image.extensions.is_empty() && image.kernel_args.is_empty()),
            "image.schematic is set together with image.extensions or image.kernel_args",
            "keep one or the other: a schematic already lists its extensions and kernel arguments",
        )
        .at("image.schematic")
        .at("image.extensions")
        .at("image.kernel_args")?;
        for (key, values) in [("image.extensions", &image.extensions), ("image.kernel_args", &image.kernel_args)] {
            for (index, value) in values.iter().enumerate() {
                let is_a_line = !value.trim().is_empty() && !value.contains(char::is_control);
                ensure(is_a_line, format!("{key} holds {value:?}"), "give each entry one line of text")
                    .at((key, index))?;
            }
        }
        let id = match &image.schematic {
            Some(Schematic::Id(id)) => Some(id),
            _ => None,
        };
        ensure(
            image.iso.is_none() || image.boot == crate::Boot::Iso,
            "image.iso names an ISO, but with image.boot = \"disk\" new nodes boot none",
            "remove one of the two keys",
        )
        .at("image.iso")?;
        let resolved = image.resolved.as_ref();
        ensure(
            resolved.is_none_or(|it| it.boot == image.boot),
            "image.resolved is for another image.boot",
            "run `milner-image fetch` after changing it",
        )?;
        for (key, hash) in [
            ("image.sha256", image.sha256.as_ref()),
            ("image.schematic", id),
            ("image.resolved.sha256", resolved.map(|iso| &iso.sha256)),
            ("image.resolved.schematic_id", resolved.map(|iso| &iso.schematic_id)),
        ] {
            if let Some(hash) = hash {
                ensure(is_sha256(hash), format!("{key} is {hash:?}"), "give 64 hex digits").at(key)?;
            }
        }
        ensure(
            resolved.is_none_or(|iso| iso.version == self.cluster.talos_version && iso.arch == self.host.arch),
            "image.resolved is for another Talos version or architecture",
            "run `milner-image fetch` after changing them",
        )?;
        Ok(())
    }

    fn check_network(&self) -> Checked {
        let network = &self.network;
        check_object_name("network.name", &network.name, 64)?;
        check_object_name("network.bridge", &network.bridge, names::BRIDGE_MAX)?;
        ensure(
            !(network.name.starts_with("milner-") && network.name.ends_with("-record")),
            format!("network.name is {}, the name of a cluster's record", network.name),
            "choose another name",
        )
        .at("network.name")?;
        let (cidr, first) = (network.cidr, network.cidr.network());
        ensure(
            cidr == cidr.trunc(),
            format!("network.cidr is {cidr}, an address inside a subnet"),
            format!("write \"{}\"", cidr.trunc()),
        )
        .at("network.cidr")?;
        let special =
            first.octets()[0] == 0 || first.is_loopback() || first.is_link_local() || first.octets()[0] >= 224;
        ensure(
            (16..=29).contains(&cidr.prefix_len()) && !special,
            format!("network.cidr is {cidr}"),
            "give a private subnet between /16 and /29, such as \"10.5.0.0/24\"",
        )
        .at("network.cidr")?;
        network.vip.map_or(Ok(()), |vip| self.check_address("network.vip", vip)).at("network.vip").at("network.cidr")
    }

    fn check_address(&self, owner: &str, ip: Ipv4Addr) -> Result<()> {
        let (cidr, gateway) = (self.network.cidr, self.network.gateway());
        let problem = if cidr.contains(&ip) { "is not free in" } else { "lies outside the subnet" };
        ensure(
            ip > gateway && ip < cidr.broadcast(),
            format!("{owner} would have the address {ip}, which {problem} {cidr}"),
            format!("give it an address between {gateway} and {}, or widen network.cidr", cidr.broadcast()),
        )
    }

    fn check_backup(&self) -> Checked {
        let backup = &self.backup;
        backup.dir.iter().try_for_each(|dir| check_path("backup.dir", dir))?;
        ensure(backup.keep > 0, "backup.keep is 0", "keep at least 1 archive").at("backup.keep")?;
        backup.recipients.iter().enumerate().try_for_each(|(index, key)| {
            // It is not quoted, in case it is the secret half.
            ensure(
                is_age_recipient(key),
                format!("entry {} of backup.recipients is not a public age key, or is mistyped", index + 1),
                "give the line that starts with age1, as `age-keygen -y KEYFILE` prints it",
            )
            .at(("backup.recipients", index))
        })
    }
}
