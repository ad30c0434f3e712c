//! What a plan says besides its changes.

use std::collections::BTreeMap;

use milner_core::{Endpoint, Node, Role, Size};

use crate::host::Hardware;
use crate::plan::Request;
use crate::situation::Situation;
use crate::{Host, Op, Planned, domains, files, pools, teardown};

/// The memory, vCPUs and disk that Talos asks for.
pub fn minimum(role: Role) -> (Size, u32, Size) {
    match role {
        Role::ControlPlane => (Size::gib(2), 2, Size::gib(10)),
        Role::Worker => (Size::gib(1), 1, Size::gib(10)),
    }
}

/// What is down while a node restarts.
pub(crate) fn downtime(situation: &Situation, node: &Node) -> Option<String> {
    let Situation { doc, cluster, host, wipes, .. } = situation;
    if !situation.is_up(node) {
        return Some("it is not ready, so it is not drained and does not wait its turn".into());
    }
    let runs_pods = |node: &Node| node.role == Role::Worker || !doc.has_workers();
    let joins_first =
        |other: &Node| doc.is_selected(&other.name) && situation.is_new(&other.name) && !domains::shrinks(host, node);
    let has_room = |other: &Node| {
        other.name != node.name
            && !(situation.trades_addresses(node) && situation.trades_addresses(other))
            && runs_pods(other)
            && (cluster.takes_pods(&other.name) || joins_first(other))
    };
    // Its turn comes before the removals if the endpoint moves, and before the joins if it shrinks.
    let (before, after) = (wipes.voters.has_no_spare(), doc.control_planes().count() < 3);
    let has_no_spare =
        if situation.endpoint_moves() { before } else { after || (before && domains::shrinks(host, node)) };
    let lone = node.role == Role::ControlPlane && has_no_spare;
    let lost = [
        (runs_pods(node) && !doc.nodes.iter().any(has_room))
            .then_some("its pods have nowhere to go, so they are shut down with it"),
        lone.then_some("the Kubernetes API is down until it is back"),
    ];
    let lost: Vec<&str> = lost.into_iter().flatten().collect();
    (!lost.is_empty()).then(|| format!("downtime: {}", lost.join(", and ")))
}

/// Where new and moved disks land. A drive that is not mounted shows here as the wrong file system.
pub(crate) fn file_systems(host: &Host, planned: &[Planned]) -> Vec<String> {
    let note = |planned: &Planned| {
        let (Op::CreateFile(file, _) | Op::MoveFile { to: file, .. }) = &planned.op else { return None };
        let folder = host.folders.get(&file.folder)?;
        let (system, free) = folder.file_system.as_ref().zip(folder.free)?;
        let (mount, size, free) = (system.mount.display(), system.size.rounded(), free.rounded());
        Some((
            &system.mount,
            format!("disks land on the file system at {mount} ({}, {free} free of {size})", system.kind),
        ))
    };
    planned.iter().filter_map(note).collect::<BTreeMap<_, _>>().into_values().collect()
}

pub(crate) fn about(situation: &Situation) -> Vec<String> {
    let Situation { doc, host, settings, wipes, .. } = situation;
    let mut notes = Vec::new();
    if pools::hides_files(doc, host) {
        notes.push("a pool is not running; the plan is made again once its files can be seen".into());
    }
    if situation.endpoint_moves() {
        notes.push(format!(
            "the endpoint moves to {}; pods' tokens name the old one until each pod restarts",
            settings.endpoint
        ));
    } else if let Some(vip) =
        settings.vip.map(Endpoint::at).filter(|vip| *vip != settings.endpoint && doc.cluster.endpoint.is_none())
    {
        notes.push(format!(
            "the endpoint stays {}, and kubeconfig uses the VIP; to move it there, with a rolling restart, set cluster.endpoint = \"{vip}\"",
            settings.endpoint
        ));
    }
    for node in doc.selected() {
        let (memory, _, disk) = minimum(node.role);
        if node.memory < memory || node.disk < disk {
            notes.push(format!("{} is below the {memory} of memory and {disk} of disk that Talos asks for", node.name));
        }
    }
    for domain in host.own_domains() {
        let count = |hardware: &Option<Hardware>| hardware.as_ref().map(|it| it.attached_by_hand.len());
        if count(&domain.live).zip(count(&domain.defined)).is_some_and(|(live, defined)| live > defined) {
            notes.push(format!(
                "{} has a device that is not in its definition, so libvirt drops it at the next shutdown; \
                 attach it with `--config` too",
                domain.name
            ));
        }
    }
    if situation.request != Request::Whole {
        notes.extend(
            doc.retired.iter().map(|node| format!("{} is no longer in the config; `just up` removes it", node.name)),
        );
    }
    for file in teardown::kept_volumes(host) {
        match files::wanted_by(doc, &file) {
            None => notes
                .push(format!("keeps the unattached volume {0}; `just delete-volume {0}` deletes it", file.label())),
            Some(node) if wipes.rebuilds.contains_key(&node.name) => {
                notes.push(format!("keeps the volume {}", file.label()))
            }
            Some(_) => {}
        }
    }
    notes
}
