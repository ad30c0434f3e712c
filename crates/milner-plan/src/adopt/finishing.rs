//! What an adoption does after its claims. It is worked out before them, so that one plan shows it all.

use std::collections::BTreeMap;

use milner_model::host::HostStatus;
use milner_model::record::{self, Class, PoolState, RecordedPool};
use milner_model::{Action, Change, Impact, Resource, Result, Scope, Spec, names};

use super::found;
use crate::{machines, network, nodes};

/// Leaves to `just up` what the config adds to the cluster: new volumes, and apps.
pub fn without_additions(spec: &Spec, host: &HostStatus) -> Spec {
    let mut spec = spec.clone();
    spec.cluster.manifests.clear();
    spec.charts.clear();
    spec.storage = None;
    for node in &mut spec.nodes {
        let hardware = host.running(&node.name);
        let disks = hardware.map_or(&[][..], |hardware| &hardware.disks);
        node.volumes.retain(|volume, _| {
            let serial = names::volume_serial(volume);
            disks.iter().any(|disk| disk.serial == serial)
        });
    }
    spec
}

/// The host as it is once the claims are made.
pub fn as_claimed(scope: Scope, host: &HostStatus) -> HostStatus {
    let mut claimed = host.clone();
    for network in &mut claimed.networks {
        if found::networks(scope, host).any(|found| found.name == network.name) {
            network.owner = Some(host.cluster.clone());
        }
    }
    for pool in &mut claimed.pools {
        if found::pools(scope, host).any(|found| found.name == pool.name) {
            (pool.persistent, pool.autostart) = (true, true);
            let marker = record::marker(&host.cluster, Class::Disposable);
            let volumes = pool.volumes.get_or_insert_default();
            volumes.insert(marker, Default::default());
            let recorded = RecordedPool {
                class: Class::Disposable,
                name: pool.name.clone(),
                mount: None,
                state: PoolState::Marked,
                files: BTreeMap::new(),
            };
            claimed.record.pools.insert(pool.folder.clone(), recorded);
        }
    }
    for (file, kind) in found::files(scope, host) {
        claimed.record.adopt(&file, &kind);
    }
    claimed.stored_record = Some(claimed.record.clone());
    for domain in &mut claimed.domains {
        if found::domains(scope, host).any(|found| found.name == domain.name) {
            domain.owner = Some(host.cluster.clone());
            let address = found::address(host, domain);
            for hardware in domain.live.iter_mut().chain(&mut domain.defined) {
                hardware.address = address;
                hardware.set_adopted();
            }
        }
    }
    claimed
}

/// The safe changes that a claimed host lacks, and the files that every cluster has.
pub fn finishing(scope: Scope, claimed: &HostStatus) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    let network = network::diff(scope, claimed)?.planned;
    for planned in network.into_iter().chain(machines::diff(scope, claimed)?) {
        if planned.change.impact == Impact::Safe {
            changes.push(planned.change);
        }
    }
    changes.push(nodes::credentials(scope, Resource::Talosconfig));
    changes.push(nodes::credentials(scope, Resource::Kubeconfig));
    let note = format!("with the disks, in {}", scope.images_dir().display());
    changes.push(Change::new(Action::Write, Resource::Secrets, "a copy").note(note));
    Ok(changes)
}
