//! `milner-talos backup`: stores a snapshot of etcd, the secrets and the config in one archive.
//!
//! After `milner-vm backup`, that archive is what makes the copies of the volumes a backup.

mod download;
mod source;

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use download::Download;
use milner_backup::archive::write::{Recipients, write};
use milner_backup::archive::{Contents, FORMAT, Manifest, bundle};
use milner_backup::{Entry, Name, PASSWORD_FILE, Reason, Repository, folder, own_password, store};
use milner_cli::{Input, Output, RecordChange, lock, progress};
use milner_files::private;
use milner_model::backup::Place;
use milner_model::{
    Action, Change, Code, Document, Error, Resource, Result, Settings, Size, TalosVersion, settings,
};
use milner_talos_api::Live;
use milner_talos_config::Secrets;
use source::Source;

use crate::{journal, restoring};

#[derive(clap::Args)]
pub struct Options {
    /// Where the cluster is off or etcd does not answer, say so instead of failing
    #[arg(long)]
    if_answering: bool,
    /// The same before `down` or a restore, deleting no archive
    #[arg(long, conflicts_with = "if_answering")]
    salvage: bool,
    /// What `just backups` shows
    #[arg(long, default_value = "manual")]
    reason: Reason,
}

impl Options {
    /// Whether the run goes on where there is nothing to back up.
    fn is_optional(&self) -> bool {
        self.if_answering || self.salvage
    }
}

enum Outcome {
    Stored,
    /// No cluster answers, for this reason, and there are no volumes.
    NoCluster(Error),
    /// The same, but the volumes are stored.
    OnlyVolumes(Error),
}

/// What an archive holds of the cluster.
struct State {
    name: Name,
    cluster_uid: Option<String>,
    is_empty: bool,
    talos_version: TalosVersion,
    settings: Settings,
    snapshot: Option<Download>,
}

pub fn run(input: &Input, options: Options) -> Result<Output> {
    let mut doc = if options.salvage {
        input.read_for_removal()?
    } else {
        input.read()?
    };
    let _lock = lock::take(&mut doc, input.timeout)?;
    let outcome = milner_talos_api::block_on(back_up(&mut doc, &options));
    match outcome {
        Ok(Outcome::Stored) => {}
        Ok(Outcome::NoCluster(reason)) if options.is_optional() => {
            progress::say(format!("no backup is taken: {reason}"));
        }
        Ok(Outcome::OnlyVolumes(reason)) if options.is_optional() || is_off(&doc) => {
            progress::warn(format!("this backup has the volumes and no etcd: {reason}"));
        }
        Ok(Outcome::OnlyVolumes(error)) => {
            let message = format!("the volumes are backed up, but etcd is not: {error}");
            return Err(Error { message, ..error });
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
    doc.status.check_libvirt_answered()?;
    let (live, secrets) = source::connect(doc).await?;
    let secrets = match secrets {
        Ok(secrets) => secrets,
        // The cluster may be well, so a missing key must not pass for a missing cluster.
        Err(error) if error.code == Code::CannotDecrypt && !is_off(doc) => return Err(error),
        Err(reason) => return Ok(Outcome::NoCluster(reason)),
    };
    let (state, outcome) = match with_etcd(doc, &live, options).await? {
        Ok(state) => (state, Outcome::Stored),
        Err(_) if doc.known().next().is_none() => (without_etcd(doc)?, Outcome::Stored),
        Err(reason) if has_volumes(doc) => (without_etcd(doc)?, Outcome::OnlyVolumes(reason)),
        Err(reason) => return Ok(Outcome::NoCluster(reason)),
    };

    let folder = open_folder(doc)?;
    let cluster = doc.spec.cluster.name.clone();
    let mut repository = None;
    if has_volumes(doc) {
        repository = Some(Repository::current(&doc.spec, &secrets)?);
    } else if doc.run.copied.is_some()
        && let Some(configured) = Repository::configured(&doc.spec)?
    {
        store::begin(&folder, &cluster, &state.name.stamp, &configured)?;
        repository = Some(configured);
    }
    let name = state.name.clone();
    let place = repository.as_ref().map(|it| it.place.clone());
    let contents = contents(doc, &state, secrets, place, options.reason)?;
    keep_password(doc, &contents)?;
    let size = store::add(
        &folder,
        &name,
        &contents.manifest.entry,
        |file| match state.snapshot {
            Some(snapshot) => write(file, &recipients, &contents, doc, snapshot.into_reader()?),
            None => write(file, &recipients, &contents, doc, io::empty()),
        },
    )?;
    doc.did(creation(doc, &folder, &name, size, &contents.secrets));
    if let Some(repository) = &repository {
        store::finish(&folder, &doc.spec, repository)?;
    }

    restoring::end_if_serving(doc, &live.cluster)?;
    // The archive that is being restored, or is about to be, may be the oldest.
    if !options.salvage && !journal::exists(&doc.spec) {
        prune(doc, &folder, &name, repository.as_ref()).unwrap_or_else(progress::warn);
    }
    Ok(outcome)
}

fn is_off(doc: &Document) -> bool {
    !doc.scope()
        .control_planes()
        .any(|name| doc.status.is_running(name))
}

fn has_volumes(doc: &Document) -> bool {
    doc.run
        .copied
        .as_ref()
        .is_some_and(|it| !it.volumes.is_empty())
}

/// A backup goes by the time at which its volumes began to be copied.
fn time_of(doc: &Document) -> SystemTime {
    doc.run
        .copied
        .as_ref()
        .map_or_else(SystemTime::now, |it| it.began.0)
}

fn open_folder(doc: &Document) -> Result<PathBuf> {
    let folder = folder::open(&doc.spec)?;
    store::clear_drafts(&folder, &doc.spec.cluster.name);
    Ok(folder)
}

/// The inner error is why no cluster answers.
async fn with_etcd(doc: &Document, live: &Live, options: &Options) -> Result<Result<State>> {
    let Some(source) = Source::find(doc.scope(), live, options.is_optional()) else {
        return Ok(Err(source::no_etcd(doc.scope(), &live.cluster)));
    };
    let folder = open_folder(doc)?;
    let (cluster_uid, is_empty) =
        tokio::join!(source.cluster_uid(), source.is_empty(&doc.spec.charts));
    let is_encrypted = !doc.spec.backup.recipients.is_empty();
    let name = source.archive_name(
        &doc.spec.cluster.name,
        time_of(doc),
        cluster_uid.as_deref(),
        is_encrypted,
    );
    let snapshot = match source.first_whole_snapshot(&folder).await {
        // Without quorum it was only worth a try, and must not stand in the way of a repair.
        Err(error) if live.cluster.members().is_none() && error.code != Code::Io => {
            return Ok(Err(error));
        }
        snapshot => snapshot?,
    };
    Ok(Ok(State {
        name,
        cluster_uid,
        is_empty,
        talos_version: source.talos_version,
        settings: source.settings,
        snapshot: Some(snapshot),
    }))
}

/// The versions are then the config's.
fn without_etcd(doc: &Document) -> Result<State> {
    let spec = &doc.spec;
    let is_encrypted = !spec.backup.recipients.is_empty();
    // VMs alone lack nothing, and are all of one series.
    let series = (!spec.has_talos()).then_some("vms");
    Ok(State {
        name: Name::new(&spec.cluster.name, time_of(doc), series, true, is_encrypted),
        cluster_uid: None,
        is_empty: false,
        talos_version: spec.cluster.talos_version.clone(),
        settings: settings::resolve(doc.scope(), None)?,
        snapshot: None,
    })
}

fn contents(
    doc: &Document,
    state: &State,
    secrets: Secrets,
    place: Option<Place>,
    reason: Reason,
) -> Result<Contents> {
    let password = matches!(place, Some(Place::Own(_))).then(|| own_password(&secrets));
    let entry = Entry {
        format: FORMAT,
        reason,
        has_etcd: state.snapshot.is_some(),
        is_empty: state.is_empty,
        place,
        volumes: doc.run.copied.as_ref().map(|it| it.volumes.clone()),
    };
    let manifest = Manifest {
        format: FORMAT,
        cluster: doc.spec.cluster.name.clone(),
        taken: humantime::format_rfc3339_seconds(state.name.taken()).to_string(),
        cluster_uid: state.cluster_uid.clone(),
        talos_version: state.talos_version.clone(),
        settings: state.settings.clone(),
        nodes: addresses(doc),
        snapshot: state.snapshot.as_ref().map(|it| it.summary.clone()),
        entry: Some(entry),
        sha256: BTreeMap::new(),
    };
    let config = bundle::pack(
        &doc.spec,
        &state.name.stamp,
        &state.talos_version,
        &state.settings,
    )?;
    Ok(Contents {
        manifest,
        secrets,
        password,
        config,
    })
}

/// milner never reads this file. It is there for plain restic.
fn keep_password(doc: &Document, contents: &Contents) -> Result<()> {
    let Some(password) = &contents.password else {
        return Ok(());
    };
    let path = doc.spec.cluster.secrets_dir.join(PASSWORD_FILE);
    private::replace(&path, password).map_err(|cause| Error::io("write", &path, cause))
}

fn prune(
    doc: &mut Document,
    folder: &Path,
    newest: &Name,
    repository: Option<&Repository>,
) -> Result<()> {
    for path in store::prune(folder, newest, doc.spec.backup.keep)? {
        doc.did(
            Change::new(Action::Delete, Resource::Backup, path.display())
                .note("beyond backup.keep"),
        );
    }
    repository.map_or(Ok(()), |it| store::sweep(folder, &newest.cluster, it))
}

fn creation(doc: &Document, folder: &Path, name: &Name, size: Size, secrets: &Secrets) -> Change {
    let path = folder.join(name.to_string());
    let secrecy = if name.encrypted {
        "encrypted"
    } else if secrets.is_encrypted() {
        "not encrypted, but for its sops files"
    } else {
        "not encrypted, and holds the cluster's keys"
    };
    let volumes = match doc.run.copied.as_ref().map(|it| it.volumes.len()) {
        None => "the contents of volumes are not included".to_owned(),
        Some(0) => "the cluster has no volume".to_owned(),
        Some(1) => "with 1 volume".to_owned(),
        Some(count) => format!("with {count} volumes"),
    };
    let note = format!("{}; {secrecy}; {volumes}", size.rounded());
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
