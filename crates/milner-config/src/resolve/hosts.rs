//! Fills in each host's defaults.

use std::path::Path;

use milner_model::fault::{Blame, Checked, bad_config, ensure};
use milner_model::spec::{DEFAULT_HOST, Host};
use milner_model::{Arch, names};

use crate::keys::{self, Config};

pub fn others(config: &Config, cluster: &str, folder: &Path) -> Checked<Vec<Host>> {
    let tables = config.hosts.iter();
    tables
        .map(|(name, keys)| one(name, keys, cluster, folder))
        .collect()
}

pub fn one(name: &str, keys: &keys::Host, cluster: &str, folder: &Path) -> Checked<Host> {
    let Some(arch) = keys.arch.or(Arch::native()) else {
        let message = format!("Talos does not run on {}", std::env::consts::ARCH);
        return Err(bad_config(message, "set host.arch to \"amd64\" or \"arm64\"").into());
    };
    let suffix = match cluster {
        names::DEFAULT_CLUSTER => String::new(),
        _ => format!("-{cluster}"),
    };
    let default_uri = match name {
        DEFAULT_HOST => "qemu:///system".into(),
        _ => format!("qemu+ssh://{name}/system"),
    };
    let mut host = Host {
        name: name.to_owned(),
        uri: keys.uri.clone().unwrap_or(default_uri),
        address: keys.address,
        data_root: "/var/lib/libvirt".into(),
        arch,
        arch_is_a_guess: false,
        accel: keys.accel,
        overcommit: keys.overcommit,
        pool: keys.pool.clone().unwrap_or(format!("talos-images{suffix}")),
        volume_pool: keys
            .volume_pool
            .clone()
            .unwrap_or(format!("talos-volumes{suffix}")),
        number: 0,
        is_retired: false,
    };
    let is_remote = host.remote().is_some();
    host.arch_is_a_guess = is_remote && keys.arch.is_none();
    if let Some(data_root) = &keys.data_root {
        let key = &*format!("{}.data_root", host.table());
        ensure(
            !is_remote || data_root.starts_with('/'),
            format!("{key} is {data_root:?}, on another machine"),
            "write the whole path, from /",
        )
        .at(key)?;
        host.data_root = super::path(key, data_root, folder)?;
    }
    Ok(host)
}
