//! What goes with the system disks that a plan wipes.

use std::path::Path;

use milner_model::cluster::{Cluster, PersistentVolume, Storage};
use milner_model::host::Domain;
use milner_model::{Action, Change, HostStatus, Impact, Resource, Scope, names};

use crate::teardown;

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
        let is_on_system_disk = match &volume.storage {
            Storage::Folder(path) => !self.keeps(Path::new(path)),
            Storage::Driver(driver) => {
                volume.claim.is_some() && !FILE_SERVERS.contains(&driver.as_str())
            }
        };
        is_on_system_disk && (volume.nodes.is_empty() || volume.nodes.contains(&self.node))
    }

    /// Whether a path is on one of its persistent volumes.
    fn keeps(&self, path: &Path) -> bool {
        let mounts = Path::new("/var/mnt");
        self.volumes
            .iter()
            .any(|name| path.starts_with(mounts.join(name)))
    }
}

fn loss(volume: &PersistentVolume, doomed: &[Doomed]) -> Option<Change> {
    let disk = system_disk_of(doomed.iter().filter(|node| node.may_hold(volume)))?;
    let claim = volume.claim.as_deref().unwrap_or("no claim");
    let note = match &volume.storage {
        Storage::Folder(path) => format!("{claim}: {path} is lost with {disk}"),
        Storage::Driver(driver) => format!("{claim}: {driver} may keep its data on {disk}"),
    };
    let change = Change::new(Action::Lose, Resource::PersistentVolume, &volume.name);
    Some(change.impact(Impact::Destroy).note(note))
}

/// `None` if there are no nodes.
fn system_disk_of<'a>(doomed: impl Iterator<Item = &'a Doomed>) -> Option<String> {
    let names: Vec<&str> = doomed.map(|doomed| doomed.node.as_str()).collect();
    (!names.is_empty()).then(|| format!("the system disk of {}", names.join(", ")))
}

/// The PersistentVolumes that go with these nodes, or a note that there is no telling.
pub fn in_kubernetes(cluster: &Cluster, doomed: &[Doomed]) -> Losses {
    let mut losses = Losses::default();
    if let Ok(kubernetes) = &cluster.kubernetes
        && let Some(volumes) = &kubernetes.volumes
    {
        for volume in volumes {
            losses.changes.extend(loss(volume, doomed));
        }
    } else if let Some(disk) = system_disk_of(doomed.iter()) {
        losses.notes.push(format!(
            "Kubernetes does not answer, so the PersistentVolumes on {disk} are unknown"
        ));
    }
    losses
}

/// The same for nodes as the host has them, and what was attached to their VMs by hand.
pub(crate) fn of_nodes<'a>(
    scope: Scope,
    cluster: &Cluster,
    nodes: impl IntoIterator<Item = &'a String>,
) -> Losses {
    let mut doomed = Vec::new();
    let mut notes = Vec::new();
    for node in nodes {
        let Some(host) = scope.seen_home_of(node) else {
            continue;
        };
        if host.has_disk(node) && !scope.is_a_vm(node) {
            doomed.push(Doomed {
                node: node.clone(),
                volumes: attached_volumes(host, node),
            });
        }
        if let Some(hardware) = host.own_domain(node).and_then(Domain::hardware)
            && !hardware.attached_by_hand.is_empty()
        {
            let devices = hardware.attached_by_hand.join(", ");
            notes.push(format!(
                "what was attached to {node} by hand ({devices}) goes with its VM; any file stays"
            ));
        }
    }
    let mut losses = in_kubernetes(cluster, &doomed);
    losses.notes.extend(notes);
    losses
}

fn attached_volumes(host: &HostStatus, node: &str) -> Vec<String> {
    let mut volumes = Vec::new();
    for file in teardown::kept_volumes(host) {
        if host
            .own_domain(node)
            .is_some_and(|domain| domain.uses(&file.path()))
        {
            volumes.extend(names::short(node, file.label()).map(str::to_owned));
        }
    }
    volumes
}
