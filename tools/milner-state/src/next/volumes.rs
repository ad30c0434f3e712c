//! `restore-volume`, and the volumes' part in the plan of a restore.

use std::path::PathBuf;

use milner_backup::{Backup, Catalog, choice};
use milner_cli::{Input, Output, progress};
use milner_libvirt::Hosts;
use milner_model::backup::Refill;
use milner_model::record::Class;
use milner_model::spec::Host;
use milner_model::{Code, Document, Error, HostStatus, Node, Plan, Result, Scope};
use milner_plan::{domains, placement, refills, roster};

use super::driver::{Driver, Pipe};
use crate::approve::approve;
use crate::backups;

#[derive(clap::Args)]
pub struct Options {
    /// NODE-VOLUME, with or without the cluster prefix
    volume: String,
    /// As `backups` lists it
    #[arg(default_value = "latest")]
    id: String,
    /// The age identity file, for an encrypted backup of a cluster with other secrets
    #[arg(long, value_name = "FILE")]
    identity: Option<PathBuf>,
}

pub fn restore(driver: &mut Driver, input: &Input, options: &Options) -> Result<Output> {
    let mut doc = input.read_config()?;
    driver.lock(&mut doc)?;
    back_up_if_it_moves(driver, &mut doc, options)?;
    let catalog = backups::catalog(&doc.spec)?;
    let (name, backup) = find_copy(&catalog, &doc, options)?;
    let identity = options
        .identity
        .as_deref()
        .and_then(|file| std::path::absolute(file).ok());
    doc.run
        .refills
        .extend(backup.refill(&name, identity.as_deref()));
    for refill in &mut doc.run.refills {
        refill.replaces = true;
    }

    add_to_plan(&mut doc)?;
    let targets = doc.run.refills.iter().filter_map(|refill| {
        let (here, host) = home(doc.scope(), refill)?;
        refills::target(here, host, refill)
    });
    let running = Vec::from_iter(targets.filter_map(|target| target.open_in));
    doc.add_changes(running.iter().map(|node| domains::restart(node)).collect());
    doc.run.select.clone_from(&running);
    let mut doc = approve(doc, input)?;
    doc.plan = Default::default();
    if running.is_empty() {
        driver.run(Pipe::RestoreVolumes, &doc)?;
        progress::say("The volume is restored. `just up` starts a node that is to have it.");
    } else {
        let doc = driver.run(Pipe::ReplaceVolumes, &doc)?;
        driver.run(Pipe::Start, &doc)?;
        progress::say("The volume is restored.");
    }
    Ok(Output::default())
}

/// A volume that is on another host than its node comes over as it is now, and not as its last backup has it.
fn back_up_if_it_moves(driver: &mut Driver, doc: &mut Document, options: &Options) -> Result<()> {
    Hosts::look(doc)?;
    let scope = doc.scope();
    let names = full_names(doc, options);
    let Some((node, home)) = names.iter().find_map(|name| pending_move(scope, name)) else {
        return Ok(());
    };
    scope.status.check_hosts_answer()?;
    if placement::former_host(scope, node).is_some() {
        let message = format!(
            "{} is still on the host {}, and may be writing to the volume",
            node.name, home.name
        );
        return Err(Error::failed(
            Code::VolumeAttached,
            message,
            "run `just up` first, which takes it off that host",
        ));
    }
    if options.id == "latest" {
        let prepared = super::backup::prepare(driver, doc.clone())?;
        driver.run(Pipe::FullBackup, &prepared)?;
    }
    Ok(())
}

/// The node that wants a volume, and the other host that has it.
fn pending_move<'a>(scope: Scope<'a>, volume: &str) -> Option<(&'a Node, &'a Host)> {
    let file = format!("{volume}.qcow2");
    let node = scope.spec.node_with_volume(&file)?;
    let home = roster::home_of_volume(scope, &file)?;
    (home.name != node.host).then_some((node, home))
}

/// Refuses a restore that would give a node the backup's copy of a volume while another host has a newer one.
pub fn check_none_moves(scope: Scope) -> Result<()> {
    Error::gather(scope.spec.volume_names().iter().filter_map(|name| {
        let (node, home) = pending_move(scope, name)?;
        Some(Error::failed(
            Code::VolumeElsewhere,
            format!(
                "nothing is wiped: the volume {name} is on the host {}, and {} is to run on {}",
                home.name, node.name, node.host
            ),
            format!(
                "leave {} on {} for the restore, and move it afterwards",
                node.name, home.name
            ),
        ))
    }))
}

/// What the user may mean.
fn full_names(doc: &Document, options: &Options) -> [String; 2] {
    let asked = options.volume.trim_end_matches(".qcow2");
    [
        asked.to_owned(),
        format!("{}-{asked}", doc.spec.cluster.name),
    ]
}

/// The volume's full name, and the backup that it comes from.
fn find_copy<'a>(
    catalog: &'a Catalog,
    doc: &Document,
    options: &Options,
) -> Result<(String, &'a Backup)> {
    let all = &catalog.backups;
    let asked = options.volume.trim_end_matches(".qcow2");
    for name in full_names(doc, options) {
        let found = match options.id.as_str() {
            "latest" => choice::latest_copy(all, &name),
            id => Some(catalog.find(id)?).filter(|backup| backup.copy_of(&name).is_some()),
        };
        if let Some(backup) = found {
            return Ok((name, backup));
        }
    }
    Err(match options.id.as_str() {
        "latest" => catalog.lacks(format!("no copy of a volume {asked:?}")),
        id => catalog.lacks(format!("no copy of a volume {asked:?} in the backup {id}")),
    })
}

/// The host that a volume is written to, if that answers.
fn home<'a>(scope: Scope<'a>, refill: &Refill) -> Option<(Scope<'a>, &'a HostStatus)> {
    let host = refills::host_for(scope, refill);
    Some((scope.on(host), scope.status.host(&host.name)?))
}

/// Looks at the hosts, and adds what becomes of each volume that has a copy.
pub fn add_to_plan(doc: &mut Document) -> Result<()> {
    Hosts::look(doc)?;
    let (mut changes, mut notes) = (doc.plan.changes.clone(), doc.plan.notes.clone());
    for refill in &doc.run.refills {
        let Some((here, host)) = home(doc.scope(), refill) else {
            return doc.status.check_hosts_answer();
        };
        changes.extend(refills::target(here, host, refill).map(|target| target.change));
        let note = refills::note(here, host, refill);
        notes.extend(note.filter(|note| !doc.plan.notes.contains(note)));
    }
    doc.plan = Plan::of(changes, notes).into();
    Ok(())
}

/// Refuses a restore that would put an empty volume where the cluster had one.
pub fn check_none_would_be_empty(doc: &Document) -> Result<()> {
    let mut lost = doc.spec.volume_names();
    lost.retain(|name| {
        doc.run
            .restore
            .as_ref()
            .is_some_and(|it| it.volumes.contains(name))
            && doc
                .run
                .refills
                .iter()
                .all(|refill| refill.copy.name != *name)
            && doc.status.answering_hosts().all(|host| {
                host.find(Class::Persistent, &format!("{name}.qcow2"))
                    .is_none()
            })
    });
    if lost.is_empty() {
        return Ok(());
    }
    Err(Error::failed(
        Code::NoBackup,
        format!(
            "nothing is wiped: this host lacks {}, and no backup beside the archive has a copy",
            lost.join(", ")
        ),
        "mount the drive, or restore from the folder that has the backups; to do without, take the volume out of the config \
         for the restore, and `just up` makes an empty one when you put it back",
    ))
}
