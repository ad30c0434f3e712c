//! Derives the members of each `[vms.NAME]`.

use std::net::Ipv4Addr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ipnet::Ipv4Net;
use milner_model::fault::{Blame, Checked, bad_config, ensure};
use milner_model::spec::{
    Checksum, CloudImage, CloudInit, DEFAULT_HOST, ImageSource, System, address_in,
};
use milner_model::validate::check_node_count;
use milner_model::{Code, Mac, Node, Result, Role, Size, names};

use super::{files, nodes};
use crate::keys::{Config, NodeKeys, Vms};

const KEY_TYPES: [&str; 3] = ["ssh-", "ecdsa-", "sk-"];

pub struct Group<'a> {
    keys: &'a Vms,
    system: CloudInit,
    count: u32,
    first_ip: Ipv4Addr,
}

impl<'a> Group<'a> {
    pub fn all(config: &'a Config, cidr: Ipv4Net, folder: &Path) -> Checked<Vec<Self>> {
        let mut groups = Vec::new();
        for (name, keys) in &config.vms {
            let count = keys.count.unwrap_or(1);
            check_node_count(count as usize).at(&["vms", name, "count"][..])?;
            groups.push(Self {
                keys,
                system: system(name, keys, folder)?,
                count,
                first_ip: keys.ip.unwrap_or(default_ip(name, cidr)),
            });
        }
        Ok(groups)
    }

    /// The short name and the address of each.
    pub fn members(&self) -> impl Iterator<Item = (String, Ipv4Addr)> {
        (0..self.count).map(|index| {
            let ip = u32::from(self.first_ip).saturating_add(index);
            (format!("{}-{}", self.system.group, index + 1), ip.into())
        })
    }

    /// A VM with its own keys over its group's.
    pub fn member(&self, name: String, short: &str, ip: Ipv4Addr, own: &NodeKeys) -> Result<Node> {
        ensure(
            own.labels.is_none() && own.taints.is_empty() && own.patches.0.is_empty(),
            format!("{short} is one of [vms], and labels, taints and patches are for Talos"),
            "remove those keys",
        )?;
        let shared = self.keys;
        let (volumes, raw_volumes) = nodes::volumes(&shared.volumes, &own.volumes);
        Ok(Node {
            name,
            host: own
                .host
                .as_deref()
                .or(shared.host.as_deref())
                .unwrap_or(DEFAULT_HOST)
                .into(),
            system: System::CloudInit(self.system.clone().into()),
            role: Role::Vm,
            ip,
            mac: own.mac.unwrap_or(Mac::for_ip(ip)),
            hostname: own.hostname.clone().or(Some(short.into())),
            memory: own.memory.or(shared.memory).unwrap_or(Size::gib(2)),
            vcpus: own.vcpus.or(shared.vcpus).unwrap_or(2),
            disk: own.disk.or(shared.disk).unwrap_or(Size::gib(40)),
            labels: Default::default(),
            taints: Vec::new(),
            volumes,
            raw_volumes,
            patches: Vec::new(),
        })
    }
}

/// From address 100 to 229 of a /24. It depends on no other group, so adding one moves no VM.
fn default_ip(group: &str, cidr: Ipv4Net) -> Ipv4Addr {
    let size = 1 << (32 - cidr.prefix_len()).min(8);
    let digest = u32::from_str_radix(&names::digest(group), 16).unwrap_or_default();
    address_in(cidr, (100 + digest % 130) * size / 256)
}

fn system(group: &str, keys: &Vms, folder: &Path) -> Checked<CloudInit> {
    let mut system = CloudInit {
        group: group.into(),
        image: image(group, keys, folder).at(&["vms", group, "image"][..])?,
        user: keys.user.as_deref().unwrap_or("milner").trim().into(),
        ssh_keys: Vec::new(),
        identities: Vec::new(),
        user_data: None,
    };
    for entry in &keys.ssh_keys {
        let (lines, identity) =
            public_keys(group, entry, folder).at(&["vms", group, "ssh_keys"][..])?;
        system.ssh_keys.extend(lines);
        system.identities.extend(identity);
    }
    if let Some(typed) = &keys.user_data {
        let (key, at) = (
            format!("vms.{group}.user_data"),
            &["vms", group, "user_data"][..],
        );
        // It is not quoted, since it may hold a secret.
        ensure(
            !(typed.trim().contains('\n') || typed.contains(": ") || typed.starts_with('#')),
            format!("{key} is not the name of a file"),
            "put that text into a file, and give its name",
        )
        .at(at)?;
        let file = files::path(&key, typed, folder).at(at)?;
        files::check_text(&file, Code::BadUserData, &key).at(at)?;
        system.user_data = Some(file);
    }
    Ok(system)
}

fn image(group: &str, keys: &Vms, folder: &Path) -> Result<CloudImage> {
    let key = format!("vms.{group}.image");
    let source = match keys.image.as_deref().map(str::trim) {
        Some(url) if url.contains("://") => ImageSource::Url(url.into()),
        Some(path) => ImageSource::File(files::path(&key, path, folder)?),
        None => {
            return Err(bad_config(
                format!("{key} is missing"),
                "give the URL or the file of a cloud image",
            ));
        }
    };
    let checksum = keys.sha256.as_deref().map(str::trim).map(|typed| {
        if typed.contains("://") {
            Checksum::List(typed.into())
        } else {
            Checksum::Sum(typed.trim_start_matches("sha256:").to_lowercase())
        }
    });
    let identity = match (&checksum, &source) {
        (Some(Checksum::Sum(hash)), _) => hash.clone(),
        (_, ImageSource::Url(url)) => format!(
            "{url} {}",
            keys.sha256.as_deref().unwrap_or_default().trim()
        ),
        // A file that is missing is for `milner-image` to report.
        (_, ImageSource::File(path)) => {
            let (length, time) = path
                .metadata()
                .map(|it| (it.len(), it.mtime()))
                .unwrap_or_default();
            format!("{} {length} {time}", path.display())
        }
    };
    Ok(CloudImage {
        id: names::digest(&identity),
        source,
        checksum,
    })
}

/// The keys that an entry stands for, and the private key beside its file.
fn public_keys(group: &str, entry: &str, folder: &Path) -> Result<(Vec<String>, Option<PathBuf>)> {
    let key = format!("vms.{group}.ssh_keys");
    let is_a_key =
        |line: &str| line.contains(" AAAA") && KEY_TYPES.iter().any(|it| line.contains(it));
    // Nothing is quoted, since it may be the private key.
    let not_public = |what: String| {
        bad_config(
            format!("{what} is not a public SSH key"),
            "give the file that ends in .pub, or its line",
        )
    };
    if entry.contains("PRIVATE KEY") {
        return Err(not_public(format!("an entry of {key}")));
    }
    if is_a_key(entry) {
        return Ok((key_lines(entry), None));
    }
    let file = files::path(&key, entry, folder)?;
    let lines = key_lines(&files::text(&file, Code::BadConfig, &key)?);
    if lines.is_empty() || !lines.iter().all(|line| is_a_key(line)) {
        return Err(not_public(file.display().to_string()));
    }
    let private = file.with_extension("");
    Ok((
        lines,
        (private != file && private.is_file()).then_some(private),
    ))
}

fn key_lines(text: &str) -> Vec<String> {
    let lines = text.lines().map(str::trim);
    lines
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .map(String::from)
        .collect()
}
