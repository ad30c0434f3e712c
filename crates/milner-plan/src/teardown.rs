//! Removing things, from what the host says is ours and never from the settings.

use milner_model::host::HostStatus;
use milner_model::record::{Adopted, Class, File};
use milner_model::spec::Host;
use milner_model::{Action, Change, Code, Error, Impact, Resource, Result, Scope, names};

pub use crate::network::check_no_strangers as check_networks;
use crate::op::{Op, Planned};
use crate::{files, op, placement, pools, rebuild, roster};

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
        if placement::is_a_stray(scope, name) {
            planned.push(Op::Remove.on(name, placement::stray_removal(scope, name)));
        } else if !parts.is_empty() {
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
    let keeps_files = |it: &HostStatus| !kept_volumes(it).is_empty() || !kept_images(it).is_empty();
    if host.stored_record.is_some()
        && !keeps_files(host)
        && !scope.status.answering_hosts().any(keeps_files)
    {
        let name = names::record_network(&host.cluster);
        planned.push(Op::SaveRecord.makes(Change::new(Action::Delete, Resource::Record, name)));
    }
    planned
}

/// The only way in which a persistent volume is ever deleted. `name` may start with `HOST:`.
///
/// With it comes the host, unless the volume was lost with its host and is only forgotten.
pub fn find_volume<'a>(scope: Scope<'a>, name: &str) -> Result<(Option<&'a Host>, Planned)> {
    let (on, label) = match name.split_once(':') {
        Some((host, label)) => (Some(host), label),
        None => (None, name),
    };
    let cluster = &scope.spec.cluster.name;
    let label = label.trim_end_matches(".qcow2");
    let mut all = Vec::new();
    for (here, host) in scope
        .each_host()
        .filter(|(it, _)| on.is_none_or(|on| on == it.host.name))
    {
        all.extend(
            kept_volumes(host)
                .into_iter()
                .map(|file| (here, host, file)),
        );
    }
    for label in [label.to_owned(), format!("{cluster}-{label}")] {
        let mut copies = Vec::from_iter(all.iter().filter(|(.., file)| file.label() == label));
        if copies
            .iter()
            .any(|(_, host, file)| host.user_of(file).is_none())
        {
            copies.retain(|(_, host, file)| host.user_of(file).is_none());
        }
        match copies[..] {
            [] => {}
            [(here, host, file)] => {
                let planned = op::on_host(*here, vec![volume(host, file)?]).remove(0);
                return Ok((Some(here.host), planned));
            }
            _ => {
                let names = copies
                    .iter()
                    .map(|(it, ..)| format!("{}:{label}", it.host.name));
                let hint = format!("name one of {}", Vec::from_iter(names).join(", "));
                return Err(Error::input(
                    Code::Usage,
                    format!("several hosts have {label}"),
                    hint,
                ));
            }
        }
        if on.is_none()
            && roster::current(scope)
                .volumes
                .contains_key(&format!("{label}.qcow2"))
        {
            scope.status.check_hosts_answer()?;
            let change =
                Change::new(Action::Forget, Resource::Volume, label).impact(Impact::Destroy);
            return Ok((
                None,
                Op::Lose.makes(change.note("an empty one may take its place")),
            ));
        }
    }
    let labels = Vec::from_iter(all.iter().map(|(.., file)| file.label()));
    let hint = if labels.is_empty() {
        "it has none".to_owned()
    } else {
        format!("it has {}", labels.join(", "))
    };
    let message = format!("cluster {cluster} has no volume {name:?}");
    Err(Error::input(Code::UnknownVolume, message, hint))
}

fn volume(host: &HostStatus, file: &File) -> Result<Planned> {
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
