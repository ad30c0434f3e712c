//! `backup`.

use std::ffi::OsString;

use milner_backup::Reason;
use milner_cli::{Input, Output};
use milner_model::{Action, Document, Done, Resource, Result};

use super::driver::{Driver, Pipe};
use crate::live;

#[derive(clap::Args)]
pub struct Options {
    /// Where the cluster is off or etcd does not answer, say so instead of failing
    #[arg(long)]
    if_answering: bool,
    /// Write only the archive
    #[arg(long)]
    no_volumes: bool,
    /// What `backups` shows
    #[arg(long, default_value = "manual", hide = true)]
    reason: Reason,
}

pub fn run(driver: &mut Driver, input: &Input, options: &Options) -> Result<Output> {
    let mut doc = input.read_config()?;
    driver.lock(&mut doc)?;
    let doc = prepare(driver, doc)?;
    let mut flags = vec![reason_flag(options.reason)];
    flags.extend(options.if_answering.then(|| "--if-answering".into()));
    let pipe = if options.no_volumes {
        Pipe::Backup
    } else {
        Pipe::FullBackup
    };
    let outcome = driver.run_with(pipe, &flags, Some(&doc))?;

    let mut paths = String::new();
    for Done { change, .. } in outcome.run.done {
        if (change.action, change.resource) == (Action::Create, Resource::Backup) {
            paths += &format!("{}\n", change.name);
        }
    }
    Ok(Output::text(paths))
}

/// Returns the document for a backup's pipe.
pub fn prepare(driver: &mut Driver, doc: Document) -> Result<Document> {
    // The live state says which VMs run, so that no other holder of their addresses is dialled.
    let doc = live::observe(doc)?.doc;
    // The repository's password comes from the secrets, which VMs alone have had no use for so far.
    let mut nodes = doc.spec.nodes.iter();
    let has_vms_alone =
        !doc.spec.vms.is_empty() && nodes.all(|node| doc.status.disk(&node.name).is_absent());
    let pipe = if has_vms_alone {
        Pipe::Secrets
    } else {
        Pipe::Renew
    };
    driver.run(pipe, &doc)
}

/// The quick backup before a step that could lose the cluster. It copies no volume.
pub fn before(driver: &mut Driver, reason: Reason, doc: &Document) -> Result<Document> {
    let mode = match reason {
        Reason::BeforeChange => "--if-answering",
        _ => "--salvage",
    };
    driver.run_with(Pipe::Backup, &[mode.into(), reason_flag(reason)], Some(doc))
}

fn reason_flag(reason: Reason) -> OsString {
    format!("--reason={reason}").into()
}
