//! `milner-talos backup`: stores a snapshot of etcd, the secrets and the config in one archive.

mod folder;
mod name;
mod source;
mod store;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::Path;
use std::time::SystemTime;

use milner_cli::{Input, Output, RecordChange, lock, progress};
use milner_model::{Action, Change, Code, Document, Error, Resource, Result, Size};
use source::Source;

use crate::archive::write::{Recipients, write};
use crate::archive::{Contents, FORMAT, Manifest, bundle};
use crate::{journal, restoring};

#[derive(clap::Args)]
pub struct Options {
    /// Where the cluster is off or etcd does not answer, say so instead of failing
    #[arg(long)]
    if_answering: bool,
    /// The same before `down` or a restore, deleting no archive
    #[arg(long, conflicts_with = "if_answering")]
    salvage: bool,
}

impl Options {
    /// Whether the run goes on where there is nothing to back up.
    fn is_optional(&self) -> bool {
        self.if_answering || self.salvage
    }
}

enum Outcome {
    Stored,
    /// No cluster answers, for this reason.
    NoCluster(Error),
}

pub fn run(input: &Input, options: Options) -> Result<Output> {
    let mut doc = if options.salvage {
        input.read_for_removal()?
    } else {
        input.read()?
    };
    let _lock = lock::take(&doc, input.timeout)?;
    match milner_talos_api::block_on(back_up(&mut doc, &options)) {
        Ok(Outcome::Stored) => {}
        Ok(Outcome::NoCluster(reason)) if options.is_optional() => {
            progress::say(format!("no backup is taken: {reason}"));
        }
        Err(error) if options.salvage => {
            return Err(Error {
                message: format!(
                    "the cluster runs and could not be backed up, so nothing is wiped: {error}"
                ),
                hint: format!("{}\nto go on without a backup, add --no-backup", error.hint),
                ..error
            });
        }
        Ok(Outcome::NoCluster(error)) | Err(error) => return Err(error),
    }
    Output::json(&doc)
}

async fn back_up(doc: &mut Document, options: &Options) -> Result<Outcome> {
    let recipients = Recipients::parse(&doc.spec.backup.recipients)?;
    let is_encrypted = !recipients.is_empty();
    doc.status.check_libvirt_answered()?;
    let (live, secrets) = source::connect(doc).await?;
    let secrets = match secrets {
        Ok(secrets) => secrets,
        Err(reason) => return Ok(Outcome::NoCluster(reason)),
    };
    let Some(source) = Source::find(doc.scope(), &live, options.is_optional()) else {
        return Ok(Outcome::NoCluster(source::no_etcd(
            doc.scope(),
            &live.cluster,
        )));
    };

    let folder = folder::open(&doc.spec, is_encrypted)?;
    store::clear_unfinished(&folder, &doc.spec.cluster.name);
    let taken = SystemTime::now();
    let cluster_uid = source.cluster_uid().await;
    let name = source.archive_name(
        &doc.spec.cluster.name,
        taken,
        cluster_uid.as_deref(),
        is_encrypted,
    );
    let config = bundle::pack(
        &doc.spec,
        &name.stamp,
        &source.talos_version,
        &source.settings,
    )?;
    let snapshot = match source.first_whole_snapshot(&folder).await {
        // Without quorum it was only worth a try, and must not stand in the way of a repair.
        Err(error) if live.cluster.members().is_none() && error.code != Code::Io => {
            return Ok(Outcome::NoCluster(error));
        }
        snapshot => snapshot?,
    };
    let manifest = Manifest {
        format: FORMAT,
        cluster: doc.spec.cluster.name.clone(),
        taken: humantime::format_rfc3339_seconds(taken).to_string(),
        cluster_uid,
        talos_version: source.talos_version,
        settings: source.settings,
        nodes: addresses(doc),
        snapshot: snapshot.summary.clone(),
        sha256: BTreeMap::new(),
    };
    let contents = Contents {
        manifest,
        secrets,
        config,
    };
    let path = folder.join(name.to_string());
    let size = store::put(&path, |file| {
        write(file, &recipients, &contents, doc, snapshot.into_reader()?)
    })
    .map_err(|cause| Error::io("write", &path, cause))?;
    doc.did(creation(&path, size, is_encrypted));

    restoring::end_if_serving(doc, &live.cluster)?;
    // The archive that is being restored, or is about to be, may be the oldest.
    if !options.salvage && !journal::exists(&doc.spec) {
        store::prune(doc, &folder, &name);
    }
    Ok(Outcome::Stored)
}

fn creation(path: &Path, size: Size, is_encrypted: bool) -> Change {
    let secrecy = if is_encrypted {
        "encrypted"
    } else {
        "not encrypted, and holds the cluster's keys"
    };
    let note = format!(
        "{}; {secrecy}; the contents of volumes are not included",
        size.rounded()
    );
    Change::new(Action::Create, Resource::Backup, path.display()).note(note)
}

/// A teardown knows its nodes only as retired ones.
fn addresses(doc: &Document) -> BTreeMap<String, Ipv4Addr> {
    let mut addresses = BTreeMap::new();
    for node in &doc.spec.nodes {
        addresses.insert(node.name.clone(), node.ip);
    }
    for node in &doc.status.retired {
        if doc.spec.teardown
            && let Some(ip) = node.ip
        {
            addresses.insert(node.name.clone(), ip);
        }
    }
    addresses
}
