//! `milner-talos restore`: the stages that `just restore` puts around the pipes of `just up`.
//!
//! The control planes are wiped and installed again. While the document carries a restore, `apply`
//! renders with the archive's settings and `bootstrap` starts etcd from its snapshot.

mod choose;
mod config;
mod plan;

use std::io;
use std::path::{Path, PathBuf};

use milner_cli::{Input, Output, RecordChange, lock, progress};
use milner_model::{Action, Code, Document, Error, Resource, Result, Role, Spec, Status};
use milner_plan::rebuild;
use milner_talos_config::Secrets;

use crate::journal::{self, Phase};
use crate::{restoring, stored_secrets};

#[derive(clap::Subcommand)]
pub enum Stage {
    /// Check an archive from end to end, and print the document that restores it
    Spec {
        /// `latest`, a backup's ID, an archive, or a folder of them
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

pub fn run(input: &Input, stage: Stage) -> Result<Output> {
    let doc = match stage {
        Stage::Spec {
            archive,
            identity,
            unpack,
        } => {
            let identity = identity.as_deref().map(absolute).transpose()?;
            let chosen = choose::choose(input, &archive, identity)?;
            let contents = chosen.archive.read_all(&mut io::sink())?;
            let has_etcd = choose::check_has_etcd(&chosen.archive, &contents.manifest);
            let doc = config::document(input, &chosen, contents, unpack)?;
            if !unpack && doc.spec.has_talos() {
                has_etcd?;
            }
            Ok(doc)
        }
        Stage::Plan => locked(input, plan::plan),
        Stage::Begin => locked(input, |doc| begin(input, doc)),
        Stage::Secrets => locked(input, after_the_wipe),
        Stage::Guard => locked(input, |doc| guard(doc)),
        Stage::Abandon => locked(input, |doc| abandon(&doc.spec)),
    };
    Output::json(&doc?)
}

fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path).map_err(|cause| Error::io("find", path, cause))
}

/// Reads the document, and runs a stage on it under the cluster's lock.
fn locked(input: &Input, stage: impl FnOnce(&mut Document) -> Result<()>) -> Result<Document> {
    let mut doc = input.read()?;
    let _lock = lock::take(&mut doc, input.timeout)?;
    stage(&mut doc)?;
    Ok(doc)
}

fn begin(input: &Input, doc: &mut Document) -> Result<()> {
    let restore = restoring::required(doc)?;
    input.require(doc, &doc.plan.changes)?;
    doc.plan = Default::default();
    // A node of which only the record knows was not worth a question, but its entry there has to go too.
    for name in &doc.run.select {
        if doc.status.vm(name).is_absent() && doc.status.disk(name).is_absent() {
            doc.run.approved.push(rebuild::removal(doc.scope(), name));
        }
    }
    if doc
        .scope()
        .control_planes()
        .any(|name| doc.is_selected(name))
    {
        journal::begin(&doc.spec, restore)?;
    }
    Ok(())
}

/// Puts the archive's secrets in place, and makes the document that of a cluster which is yet to be built.
fn after_the_wipe(doc: &mut Document) -> Result<()> {
    let mut restore = restoring::required(doc)?;
    let Some(journal) = journal::of(&doc.spec, &restore)? else {
        return Err(restoring::not_a_restore("`restore begin` has not run"));
    };
    let was_wiping = journal.phase == Phase::Wiping;
    for name in doc.scope().control_planes() {
        if was_wiping && !restoring::is_wiped(doc, name) {
            let message = format!("{name} may still hold the old etcd data");
            return Err(Error::failed(
                Code::NotWiped,
                message,
                "run `just restore` again",
            ));
        }
    }
    install_secrets(doc, &restoring::contents(&restore)?.secrets)?;
    if was_wiping {
        journal.save(&doc.spec, Phase::Wiped)?;
    }

    restore.kept.clear();
    doc.run.select.clear();
    for node in &doc.spec.nodes {
        doc.run.select.push(node.name.clone());
        if node.role == Role::Worker && doc.status.disk(&node.name).is_present() {
            restore.kept.push(node.name.clone());
        }
    }
    doc.run.restore = Some(restore);
    // What was approved for the nodes, and what was seen of the old cluster, ends with the wipe.
    doc.run
        .approved
        .retain(|change| change.resource == Resource::Network);
    let mut retired = doc.status.retired.clone();
    retired.retain(|node| !doc.status.vm(&node.name).is_absent());
    doc.status = Status {
        settings: None,
        retired,
        ..Status::clone(&doc.status)
    }
    .into();
    Ok(())
}

fn install_secrets(doc: &mut Document, secrets: &Secrets) -> Result<()> {
    let was_there = stored_secrets::file(&doc.spec).exists();
    let change = stored_secrets::change(Action::Restore, &doc.spec);
    if let Some(aside) = secrets.install(&doc.spec.cluster.secrets_dir)? {
        doc.did(change.note(format!("the earlier ones are kept in {}", aside.display())));
    } else if !was_there {
        doc.did(change);
    }
    Ok(())
}

/// Where there is no telling yet, the run goes on: `bootstrap` asks again before it starts an empty cluster.
fn guard(doc: &Document) -> Result<()> {
    if !journal::exists(&doc.spec) {
        return Ok(());
    }
    let observer = stored_secrets::observer(&doc.spec)?;
    let cluster = milner_talos_api::block_on(observer.look(doc.scope(), |_| false))?.cluster;
    if restoring::is_etcd_empty(doc, &cluster) {
        journal::check_absent(&doc.spec)
    } else {
        restoring::end_if_serving(doc, &cluster)
    }
}

fn abandon(spec: &Spec) -> Result<()> {
    progress::say(if journal::exists(spec) {
        "the restore is given up: where no etcd data is left, `just up` starts an empty cluster"
    } else {
        "no restore is under way"
    });
    journal::remove(spec)
}
