//! Removing things, from what the host says is ours and never from the settings.

use milner_model::host::HostStatus;
use milner_model::record::{Adopted, Class, File};
use milner_model::{Action, Change, Code, Error, Impact, Resource, Result, Scope, names};

pub use crate::network::check_no_strangers as check_networks;
use crate::op::{Op, Planned};
use crate::{files, pools, rebuild};

/// These nodes' VMs and system disks.
pub fn nodes<'a>(
    scope: Scope,
    host: &HostStatus,
    names: impl IntoIterator<Item = &'a String>,
) -> Vec<Planned> {
    let mut planned = Vec::new();
    for name in names {
        let mut parts = Vec::new();
        if host.own_domain(name).is_some() {
            parts.push("its VM".to_owned());
        }
        for disk in host.record.system_disks(name) {
            if host.record.spares(&disk) {
                parts.push(format!("its hold on {disk}, which stays"));
            } else {
                parts.push(disk.to_string());
            }
        }
        if !parts.is_empty() {
            let change = rebuild::removal(scope, name).note(parts.join(" and "));
            planned.push(Op::Remove.on(name, change));
        }
    }
    planned
}

/// The images and pools, once no node is left. A pool stays while it holds a persistent volume or a kept image.
pub fn storage(host: &HostStatus) -> Vec<Planned> {
    let mut unwanted = Vec::new();
    let mut kept_folders = Vec::new();
    for (file, _) in host.record.files() {
        if file.class == Class::Persistent && !host.is_leftover(&file) {
            kept_folders.push(file.folder);
        } else if file.node().is_none() {
            unwanted.push(file);
        }
    }
    for (file, kind) in host.record.adopted_files() {
        if !matches!(kind, Adopted::Disk { .. }) {
            unwanted.push(file);
        }
    }
    for (image, _) in kept_images(host) {
        unwanted.retain(|file| *file != image);
        kept_folders.push(image.folder);
    }

    let mut planned = Vec::new();
    for file in unwanted {
        planned.push(files::discard(file, None));
    }
    for (folder, pool) in &host.record.pools {
        if !kept_folders.contains(folder) {
            planned.push(pools::remove(folder, &pool.name));
        }
    }
    planned
}

/// The persistent pool goes with its last volume.
pub fn empty_volume_pools(host: &HostStatus) -> Vec<Planned> {
    let mut planned = Vec::new();
    for (folder, pool) in &host.record.pools {
        if pool.class == Class::Persistent && pool.files.is_empty() {
            planned.push(pools::remove(folder, &pool.name));
        }
    }
    planned
}

/// The persistent volumes, which outlive everything.
pub fn kept_volumes(host: &HostStatus) -> Vec<File> {
    host.record
        .ready_files()
        .filter(|file| file.class == Class::Persistent)
        .collect()
}

/// The images that something which is not milner's needs, such as the clone of a node. Each comes with who that is.
pub fn kept_images(host: &HostStatus) -> Vec<(File, String)> {
    let mut kept = Vec::new();
    let adopted = host.record.adopted_files().map(|(file, _)| file);
    for file in host.record.ready_files().chain(adopted) {
        if file.resource() != Resource::Iso {
            continue;
        }
        if let Some(domain) = host.stranger_using(&file) {
            kept.push((file, format!("the VM {}", domain.name)));
        } else if let Some(overlay) = files::images::strangers_overlay(host, &file) {
            kept.push((file, format!("the overlay {}", overlay.name)));
        }
    }
    kept
}

pub fn networks(host: &HostStatus) -> Vec<Planned> {
    let impact = if host.runs_any() {
        Impact::Restart
    } else {
        Impact::Safe
    };
    let mut planned = Vec::new();
    for network in host.own_networks() {
        let change = Change::new(Action::Delete, Resource::Network, &network.name).impact(impact);
        planned.push(Op::DeleteNetwork(network.name.clone()).makes(change));
    }
    planned
}

/// Refuses to delete a file that someone else's VM or any overlay uses, or whose drive is missing.
pub fn check_file(host: &HostStatus, file: &File) -> Result<()> {
    host.check_drive(&file.folder)?;
    files::check_no_stranger_uses(host, file)?;
    files::images::check_no_overlay_needs(host, file)
}

/// All that `just down` removes.
pub fn everything(scope: Scope, host: &HostStatus) -> Vec<Planned> {
    let mut planned = nodes(scope, host, &host.node_names());
    planned.extend(storage(host));
    planned.extend(networks(host));
    let keeps_files = !kept_volumes(host).is_empty() || !kept_images(host).is_empty();
    if host.stored_record.is_some() && !keeps_files {
        let name = names::record_network(&host.cluster);
        planned.push(Op::SaveRecord.makes(Change::new(Action::Delete, Resource::Record, name)));
    }
    planned
}

/// The only way in which a persistent volume is ever deleted.
pub fn volume(host: &HostStatus, name: &str) -> Result<Planned> {
    let volumes = kept_volumes(host);
    let label = name.trim_end_matches(".qcow2");
    let named = |label: &str| volumes.iter().find(|file| file.label() == label);
    let Some(file) = named(label).or_else(|| named(&format!("{}-{label}", host.cluster))) else {
        let all: Vec<&str> = volumes.iter().map(File::label).collect();
        let hint = if all.is_empty() {
            "it has none".to_owned()
        } else {
            format!("it has {}", all.join(", "))
        };
        return Err(Error::input(
            Code::UnknownVolume,
            format!("cluster {} has no volume {name:?}", host.cluster),
            hint,
        ));
    };
    check_file(host, file)?;
    if let Some(domain) = host.user_of(file) {
        return Err(Error::failed(
            Code::VolumeAttached,
            format!("the volume {} is attached to {}", file.label(), domain.name),
            "take it out of the config and run `just up` first",
        ));
    }
    let change = Change::new(Action::Delete, Resource::Volume, file.label())
        .impact(Impact::Destroy)
        .note(format!("{file} and all its data"));
    Ok(Op::DeleteVolume(file.clone()).makes(change))
}

/// Gives up the pools whose drive is missing. No file is touched, and a marker brings them back.
pub fn missing_drives(host: &HostStatus) -> Vec<Planned> {
    let mut planned = Vec::new();
    for (folder, pool) in &host.record.pools {
        if host.check_drive(folder).is_err() {
            let change = Change::new(Action::Forget, Resource::Pool, &pool.name)
                .impact(Impact::Destroy)
                .note(format!(
                    "{}, with {} files",
                    folder.display(),
                    pool.files.len()
                ));
            planned.push(Op::ForgetPool(folder.clone()).makes(change));
        }
    }
    planned
}
