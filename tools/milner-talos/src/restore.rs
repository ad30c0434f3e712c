//! `milner-talos restore`: the stages that `just restore` puts around the pipes of `just up`.
//!
//! The control planes are wiped and installed again. While the document carries a [`Restore`], `apply`
//! renders with the archive's settings and `bootstrap` starts etcd from its snapshot.

mod config;
mod journal;
mod plan;
mod recover;

use std::io;
use std::path::{Path, PathBuf};

use journal::{Journal, Phase};
use milner_client::Observer;
use milner_core::pipe::{Input, Output};
use milner_core::{Action, Change, Document, Error, Node, Resource, Result, Role, Settings, VmState, lock, progress};
use milner_machine::{SECRETS_FILE, Secrets};
use milner_plan::cluster::Cluster;
use milner_plan::{quorum, rebuild};
use serde::{Deserialize, Serialize};

use crate::backup::archive::{Archive, Contents};

const FIELD: &str = "restore";

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    stage: Stage,
}

#[derive(clap::Subcommand)]
enum Stage {
    /// Check an archive from end to end, and print the document that restores it
    Spec {
        archive: PathBuf,
        /// The age identity file that opens an encrypted archive
        #[arg(long, value_name = "FILE")]
        identity: Option<PathBuf>,
        /// Write the archive's config, where there is none of the user's
        #[arg(long)]
        unpack: bool,
    },
    /// List what the restore destroys and select those nodes, given the live state
    Plan,
    /// Note that a restore is under way, before the selected nodes are wiped
    Begin,
    /// Put the archive's secrets in place once they are wiped, and select every node
    Secrets,
    /// Fail if a restore was cut short and has left no etcd data
    Guard,
    /// Forget a restore that was cut short
    Abandon,
}

/// What a document says of the restore that it is part of.
#[derive(Serialize, Deserialize)]
struct Restore {
    archive: Archive,
    /// The snapshot's hash.
    snapshot: String,
    settings: Settings,
    /// The config that is still to be written from the archive.
    unpacks: Option<PathBuf>,
    /// The workers whose system disks outlive the wipe.
    kept: Vec<String>,
}

impl Restore {
    fn of(doc: &Document) -> Result<Option<Self>> {
        doc.extra.get(FIELD).map(Self::deserialize).transpose().map_err(|cause| not_a_restore(&cause))
    }

    fn required(doc: &Document) -> Result<Self> {
        Self::of(doc)?.ok_or_else(|| not_a_restore(&"it names no archive"))
    }

    fn add_to(&self, doc: &mut Document) -> Result<()> {
        let value = serde_json::to_value(self).map_err(|cause| not_a_restore(&cause))?;
        doc.extra.insert(FIELD.into(), value);
        Ok(())
    }

    fn contents(&self) -> Result<Contents> {
        let contents = self.archive.contents()?;
        if contents.manifest.snapshot.sha256 != self.snapshot {
            let message = format!("{} has changed since it was checked", self.archive.path.display());
            return Err(Error::input("bad-archive", message, "run `just restore` again"));
        }
        Ok(contents)
    }
}

fn not_a_restore(cause: &dyn std::fmt::Display) -> Error {
    let hint = "run `just restore ARCHIVE`, or start the pipe with `milner-talos restore spec ARCHIVE`";
    Error::input("bad-document", format!("stdin is not the document of a restore: {cause}"), hint)
}

/// The settings of the cluster that this document is restoring, if it is.
pub fn settings(doc: &Document) -> Result<Option<Settings>> {
    Ok(Restore::of(doc)?.map(|restore| restore.settings))
}

pub fn secrets_of_the_archive(doc: &Document) -> Result<Option<Secrets>> {
    Restore::of(doc)?.map(|restore| Ok(restore.contents()?.secrets)).transpose()
}

pub fn is_under_way(doc: &Document) -> bool {
    Journal::exists(doc)
}

/// Ends any restore once etcd serves from disks that are there to stay. What is left then is the work of `just up`.
pub fn settle(doc: &Document, cluster: &Cluster) -> Result<()> {
    let is_serving = cluster.member_lists().any(|(name, _)| !is_wiped(doc, name));
    if is_serving { Journal::remove(doc) } else { Ok(()) }
}

/// A wipe gives the disks up before it stops their VMs.
fn is_wiped(doc: &Document, name: &str) -> bool {
    rebuild::vm_of(doc, name).is_some_and(|vm| vm.has_disk == Some(false))
}

/// Whether it is certain that no control plane holds etcd data.
fn is_empty(doc: &Document, cluster: &Cluster) -> bool {
    quorum::control_planes(doc).all(|name| is_wiped(doc, name) || quorum::has_data(doc, cluster, name) == Some(false))
}

/// Where there is no telling yet, the run goes on: `bootstrap` asks again before it starts an empty cluster.
fn guard(doc: &Document) -> Result<()> {
    if !Journal::exists(doc) {
        return Ok(());
    }
    let observer = Observer::new(Secrets::load(&doc.cluster.secrets_dir)?)?;
    let cluster = milner_client::block_on(observer.look(doc, |_| false))?.cluster;
    if is_empty(doc, &cluster) { check_none_is_pending(doc) } else { settle(doc, &cluster) }
}

/// For a run that is no restore, and would start an empty cluster.
pub fn check_none_is_pending(doc: &Document) -> Result<()> {
    Journal::check_absent(doc)
}

pub fn run(input: &Input, options: &Options) -> Result<Output> {
    let stage: fn(&Input, &mut Document) -> Result<()> = match &options.stage {
        Stage::Spec { archive, identity, unpack } => {
            let absolute = |path: &Path| std::path::absolute(path).map_err(|cause| Error::io("find", path, cause));
            let archive =
                Archive { path: absolute(archive)?, identity: identity.as_deref().map(absolute).transpose()? };
            let contents = archive.read_all(&mut io::sink())?;
            return Output::json(&config::document(input, archive, &contents, *unpack)?);
        }
        Stage::Plan => |_, doc| plan::plan(doc),
        Stage::Begin => begin,
        Stage::Secrets => |_, doc| secrets(doc),
        Stage::Guard => |_, doc| guard(doc),
        Stage::Abandon => |_, doc| abandon(doc),
    };
    let mut doc = input.read()?;
    let _lock = lock::take(&doc, input.timeout)?;
    stage(input, &mut doc)?;
    Output::json(&doc)
}

fn begin(input: &Input, doc: &mut Document) -> Result<()> {
    let restore = Restore::required(doc)?;
    input.require(doc, &doc.changes)?;
    doc.changes.clear();
    doc.notes.clear();
    // A node of which only the record knows was not worth a question, but its entry there has to go too.
    let is_gone = |name: &&String| {
        rebuild::vm_of(doc, name).is_some_and(|vm| vm.state == Some(VmState::Absent) && vm.has_disk == Some(false))
    };
    let forgotten: Vec<Change> = doc.select.iter().filter(is_gone).map(|name| rebuild::removal(doc, name)).collect();
    doc.approved.extend(forgotten);
    if quorum::control_planes(doc).any(|name| doc.is_selected(name)) {
        Journal::new(&restore).save(doc, Phase::Wiping)?;
    }
    Ok(())
}

fn secrets(doc: &mut Document) -> Result<()> {
    let restore = Restore::required(doc)?;
    let journal = Journal::of(doc, &restore)?.ok_or_else(|| not_a_restore(&"`restore begin` has not run"))?;
    let has_disk = |name: &&str| rebuild::vm_of(doc, name).is_none_or(|vm| vm.has_disk != Some(false));
    if let Some(name) = quorum::control_planes(doc).find(has_disk).filter(|_| journal.phase == Phase::Wiping) {
        let message = format!("{name} may still hold the old etcd data");
        return Err(Error::failed("not-wiped", message, "run `just restore` again"));
    }
    let folder = doc.cluster.secrets_dir.clone();
    let (secrets, file) = (restore.contents()?.secrets, folder.join(SECRETS_FILE));
    let (was_there, change) = (file.exists(), Change::new(Action::Restore, Resource::Secrets, file.display()));
    match secrets.install(&folder)? {
        Some(aside) => doc.did(change.note(format!("the earlier ones are kept in {}", aside.display()))),
        None if !was_there => doc.did(change),
        None => {}
    }
    if journal.phase == Phase::Wiping {
        journal.save(doc, Phase::Wiped)?;
    }
    let is_kept =
        |node: &&Node| node.role == Role::Worker && node.vm.as_ref().is_some_and(|vm| vm.has_disk == Some(true));
    let kept = doc.nodes.iter().filter(is_kept).map(|node| node.name.clone()).collect();
    Restore { kept, ..restore }.add_to(doc)?;
    doc.select = doc.nodes.iter().map(|node| node.name.clone()).collect();
    // What was approved, and what was seen of the old cluster, ends with the wipe.
    doc.approved.clear();
    doc.cluster.live = None;
    doc.retired.retain(|node| node.vm.as_ref().is_none_or(|vm| vm.state != Some(VmState::Absent)));
    Ok(())
}

fn abandon(doc: &Document) -> Result<()> {
    progress::say(match Journal::exists(doc) {
        true => "the restore is given up: where no etcd data is left, `just up` starts an empty cluster",
        false => "no restore is under way",
    });
    Journal::remove(doc)
}
