//! A restore that is under way, as every verb that meets one sees it: its archive, and whether it is over.

use milner_model::cluster::Cluster;
use milner_model::{Code, Document, Error, Restore, Result};

use crate::journal;
use milner_backup::archive::Contents;
use milner_backup::archive::read::Archive;

/// The restore that the document must be part of.
pub fn required(doc: &Document) -> Result<Restore> {
    doc.run
        .restore
        .clone()
        .ok_or_else(|| not_a_restore("it names no archive"))
}

pub fn not_a_restore(cause: &str) -> Error {
    let message = format!("stdin is not the document of a restore: {cause}");
    let hint =
        "run `just restore ARCHIVE`, or start the pipe with `milner-talos restore spec ARCHIVE`";
    Error::input(Code::BadDocument, message, hint)
}

pub fn archive(restore: &Restore) -> Archive {
    Archive {
        path: restore.archive.clone(),
        identity: restore.identity.clone(),
    }
}

/// Fails unless the archive is still the one that `restore spec` checked.
pub fn contents(restore: &Restore) -> Result<Contents> {
    let contents = archive(restore).contents()?;
    if contents.manifest.snapshot_hash() != restore.snapshot {
        let message = format!(
            "{} has changed since it was checked",
            restore.archive.display()
        );
        return Err(Error::input(
            Code::BadArchive,
            message,
            "run `just restore` again",
        ));
    }
    Ok(contents)
}

/// Ends any restore once etcd serves from disks that are there to stay. What is left then is the work of `just up`.
pub fn end_if_serving(doc: &Document, cluster: &Cluster) -> Result<()> {
    if cluster.member_lists().any(|(name, _)| !is_wiped(doc, name)) {
        journal::remove(&doc.spec)?;
    }
    Ok(())
}

/// A wipe gives the disks up before it stops their VMs.
pub fn is_wiped(doc: &Document, name: &str) -> bool {
    doc.status.disk(name).is_absent()
}

/// Whether it is certain that no control plane holds etcd data.
pub fn is_etcd_empty(doc: &Document, cluster: &Cluster) -> bool {
    let scope = doc.scope();
    scope
        .control_planes()
        .all(|name| is_wiped(doc, name) || scope.has_data(cluster, name) == Some(false))
}

/// Whether the restore goes on to install an older Talos on this worker, which may never be ready on the newer one.
pub fn is_to_go_back(doc: &Document, cluster: &Cluster, name: &str) -> bool {
    let wanted = &doc.spec.cluster.talos_version;
    doc.run.restore.is_some()
        && doc.scope().control_planes().all(|other| other != name)
        && cluster
            .facts(name)
            .is_some_and(|facts| facts.stage.is_up() && facts.version > *wanted)
}
