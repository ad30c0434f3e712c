//! Removing things, from what the host says is ours and never from the settings.

use milner_core::{Action, Change, Document, Error, Impact, Resource, Result};

use crate::host::Host;
use crate::op::{Op, Planned};
use crate::record::{Adopted, Class, File};
use crate::{files, network, pools, rebuild};

/// These nodes' VMs and system disks.
pub fn nodes<'a>(doc: &Document, host: &Host, names: impl IntoIterator<Item = &'a String>) -> Vec<Planned> {
    let remove = |name: &String| {
        let disks = host.record.system_disks(name).into_iter().map(|file| match host.record.spares(&file) {
            true => format!("its hold on {}, which stays", file.path().display()),
            false => file.path().display().to_string(),
        });
        let parts: Vec<String> = host.own_domain(name).map(|_| "its VM".to_owned()).into_iter().chain(disks).collect();
        (!parts.is_empty()).then(|| Op::Remove.on(name, rebuild::removal(doc, name).note(parts.join(" and "))))
    };
    names.into_iter().filter_map(remove).collect()
}

/// The images and pools, once no node is left. A pool stays while it holds a persistent volume.
pub fn storage(host: &Host) -> Vec<Planned> {
    let is_kept = |file: &File| file.class == Class::Persistent && host.leftovers().all(|leftover| leftover != *file);
    let (volumes, doomed): (Vec<File>, Vec<File>) = host.record.files().map(|(file, _)| file).partition(is_kept);
    let adopted = host.record.adopted_files().filter(|(_, kind)| !matches!(kind, Adopted::Disk { .. }));
    let doomed = doomed.into_iter().filter(|file| file.node().is_none()).chain(adopted.map(|(file, _)| file));
    let discard = |file: File| {
        let change = Change::new(Action::Delete, file.resource(), file.path().display());
        Op::Discard(file).makes(change)
    };
    let pools = host.record.pools.iter().filter(|(path, _)| volumes.iter().all(|file| file.folder != **path));
    doomed.map(discard).chain(pools.map(|(path, pool)| pools::remove(path, &pool.name))).collect()
}

/// The persistent pool goes with its last volume.
pub fn empty_volume_pools(host: &Host) -> Vec<Planned> {
    host.record
        .pools
        .iter()
        .filter(|(_, it)| it.class == Class::Persistent && it.files.is_empty())
        .map(|(path, pool)| pools::remove(path, &pool.name))
        .collect()
}

/// The persistent volumes, which outlive everything.
pub fn kept_volumes(host: &Host) -> Vec<File> {
    host.record.ready_files().filter(|file| file.class == Class::Persistent).collect()
}

pub fn networks(host: &Host) -> Vec<Planned> {
    let in_use = host.own_domains().any(|domain| domain.live.is_some());
    let delete = |network: &crate::host::Network| {
        let change = Change::new(Action::Delete, Resource::Network, &network.name);
        Op::DeleteNetwork(network.name.clone()).makes(change.impact(if in_use {
            Impact::Restart
        } else {
            Impact::Safe
        }))
    };
    host.own_networks().map(delete).collect()
}

/// Refuses to remove a network that someone else's VM is running on.
pub fn check_networks(doc: &Document, host: &Host) -> Result<()> {
    host.own_networks().try_for_each(|it| network::check_no_strangers(doc, host, it))
}

/// Refuses to delete a file that someone else's VM or any overlay uses, or whose drive is missing.
pub fn check_file(host: &Host, file: &File) -> Result<()> {
    pools::check_drive(host, &file.folder)?;
    files::check_no_stranger_uses(host, file)?;
    files::images::check_no_overlay_needs(host, file)
}

/// All that `just down` removes.
pub fn everything(doc: &Document, host: &Host) -> Vec<Planned> {
    let mut planned = nodes(doc, host, &host.node_names());
    planned.extend(storage(host));
    planned.extend(networks(host));
    if host.stored_record.is_some() && kept_volumes(host).is_empty() {
        let name = milner_core::names::record_network(&host.cluster);
        planned.push(Op::SaveRecord.makes(Change::new(Action::Delete, Resource::Record, name)));
    }
    planned
}

/// The only way in which a persistent volume is ever deleted.
pub fn volume(host: &Host, name: &str) -> Result<Planned> {
    let volumes = kept_volumes(host);
    let label = name.trim_end_matches(".qcow2");
    let named = |label: &str| volumes.iter().find(|file| file.label() == label);
    let Some(file) = named(label).or_else(|| named(&format!("{}-{label}", host.cluster))) else {
        let all: Vec<&str> = volumes.iter().map(File::label).collect();
        let hint = if all.is_empty() { "it has none".to_owned() } else { format!("it has {}", all.join(", ")) };
        return Err(Error::input("unknown-volume", format!("cluster {} has no volume {name:?}", host.cluster), hint));
    };
    check_file(host, file)?;
    if let Some(domain) = host.user_of(file) {
        return Err(Error::failed(
            "volume-attached",
            format!("the volume {} is attached to {}", file.label(), domain.name),
            "take it out of the config and run `just up` first",
        ));
    }
    let change = Change::new(Action::Delete, Resource::Volume, file.label())
        .impact(Impact::Destroy)
        .note(format!("{} and all its data", file.path().display()));
    Ok(Op::DeleteVolume(file.clone()).makes(change))
}

/// Gives up the pools whose drive is missing. No file is touched, and a marker brings them back.
pub fn missing_drives(host: &Host) -> Vec<Planned> {
    let missing = host.record.pools.iter().filter(|(path, _)| pools::check_drive(host, path).is_err());
    missing
        .map(|(path, pool)| {
            let note = format!("{}, with {} files", path.display(), pool.files.len());
            let change = Change::new(Action::Forget, Resource::Pool, &pool.name).impact(Impact::Destroy).note(note);
            Op::ForgetPool(path.clone()).makes(change)
        })
        .collect()
}
