//! The node's file system, as far as List and Read show it, and `machine.files`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::{Node, State};
use crate::domain::Drive;
use crate::etcd;

pub const KUBELET_CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
const ETCD_DATA: &str = "/var/lib/etcd";
const CRI_CUSTOMIZATION: &str = "/etc/cri/conf.d/20-customization.part";
/// Files of the root file system that a config may replace or extend.
const STOCK_FILES: &[&str] = &[
    "/etc/hosts",
    "/etc/nfsmount.conf",
    "/etc/ssl/certs/ca-certificates.crt",
];

#[derive(Clone)]
pub enum Entry {
    Folder,
    File(String),
    /// A file on a user volume, and where the lab keeps it.
    Stored(PathBuf),
    Link,
}

/// Writes `machine.files`, as Talos does at boot and at no other time.
pub fn write_configured(node: &Node) -> Result<()> {
    for file in node
        .config()
        .iter()
        .flat_map(|config| &config.machine.files)
    {
        let path = &file.path;
        let in_var = path.starts_with("/var/");
        let old = node.state().disk.files.get(path).cloned();
        let content = if file.op == "create" {
            ensure!(
                in_var || path == CRI_CUSTOMIZATION,
                "create operation not allowed outside of /var: {path:?}"
            );
            file.content.clone()
        } else {
            ensure!(
                matches!(file.op.as_str(), "append" | "overwrite"),
                "unknown operation for file {path:?}"
            );
            ensure!(
                old.is_some() || STOCK_FILES.contains(&path.as_str()),
                "file must exist: {path:?}"
            );
            let kept = if file.op == "append" {
                format!("{}\n", old.unwrap_or_default())
            } else {
                String::new()
            };
            kept + &file.content
        };
        node.update(|state| {
            let files = if in_var {
                &mut state.disk.files
            } else {
                &mut state.overlay
            };
            files.insert(path.clone(), content);
        });
    }
    Ok(())
}

/// What the firmware and the kernel keep for themselves, roughly.
fn usable_kib(memory_kib: u64) -> u64 {
    memory_kib.saturating_sub(memory_kib / 40 + (64 << 10))
}

fn mounts(node: &Node, state: &State) -> String {
    let disks = node.domain.disk_paths();
    let line = |is_it: &dyn Fn(&Drive) -> bool, partition: u8, place: &str| {
        let (_, paths) = disks.iter().find(|(disk, _)| is_it(disk))?;
        Some(format!(
            "{}{partition} {place} xfs rw,seclabel,relatime,inode64,logbufs=8,logbsize=32k,noquota 0 0\n",
            paths[0]
        ))
    };
    let is_system = |disk: &Drive| node.domain.system_disk() == Some(disk);
    let var = line(&is_system, 4, "/var").filter(|_| state.started);
    let volumes = (state.volumes.iter()).filter_map(|(name, it)| {
        line(
            &|disk| !is_system(disk) && disk.serial == it.serial,
            1,
            &format!("/var/mnt/{name}"),
        )
    });
    ["/dev/loop0 / squashfs ro,seclabel,relatime 0 0\n".to_owned()]
        .into_iter()
        .chain(var)
        .chain(volumes)
        .collect()
}

/// Adds what is at `real` in the lab, and everything below it, as `path`.
fn add_real(tree: &mut BTreeMap<String, Entry>, path: String, real: &Path) {
    let entry = if real.is_symlink() {
        Entry::Link
    } else if real.is_file() {
        Entry::Stored(real.to_owned())
    } else if let Ok(children) = fs::read_dir(real) {
        for child in children.flatten() {
            let below = format!("{path}/{}", child.file_name().display());
            add_real(tree, below, &child.path());
        }
        Entry::Folder
    } else {
        return;
    };
    tree.insert(path, entry);
}

/// Why `path`, which is not in `tree`, cannot be looked up.
pub fn why_missing(tree: &BTreeMap<String, Entry>, path: &str) -> &'static str {
    let is_file = |above: &Path| {
        let entry = tree.get(above.to_string_lossy().as_ref());
        matches!(entry, Some(Entry::File(_) | Entry::Stored(_)))
    };
    if Path::new(path).ancestors().any(is_file) {
        "not a directory"
    } else {
        "no such file or directory"
    }
}

/// Every path that exists now.
pub fn tree(node: &Node) -> BTreeMap<String, Entry> {
    let state = node.state();
    let file = |(path, text): (&String, &String)| (path.clone(), Entry::File(text.clone()));
    let mut tree: BTreeMap<_, _> = state.overlay.iter().map(file).collect();
    tree.insert(
        "/proc/sys/kernel/random/boot_id".into(),
        Entry::File(format!("{}\n", node.boot_id)),
    );
    let memory = format!(
        "MemTotal:       {:>8} kB\n",
        usable_kib(node.domain.memory_kib)
    );
    tree.insert("/proc/meminfo".into(), Entry::File(memory));
    tree.insert("/proc/mounts".into(), Entry::File(mounts(node, &state)));
    let links = node
        .domain
        .disk_paths()
        .into_iter()
        .flat_map(|(_, paths)| paths.into_iter().skip(1));
    tree.extend(links.map(|link| (link, Entry::Link)));
    tree.insert("/var".into(), Entry::Folder);
    if state.started {
        tree.extend(state.disk.files.iter().map(file));
        tree.insert("/var/lib/kubelet".into(), Entry::Folder);
        for (name, volume) in &state.volumes {
            add_real(&mut tree, format!("/var/mnt/{name}"), &volume.folder);
        }
        if let Ok(entries) = fs::read_dir(etcd::data_folder(node)) {
            tree.insert(ETCD_DATA.into(), Entry::Folder);
            tree.extend(entries.flatten().map(|entry| {
                (
                    format!("{ETCD_DATA}/{}", entry.file_name().display()),
                    Entry::Folder,
                )
            }));
        }
    }
    let parents = tree
        .keys()
        .flat_map(|path| Path::new(path).ancestors().skip(1));
    let parents: Vec<_> = parents
        .map(|parent| (parent.display().to_string(), Entry::Folder))
        .collect();
    tree.extend(parents);
    tree
}
