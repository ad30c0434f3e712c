//! What a restore destroys. Every control plane goes; a worker stays if it can belong to the restored cluster.

use milner_client::{Observer, Renderer};
use milner_core::{Action, Change, Document, Error, Impact, Resource, Result, Role, TalosVersion, VmState};
use milner_machine::{SECRETS_FILE, Secrets};
use milner_plan::cluster::{Cluster, Talos};
use milner_plan::domains;
use milner_plan::losses::{self, Doomed, Losses};
use milner_plan::rebuild::{self, vm_of};

use super::journal::{Journal, Phase};
use super::{Restore, config, not_a_restore};

pub fn plan(doc: &mut Document) -> Result<()> {
    let restore = Restore::required(doc)?;
    let contents = restore.contents()?;
    check_vms_are_known(doc)?;
    // A config that cannot be installed is found while the old disks are still there.
    check_talos(doc, &contents.manifest.talos_version)?;
    let settings = Renderer::settings(doc, Some(&restore.settings))?;
    Renderer::check_installable(doc, &settings)?;
    if restore.unpacks.is_none() {
        let renderer = Renderer::new(doc, &contents.secrets)?;
        doc.nodes.iter().try_for_each(|node| renderer.render(node, &settings).map(drop))?;
    }

    let observer = Observer::new(Some(contents.secrets.clone()))?;
    let cluster = look(doc, &observer)?;
    // Data that is there already may be newer than the archive's, so the restore then starts over.
    let is_wiped = Journal::of(doc, &restore).ok().flatten().is_some_and(|journal| journal.phase == Phase::Wiped);
    let resumes = is_wiped && super::is_empty(doc, &cluster);
    let has_secrets = Secrets::load(&doc.cluster.secrets_dir).map(|it| it.map(|it| it.same_as(&contents.secrets)));
    let has_other_secrets = !matches!(has_secrets, Ok(None | Some(true)));

    let doomed: Vec<(String, &str)> = (doc.known())
        .filter_map(|(name, role)| match role {
            Role::ControlPlane => (!resumes).then(|| (name.to_owned(), "its system disk, with its etcd data")),
            Role::Worker if resumes && matches!(cluster.nodes.get(name), Some(Talos::Maintenance(_))) => None,
            Role::Worker => Some((name.to_owned(), why_worker_goes(doc, &cluster, name, has_other_secrets)?)),
        })
        .collect();
    let exists =
        |name: &str| vm_of(doc, name).is_some_and(|vm| vm.state != Some(VmState::Absent) || vm.has_disk == Some(true));
    let wipes = doomed.iter().filter(|(name, _)| exists(name)).map(|(name, why)| rebuild::removal(doc, name).note(why));

    let mut changes: Vec<Change> = restore.unpacks.as_deref().map(config::unpacking).into_iter().chain(wipes).collect();
    let is_kept = |name: &&String| !resumes && doomed.iter().all(|(doomed, _)| doomed != *name);
    let kept = doc.nodes.iter().map(|node| &node.name).filter(is_kept).filter(|name| exists(name));
    changes.extend(kept.map(|name| domains::restart(name).note("so that its pods forget the old etcd")));
    let destroys = changes.iter().any(|change| change.impact == Impact::Destroy);
    if has_secrets != Ok(Some(true)) {
        let change =
            Change::new(Action::Restore, Resource::Secrets, doc.cluster.secrets_dir.join(SECRETS_FILE).display());
        changes.push(if has_other_secrets { change.note("the different ones there are set aside") } else { change });
    }
    let taken = &contents.manifest.taken;
    let change = Change::new(Action::Restore, Resource::Cluster, &doc.cluster.name);
    changes.push(match (resumes, destroys) {
        (true, _) => change
            .note(format!("as of {taken}, going on from the last run; after `just restore --abandon` it starts over")),
        (false, true) => change.impact(Impact::Destroy).note(format!("as of {taken}; all later changes are lost")),
        (false, false) => change.note(format!("as of {taken}")),
    });
    let losses = losses(doc, cluster, has_other_secrets, doomed.iter().map(|(name, _)| name))?;
    changes.extend(losses.changes);
    let volumes = "the contents of volumes are not in the archive: those on this host are attached again as they are";
    for note in [volumes.to_owned()].into_iter().chain(losses.notes) {
        if !doc.notes.contains(&note) {
            doc.notes.push(note);
        }
    }
    doc.changes = changes;
    doc.select = doomed.into_iter().map(|(name, _)| name).collect();
    Ok(())
}

fn look(doc: &Document, observer: &Observer) -> Result<Cluster> {
    milner_client::block_on(async { Ok(observer.look(doc, |_| true).await?.with_volumes().await.cluster) })
}

/// `cluster` is as the archive's secrets see it. One with other secrets shows its volumes only to those.
fn losses<'a>(
    doc: &Document,
    cluster: Cluster,
    has_other_secrets: bool,
    wiped: impl Iterator<Item = &'a String>,
) -> Result<Losses> {
    let doomed = |name: &String| Doomed {
        node: name.clone(),
        volumes: doc.node(name).into_iter().flat_map(|node| node.volumes.keys().cloned()).collect(),
    };
    let doomed: Vec<Doomed> = wiped.filter(|name| !super::is_wiped(doc, name)).map(doomed).collect();
    let cluster = match Secrets::load(&doc.cluster.secrets_dir) {
        Ok(Some(present)) if has_other_secrets => look(doc, &Observer::new(Some(present))?)?,
        _ => cluster,
    };
    Ok(losses::in_kubernetes(&cluster, &doomed))
}

/// Each Talos brings its own etcd, and an older etcd may not open a newer one's snapshot.
fn check_talos(doc: &Document, archived: &TalosVersion) -> Result<()> {
    if doc.cluster.talos_version.minor() >= archived.minor() {
        return Ok(());
    }
    let message = format!("cluster.talos_version is {}, but the archive is from {archived}", doc.cluster.talos_version);
    Err(Error::input("talos-too-old", message, format!("set it to \"{archived}\", or restore an older archive")))
}

fn check_vms_are_known(doc: &Document) -> Result<()> {
    if doc.known().any(|(name, _)| vm_of(doc, name).is_none()) {
        return Err(not_a_restore(&"it lacks the live state, which `milner-state -` adds"));
    }
    rebuild::check_vms_are_known(doc)
}

/// A worker that the config no longer names is left to `just up`, unless that could not talk to it.
fn why_worker_goes(doc: &Document, cluster: &Cluster, name: &str, has_other_secrets: bool) -> Option<&'static str> {
    let vm = vm_of(doc, name)?;
    match cluster.nodes.get(name) {
        Some(Talos::Foreign) => Some("it belongs to a cluster with other secrets"),
        Some(Talos::Maintenance(_)) => Some("it has no system yet"),
        Some(Talos::Silent(_)) if has_other_secrets => Some("it may have been set up with the other secrets"),
        _ if vm.has_disk == Some(false) => Some("its system disk is gone"),
        _ if vm.address.is_some() => Some("its address has changed"),
        _ => None,
    }
}
