//! The rules that a document obeys, whether it came from a config or from a stranger.

mod apps;
mod hosts;
mod nodes;
mod publish;
mod vms;

use std::path::{Component, Path};

pub use nodes::check_node_count;
use url::Url;

use crate::backup::Periods;
use crate::fault::{Blame, Checked, ensure};
use crate::names::LABEL_RULE;
use crate::spec::{Backup, Cluster, Network, Schematic};
use crate::{Boot, Image, Minor, ResolvedImage, Result, Spec, Status, names};

impl Spec {
    pub fn validate(&self) -> Result<()> {
        self.check().map_err(|fault| *fault.error)
    }

    /// As [`Spec::validate`], with the keys of the config that are to blame.
    pub fn check(&self) -> Checked {
        check_cluster(&self.cluster)?;
        hosts::check_all(self)?;
        check_image(&self.image)?;
        check_network(&self.network)?;
        check_backup(&self.backup)?;
        vms::check_all(self)?;
        nodes::check_all(self)?;
        publish::check_all(self)?;
        apps::check_all(self)
    }
}

impl Status {
    /// Checks what a document says was seen, against its spec.
    pub fn validate(&self, spec: &Spec) -> Result<()> {
        for node in &self.retired {
            let name = &node.name;
            nodes::check_name(spec, name, node.role).map_err(|fault| *fault.error)?;
            let namesakes = self.retired.iter().filter(|other| other.name == *name);
            ensure(
                namesakes.count() == 1 && spec.node(name).is_none(),
                format!("{name} is listed twice"),
                "list each node once",
            )?;
        }
        for image in &self.cloud_images {
            check_sha256("image.cloud.sha256", &image.sha256)?;
        }
        self.images
            .iter()
            .try_for_each(|image| check_resolved_image(image, spec))
    }
}

fn check_cluster(cluster: &Cluster) -> Checked {
    ensure(
        names::is_label(&cluster.name) && cluster.name.len() <= 40,
        format!("cluster.name is {:?}", cluster.name),
        format!("{LABEL_RULE}, at most 40"),
    )
    .at("cluster.name")?;
    ensure(
        cluster.talos_version.minor() >= Minor::OLDEST,
        format!("cluster.talos_version is {}", cluster.talos_version),
        format!("milner supports Talos {} and newer", Minor::OLDEST),
    )
    .at("cluster.talos_version")?;
    check_path("cluster.secrets_dir", &cluster.secrets_dir)?;
    for path in &cluster.manifests {
        check_path("cluster.manifests", path)?;
    }
    Ok(())
}

fn check_image(image: &Image) -> Checked {
    // The URL is not quoted, in case it holds a password.
    ensure(
        Url::parse(&image.factory).is_ok_and(is_plain_http),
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
    check_lines("image.extensions", &image.extensions)?;
    check_lines("image.kernel_args", &image.kernel_args)?;
    ensure(
        image.iso.is_none() || image.boot == Boot::Iso,
        "image.iso names an ISO, but with image.boot = \"disk\" new nodes boot none",
        "remove one of the two keys",
    )
    .at("image.iso")?;
    if let Some(hash) = &image.sha256 {
        check_sha256("image.sha256", hash).at("image.sha256")?;
    }
    if let Some(Schematic::Id(id)) = &image.schematic {
        check_sha256("image.schematic", id).at("image.schematic")?;
    }
    Ok(())
}

fn check_resolved_image(image: &ResolvedImage, spec: &Spec) -> Result<()> {
    check_sha256("image.resolved.sha256", &image.sha256)?;
    check_sha256("image.resolved.schematic_id", &image.schematic_id)?;
    ensure(
        image.boot == spec.image.boot,
        "image.resolved is for another image.boot",
        "run `milner-image fetch` after changing it",
    )?;
    ensure(
        image.version == spec.cluster.talos_version
            && spec.hosts().any(|host| host.arch == image.arch),
        "image.resolved is for another Talos version or architecture",
        "run `milner-image fetch` after changing them",
    )
}

fn check_network(network: &Network) -> Checked {
    let Network { name, cidr, .. } = network;
    check_object_name("network.name", name, 64)?;
    check_object_name("network.bridge", &network.bridge, names::BRIDGE_MAX)?;
    ensure(
        !(name.starts_with("milner-") && name.ends_with("-record")),
        format!("network.name is {name}, the name of a cluster's record"),
        "choose another name",
    )
    .at("network.name")?;
    ensure(
        *cidr == cidr.trunc(),
        format!("network.cidr is {cidr}, an address inside a subnet"),
        format!("write \"{}\"", cidr.trunc()),
    )
    .at("network.cidr")?;
    // "This network", loopback, link-local, and multicast with all above it.
    let is_special = matches!(
        cidr.network().octets(),
        [0 | 127 | 224.., ..] | [169, 254, ..]
    );
    ensure(
        (16..=29).contains(&cidr.prefix_len()) && !is_special,
        format!("network.cidr is {cidr}"),
        "give a private subnet between /16 and /29, such as \"10.5.0.0/24\"",
    )
    .at("network.cidr")?;
    if let Some(vip) = network.vip {
        nodes::check_address(network, "network.vip", vip)
            .at("network.vip")
            .at("network.cidr")?;
    }
    Ok(())
}

fn check_backup(backup: &Backup) -> Checked {
    if let Some(dir) = &backup.dir {
        check_path("backup.dir", dir)?;
    }
    ensure(
        backup.keep.periods() != Periods::default(),
        "backup.keep is 0",
        "keep at least 1 archive",
    )
    .at("backup.keep")?;
    if let Some(repository) = &backup.repository {
        let url = repository
            .split_once(':')
            .and_then(|(_, rest)| Url::parse(rest).ok());
        ensure(
            is_a_line(repository) && url.is_none_or(|url| url.password().is_none()),
            "backup.repository has a password or a line break in it",
            "give the password in restic's own variable, such as RESTIC_REST_PASSWORD",
        )
        .at("backup.repository")?;
    }
    for (index, key) in backup.recipients.iter().enumerate() {
        // It is not quoted, in case it is the secret half.
        ensure(
            is_age_recipient(key),
            format!(
                "entry {} of backup.recipients is not a public age key, or is mistyped",
                index + 1
            ),
            "give the line that starts with age1, as `age-keygen -y KEYFILE` prints it",
        )
        .at(("backup.recipients", index))?;
    }
    Ok(())
}

fn check_path(key: &str, path: &Path) -> Checked {
    let is_plain = path.is_absolute()
        && path.components().all(|part| part != Component::ParentDir)
        && path.to_str().is_some_and(is_a_line);
    ensure(
        is_plain,
        format!("{key} is {path:?}"),
        "give an absolute path without `..` or control characters",
    )
    .at(key)
}

fn check_object_name(key: &str, name: &str, longest: usize) -> Checked {
    ensure(
        names::is_plain(name, longest),
        format!("{key} is {name:?}"),
        format!("use at most {longest} letters, digits, `-`, `_` and `.`"),
    )
    .at(key)
}

fn check_lines(key: &str, values: &[String]) -> Checked {
    for (index, value) in values.iter().enumerate() {
        ensure(
            is_a_line(value),
            format!("{key} holds {value:?}"),
            "give each entry one line of text",
        )
        .at((key, index))?;
    }
    Ok(())
}

fn is_hex(text: &str) -> bool {
    text.bytes()
        .all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
}

fn check_sha256(key: &str, hash: &str) -> Result<()> {
    ensure(
        hash.len() == 64 && is_hex(hash),
        format!("{key} is {hash:?}"),
        "give 64 hex digits",
    )
}

fn is_a_line(text: &str) -> bool {
    !text.trim().is_empty() && !text.contains(char::is_control)
}

pub fn is_plain_http(url: Url) -> bool {
    matches!(url.scheme(), "http" | "https")
        && url.username().is_empty()
        && url.password().is_none()
}

/// Whether it is a native age recipient. The newer kinds, `age1KIND1...`, are for the age library to judge.
fn is_age_recipient(text: &str) -> bool {
    use bech32::primitives::decode::{CheckedHrpstring, UncheckedHrpstring};
    match UncheckedHrpstring::new(text).map(|parts| parts.hrp().to_lowercase()) {
        Ok(kind) if kind == "age" => CheckedHrpstring::new::<bech32::Bech32>(text)
            .is_ok_and(|key| key.byte_iter().count() == 32),
        // An X25519 key has 62 characters, and one typed with a 1 for an l would look like another kind.
        Ok(kind) => kind.starts_with("age1") && text.len() != 62,
        Err(_) => false,
    }
}
