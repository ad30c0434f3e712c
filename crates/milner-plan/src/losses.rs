//! What goes with the system disks that a plan wipes.

use std::path::Path;

use milner_core::{Action, Change, Impact, Resource, names};

use crate::cluster::{Cluster, PersistentVolume, Storage};
use crate::{Host, teardown};

/// Drivers whose data is on a file server. Any other may keep it on the nodes, as Longhorn does.
const FILE_SERVERS: [&str; 2] = ["nfs.csi.k8s.io", "smb.csi.k8s.io"];

/// A node whose system disk is wiped.
pub struct Doomed {
    pub node: String,
    /// The names of its persistent volumes, which stay.
    pub volumes: Vec<String>,
}

#[derive(Default)]
pub struct Losses {
    /// One for each PersistentVolume.
    pub changes: Vec<Change>,
    pub notes: Vec<String>,
}

impl Doomed {
    fn may_hold(&self, volume: &PersistentVolume) -> bool {
        let is_outside_its_volumes = match &volume.storage {
            Storage::Folder(path) => {
                !self.volumes.iter().any(|name| Path::new(path).starts_with(Path::new("/var/mnt").join(name)))
            }
            Storage::Driver(driver) => volume.claim.is_some() && !FILE_SERVERS.contains(&driver.as_str()),
        };
        is_outside_its_volumes && (volume.nodes.is_empty() || volume.nodes.contains(&self.node))
    }
}

fn loss(volume: &PersistentVolume, doomed: &[Doomed]) -> Option<Change> {
    let holders = listing(doomed.iter().filter(|it| it.may_hold(volume)))?;
    let (claim, disk) = (volume.claim.as_deref().unwrap_or("no claim"), format!("the system disk of {holders}"));
    let note = match &volume.storage {
        Storage::Folder(path) => format!("{claim}: {path} is lost with {disk}"),
        Storage::Driver(driver) => format!("{claim}: {driver} may keep its data on {disk}"),
    };
    Some(Change::new(Action::Lose, Resource::PersistentVolume, &volume.name).impact(Impact::Destroy).note(note))
}

fn listing<'a>(doomed: impl Iterator<Item = &'a Doomed>) -> Option<String> {
    doomed.map(|it| it.node.clone()).reduce(|all, node| format!("{all}, {node}"))
}

pub fn in_kubernetes(cluster: &Cluster, doomed: &[Doomed]) -> Losses {
    match cluster.kubernetes.as_ref().ok().and_then(|it| it.volumes.as_ref()) {
        Some(volumes) => {
            Losses { changes: volumes.iter().filter_map(|it| loss(it, doomed)).collect(), notes: Vec::new() }
        }
        None => {
            let unknown = |nodes| {
                format!(
                    "Kubernetes does not answer, so the PersistentVolumes on the system disk of {nodes} are unknown"
                )
            };
            Losses { changes: Vec::new(), notes: listing(doomed.iter()).map(unknown).into_iter().collect() }
        }
    }
}

/// The same for nodes as the host has them, and what was attached to their VMs by hand.
pub(crate) fn of_nodes<'a>(host: &Host, cluster: &Cluster, nodes: impl IntoIterator<Item = &'a String>) -> Losses {
    let (mut doomed, mut notes) = (Vec::new(), Vec::new());
    for node in nodes {
        let domain = host.own_domain(node);
        if host.vm(node).has_disk == Some(true) {
            let mut attached = teardown::kept_volumes(host);
            attached.retain(|file| domain.is_some_and(|domain| domain.uses(&file.path())));
            let volumes = attached.iter().filter_map(|file| names::short(node, file.label())).map(str::to_owned);
            doomed.push(Doomed { node: node.clone(), volumes: volumes.collect() });
        }
        if let Some(hardware) = domain.and_then(|it| it.hardware()).filter(|it| !it.attached_by_hand.is_empty()) {
            let devices = hardware.attached_by_hand.join(", ");
            notes.push(format!("what was attached to {node} by hand ({devices}) goes with its VM; any file stays"));
        }
    }
    let mut losses = in_kubernetes(cluster, &doomed);
    losses.notes.extend(notes);
    losses
}
