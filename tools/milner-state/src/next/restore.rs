//! `restore`: wipe the control planes, and bring them up again on the archive's snapshot.

use std::ffi::OsString;
use std::path::PathBuf;

use milner_backup::Reason;
use milner_cli::{Input, Output, progress};
use milner_libvirt::Hosts;
use milner_model::{
    Action, Change, Code, Document, Error, Impact, Request, Resource, Result, StepKind,
};

use milner_plan::{link, network, op};

use super::converge::{bring_vms_up, check_nothing_is_unmet};
use super::driver::{Driver, Pipe};
use super::{backup, volumes};
use crate::approve::approve;
use crate::{doctor, live, look};

#[derive(clap::Args)]
pub struct Options {
    /// `latest`, an ID from `backups`, an archive, or a folder of them
    #[arg(required_unless_present = "abandon")]
    archive: Option<PathBuf>,
    /// The age identity file that opens an encrypted archive
    #[arg(long, value_name = "FILE")]
    identity: Option<PathBuf>,
    /// Only write the archive's config, where there is none of yours
    #[arg(long)]
    unpack: bool,
    /// Go on without a backup of the cluster that is replaced
    #[arg(long)]
    no_backup: bool,
    /// Give up a restore that was cut short
    #[arg(long, conflicts_with_all = ["archive", "identity", "unpack"])]
    abandon: bool,
}

pub fn run(driver: &mut Driver, input: &Input, options: &Options) -> Result<Output> {
    if input.role.is_some() || !input.node.is_empty() {
        let message = "a restore is of the whole cluster, and takes no --node or --role";
        return Err(Error::input(
            Code::Usage,
            message,
            "`just rebuild NODE` gives one node a new start",
        ));
    }
    if options.abandon {
        driver.run(Pipe::AbandonRestore, &input.read_config()?)?;
        return Ok(Output::default());
    }
    let mut doc = read_archive(driver, input, options, options.unpack)?;
    if options.unpack {
        return Ok(Output::default());
    }
    driver.lock(&mut doc)?;

    Hosts::look(&mut doc)?;
    doc.status.check_hosts_answer()?;
    volumes::check_none_moves(doc.scope())?;

    if !doc.spec.has_talos() {
        return restore_vms_alone(driver, input, options, doc);
    }
    // All that can fail comes before the wipe.
    let doc = prepare(driver, input, options, doc)?;
    if !options.no_backup
        && doc
            .plan
            .changes
            .iter()
            .any(|change| change.impact == Impact::Destroy)
    {
        backup::before(driver, Reason::BeforeRestore, &doc)?;
    }
    let doc = driver.run(Pipe::RestoreVolumes, &doc)?;
    let doc = driver.run(Pipe::WipeForRestore, &doc)?;
    let brought_up = driver.run(Pipe::ControlPlanes, &doc);
    // Even after a failure the nodes may have the archive's secrets, so the drive needs them too.
    let kept = driver.run(Pipe::Safekeep, &doc);
    brought_up
        .and(kept)
        .and_then(|_| take_workers_back(driver, &doc))
        .inspect_err(|_| {
            progress::say("the restore is not finished; run the same `just restore` again");
        })?;
    bring_vms_up(driver, doc.clone())?;
    progress::say("The cluster is restored.");
    compare_with_the_config(driver, doc)?;
    Ok(Output::default())
}

/// Nothing is wiped. The config and the volumes come back where they are missing.
fn restore_vms_alone(
    driver: &mut Driver,
    input: &Input,
    options: &Options,
    mut doc: Document,
) -> Result<Output> {
    if doc
        .run
        .restore
        .as_ref()
        .is_some_and(|it| it.unpacks.is_some())
    {
        doc = read_archive(driver, input, options, true)?;
    }
    volumes::add_to_plan(&mut doc)?;
    volumes::check_none_would_be_empty(&doc)?;
    let doc = approve(doc, input)?;
    let doc = driver.run(Pipe::RestoreVolumes, &doc)?;
    bring_vms_up(driver, doc)?;
    progress::say("The cluster is restored.");
    Ok(Output::default())
}

fn read_archive(
    driver: &mut Driver,
    input: &Input,
    options: &Options,
    unpack: bool,
) -> Result<Document> {
    let mut arguments = input.config_flags();
    if let Some(identity) = &options.identity {
        arguments.extend(["--identity".into(), identity.into()]);
    }
    if unpack {
        arguments.push("--unpack".into());
    }
    arguments.push("--".into());
    arguments.extend(options.archive.as_ref().map(OsString::from));
    driver.run_with(Pipe::ReadArchive, &arguments, None)
}

/// Gets consent, writes the archive's config where it is needed, and brings the image.
fn prepare(
    driver: &mut Driver,
    input: &Input,
    options: &Options,
    doc: Document,
) -> Result<Document> {
    let mut planned = driver.run(Pipe::PlanRestore, &live::observe(doc)?.doc)?;
    complete_plan(&mut planned)?;
    let mut doc = approve(planned, input)?;
    let is_bare = is_bare(&doc);
    if doc
        .run
        .restore
        .as_ref()
        .is_some_and(|restore| restore.unpacks.is_some())
    {
        let approved = doc.run.approved;
        doc = read_archive(driver, input, options, true)?;
        doc.run.approved = approved;
    }
    doc.select_the_configs_nodes();
    // The host is checked only along with a plan of `up`, which takes a host without the old cluster.
    if is_bare {
        doctor::checked_plan(doc.clone(), Hosts::default(), &Request::Up)?;
    }
    // An opened pool may show disks that the first plan could not see.
    let mut doc = driver.run(Pipe::PrepareRestore, &doc)?;
    complete_plan(&mut doc)?;
    volumes::check_none_would_be_empty(&doc)?;
    let is_allowed =
        |change: &Change| change.impact == Impact::Safe || doc.run.has_approved(change);
    if doc.plan.changes.iter().all(is_allowed) {
        Ok(doc)
    } else {
        approve(doc, input)
    }
}

/// Adds the hosts' part: the volumes, and the networks that must be made anew, as after a host was given up.
fn complete_plan(doc: &mut Document) -> Result<()> {
    volumes::add_to_plan(doc)?;
    let mut changes = Vec::new();
    for (here, host) in doc.scope().each_host() {
        if !link::has_left(here) {
            let planned = op::on_host(here, network::diff(here, host)?.planned);
            changes.extend(op::changes(&planned).cloned());
        }
    }
    changes.retain(|change| change.impact != Impact::Safe);
    doc.add_changes(changes);
    Ok(())
}

/// Whether the host has no VM of the cluster, and no other secrets that the restore sets aside.
fn is_bare(doc: &Document) -> bool {
    let sets_secrets_aside =
        |change: &Change| (change.action, change.resource) == (Action::Replace, Resource::Secrets);
    doc.known().all(|(name, _)| doc.status.vm(name).is_absent())
        && !doc.plan.changes.iter().any(sets_secrets_aside)
}

/// Installs the backup's Talos on the workers that run a newer one. Their system disks keep their data.
fn take_workers_back(driver: &mut Driver, doc: &Document) -> Result<()> {
    let mut doc = live::observe(doc.clone())?.doc;
    let status = doc.status.clone();
    let is_newer = |name: &String| {
        let facts = status
            .cluster
            .as_ref()
            .present()
            .and_then(|it| it.facts(name));
        facts.is_some_and(|facts| facts.version > doc.spec.cluster.talos_version)
    };
    let newer = Vec::from_iter(doc.run.select.iter().filter(|name| is_newer(name)).cloned());
    if newer.is_empty() {
        return Ok(());
    }
    doc.narrow(None, &newer)?;
    let mut doc = look::plan(doc, &Request::Up)?;
    doc.run.approved = std::mem::take(&mut doc.plan).changes.clone();
    doc.run
        .approved
        .retain(|change| change.action == Action::Upgrade);
    let mut doc = driver.run(Pipe::Upgrade, &doc)?;
    // Until here, nothing has waited for a worker that cannot go back.
    doc.run.restore = None;
    driver.run(Pipe::Wait, &doc).map(drop)
}

/// The wiped nodes' ISO may be left over. Any other difference is for `up` to ask about.
fn compare_with_the_config(driver: &mut Driver, mut doc: Document) -> Result<()> {
    doc.run
        .select
        .extend(doc.spec.vms.iter().map(|vm| vm.name.clone()));
    let mut doc = match look::plan(doc, &Request::Up) {
        Ok(doc) => doc,
        Err(refusal) => {
            progress::warn(format!("`just up` would refuse the config: {refusal}"));
            return Ok(());
        }
    };
    let is_safe = doc
        .plan
        .changes
        .iter()
        .all(|change| change.impact == Impact::Safe);
    if is_safe && matches!(&doc.plan.steps[..], [only] if only.kind == StepKind::Tidy) {
        driver.run(Pipe::Tidy, &doc)?;
        doc = look::plan(doc, &Request::Up)?;
    } else if !doc.plan.changes.is_empty() {
        progress::say("It differs from the config; `just plan` shows how.");
    }
    check_nothing_is_unmet(&doc)
}
