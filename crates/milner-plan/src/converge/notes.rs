//! What a plan says besides its changes.

use std::collections::BTreeMap;

use milner_model::host::Domain;
use milner_model::record::File;
use milner_model::{Endpoint, HostStatus, Node, Scope};

use super::situation::Situation;
use super::wipes;
use crate::op::{Op, Planned};
use crate::{files, nodes, roster, teardown};

/// Where new and moved disks land. A drive that is not mounted shows here as the wrong file system.
pub fn file_systems(host: &HostStatus, planned: &[Planned]) -> Vec<String> {
    let mut notes = BTreeMap::new();
    for planned in planned {
        if let Op::CreateFile(file, _) | Op::MoveFile { to: file, .. } = &planned.op
            && let Some(folder) = host.folders.get(&file.folder)
            && let (Some(system), Some(free)) = (&folder.file_system, folder.free)
        {
            let note = format!(
                "disks land on the file system at {} ({}, {} free of {})",
                system.mount.display(),
                system.kind,
                free.rounded(),
                system.size.rounded()
            );
            notes.insert(&system.mount, note);
        }
    }
    notes.into_values().collect()
}

pub fn about(situation: &Situation) -> Vec<String> {
    let scope = situation.scope;
    let mut notes = Vec::new();
    if situation.hides_files() {
        notes.push(
            "a pool is not running; the plan is made again once its files can be seen".into(),
        );
    }
    notes.extend(endpoint(situation));
    notes.extend(scope.selected().filter_map(too_small));
    let domains = situation
        .each_host()
        .flat_map(|(_, host)| host.own_domains());
    notes.extend(domains.filter_map(transient_device));
    if !wipes::prunes(scope, situation.request) {
        for node in &scope.status.retired {
            notes.push(format!(
                "{} is no longer in the config; `just up` removes it",
                node.name
            ));
        }
    }
    for (here, host) in situation.each_host() {
        notes.extend(
            kept_volumes(situation, here, host)
                .into_iter()
                .map(|it| here.about_host(it)),
        );
    }
    notes
}

fn endpoint(situation: &Situation) -> Option<String> {
    let endpoint = &situation.settings.endpoint;
    if situation.endpoint_moves() {
        return Some(format!(
            "the endpoint moves to {endpoint}; pods' tokens name the old one until each pod restarts"
        ));
    }
    let vip = Endpoint::at(situation.settings.vip?);
    if vip == *endpoint || situation.scope.spec.cluster.endpoint.is_some() {
        return None;
    }
    Some(format!(
        "the endpoint stays {endpoint}, and kubeconfig uses the VIP; to move it there, with a rolling restart, set cluster.endpoint = \"{vip}\""
    ))
}

fn too_small(node: &Node) -> Option<String> {
    let (memory, _, disk) = nodes::minimum(node.role);
    if node.memory >= memory && node.disk >= disk {
        return None;
    }
    Some(format!(
        "{} is below the {memory} of memory and {disk} of disk that Talos asks for",
        node.name
    ))
}

fn transient_device(domain: &Domain) -> Option<String> {
    let live = &domain.live.as_ref()?.attached_by_hand;
    let defined = &domain.defined.as_ref()?.attached_by_hand;
    if live.len() <= defined.len() {
        return None;
    }
    Some(format!(
        "{} has a device that is not in its definition, so libvirt drops it at the next shutdown; \
         attach it with `--config` too",
        domain.name
    ))
}

/// The volumes that someone might expect the plan to delete.
fn kept_volumes(situation: &Situation, here: Scope, host: &HostStatus) -> Vec<String> {
    let mut notes = Vec::new();
    for file in teardown::kept_volumes(host) {
        let label = file.label();
        match files::wanted_by(here, &file) {
            None if awaits_its_move(here, &file) => {}
            None if !roster::current_volumes(here, host).contains(&file) => notes.push(format!(
                "keeps an old copy of the volume {label}; `just delete-volume {label}` deletes it"
            )),
            None => notes.push(format!(
                "keeps the unattached volume {label}; `just delete-volume {label}` deletes it"
            )),
            Some(node) if situation.wipes.rebuilds.contains_key(&node.name) => {
                notes.push(format!("keeps the volume {label}"))
            }
            Some(_) => {}
        }
    }
    notes
}

/// Whether this is the current copy of a volume that a node on another host wants.
fn awaits_its_move(here: Scope, file: &File) -> bool {
    here.spec.node_with_volume(&file.name).is_some()
        && roster::home_of_volume(here, &file.name) == Some(here.host)
}
