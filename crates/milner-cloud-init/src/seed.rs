//! The seed: a FAT file system that cloud-init's NoCloud source finds by its label.

use std::collections::BTreeMap;
use std::io::{self, Cursor, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fatfs::{FileSystem, FormatVolumeOptions, FsOptions};
use milner_model::spec::CloudInit;
use milner_model::{Node, Result, Scope, Size};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::user_data;

/// milner's own file, with a digest of each key that went into the seed. Only here is one of `user_data` safe.
const DIGESTS: &str = "milner-v1.json";
/// It runs at every boot, so a volume that is added or grown later needs no new seed.
const MOUNT_VOLUMES: &str = include_str!("mount-volumes.sh");
/// How cloud-init adds milner's part to the user's: lists are joined, and the user's other values stay.
const MERGE: &str = "list(append)+dict(no_replace,recurse_list)+str()";

/// It may hold secrets, so it has no `Debug`.
pub struct Seed<'a> {
    scope: Scope<'a>,
    node: &'a Node,
    system: &'a CloudInit,
    user_data: Option<String>,
}

impl<'a> Seed<'a> {
    pub fn new(scope: Scope<'a>, node: &'a Node, system: &'a CloudInit) -> Result<Self> {
        Ok(Self {
            scope: scope.on(scope.spec.host_of(node)),
            node,
            system,
            user_data: system
                .user_data
                .as_deref()
                .map(user_data::read)
                .transpose()?,
        })
    }

    pub fn image(&self, size: Size) -> io::Result<Vec<u8>> {
        let meta_data =
            json!({ "instance-id": self.node.name, "local-hostname": self.node.hostname() });
        let files = [
            ("meta-data", meta_data.to_string()),
            ("network-config", self.network().to_string()),
            ("user-data", self.multipart()),
            (DIGESTS, serde_json::to_string(&self.digests())?),
        ];
        let mut disk = Cursor::new(vec![0; size.0 as usize]);
        fatfs::format_volume(
            &mut disk,
            FormatVolumeOptions::new().volume_label(*b"CIDATA     "),
        )?;
        let file_system = FileSystem::new(&mut disk, FsOptions::new())?;
        for (name, text) in files {
            file_system
                .root_dir()
                .create_file(name)?
                .write_all(text.as_bytes())?;
        }
        file_system.unmount()?;
        Ok(disk.into_inner())
    }

    /// The keys of the config that were otherwise when an earlier seed was made. A damaged one tells of none.
    pub fn keys_changed_since(&self, image: Vec<u8>) -> Vec<String> {
        let read = || -> io::Result<BTreeMap<String, String>> {
            let file_system = FileSystem::new(Cursor::new(image), FsOptions::new())?;
            let file = file_system.root_dir().open_file(DIGESTS)?;
            Ok(serde_json::from_reader(file)?)
        };
        let earlier = read().unwrap_or_default();
        let mut changed = self.digests();
        changed.retain(|key, digest| earlier.get(*key).is_some_and(|old| old != digest));
        changed.into_keys().map(String::from).collect()
    }

    fn digests(&self) -> BTreeMap<&'static str, String> {
        let values = [
            ("hostname", json!(self.node.full_hostname())),
            ("ip", json!(self.node.ip)),
            ("network.domain", json!(self.scope.spec.network.domain)),
            ("ssh_keys", json!(self.system.ssh_keys)),
            ("user", json!(self.system.user)),
            ("user_data", json!(self.user_data)),
        ];
        values
            .map(|(key, value)| (key, hex::encode(Sha256::digest(value.to_string()))))
            .into()
    }

    fn network(&self) -> Value {
        let network = &self.scope.spec.network;
        let gateway = self.scope.host.gateway(network.cidr);
        let card = json!({
            "match": { "macaddress": self.node.mac },
            "dhcp4": false,
            // The boot would wait for a router of IPv6, which the network lacks.
            "accept-ra": false,
            "addresses": [format!("{}/{}", self.node.ip, network.cidr.prefix_len())],
            "routes": [{ "to": "0.0.0.0/0", "via": gateway }],
            "nameservers": { "addresses": [gateway], "search": Vec::from_iter(&network.domain) },
        });
        json!({ "version": 2, "ethernets": { "primary": card } })
    }

    fn cloud_config(&self) -> String {
        let (short, full) = (self.node.hostname(), self.node.full_hostname());
        let fqdn = match &self.scope.spec.network.domain {
            Some(domain) if short == full => format!("{short}.{domain}"),
            _ => full.into(),
        };
        let config = json!({
            "hostname": short,
            "fqdn": fqdn,
            "manage_etc_hosts": "localhost",
            "users": [{
                "name": self.system.user,
                "shell": "/bin/bash",
                "sudo": "ALL=(ALL) NOPASSWD:ALL",
                "ssh_authorized_keys": self.system.ssh_keys,
            }],
            "bootcmd": [["sh", "-c", format!("{MOUNT_VOLUMES}true")]],
        });
        format!("#cloud-config\n{config}\n")
    }

    /// Two parts, which cloud-init merges itself. In base64, no text of the user's can end its part.
    fn multipart(&self) -> String {
        let part = |headers: &str, text: &str| {
            let body = BASE64_STANDARD.encode(text);
            format!(
                "--part\nContent-Type: text/plain; charset=utf-8\nContent-Transfer-Encoding: base64\n{headers}\n{body}\n"
            )
        };
        let theirs = self
            .user_data
            .as_ref()
            .map(|text| part("", text))
            .unwrap_or_default();
        let ours = part(&format!("Merge-Type: {MERGE}\n"), &self.cloud_config());
        format!(
            "Content-Type: multipart/mixed; boundary=\"part\"\nMIME-Version: 1.0\n\n{theirs}{ours}--part--\n"
        )
    }
}
