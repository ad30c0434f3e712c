//! `milner-state backups` and `verify-backup`, and the age of the last backup.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use milner_backup::archive::read::Archive;
use milner_backup::{Backup, Catalog, Reason, Repository, choice, folder, store};
use milner_cli::{progress, text};
use milner_model::backup::{Place, VolumeCopy};
use milner_model::document::json::Header;
use milner_model::{Code, Error, Result, Size, Spec, Timestamp};
use milner_talos_config::SECRETS_FILE;
use serde::Serialize;

use crate::show::or_dash;

#[derive(Serialize)]
pub struct Listing {
    #[serde(flatten)]
    header: Header,
    folder: PathBuf,
    /// The ID that `just restore latest` takes.
    latest: Option<String>,
    /// The oldest first.
    backups: Vec<Listed>,
}

#[derive(Serialize)]
struct Listed {
    id: String,
    time: Timestamp,
    reason: Option<Reason>,
    healthy: bool,
    has_etcd: bool,
    series: String,
    talos_version: Option<String>,
    kubernetes_version: Option<String>,
    /// Of the archive and the volumes' images, before restic shares and compresses them.
    bytes: u64,
    volumes: Vec<VolumeCopy>,
    archive: PathBuf,
}

impl From<&Backup> for Listed {
    fn from(backup: &Backup) -> Self {
        let mut versions = backup.name.versions.split('_').skip(1).map(str::to_owned);
        let of_archive = backup.archive.metadata().map_or(0, |file| file.len());
        Self {
            id: backup.id().to_owned(),
            time: Timestamp(backup.name.taken()),
            reason: backup.entry.as_ref().map(|entry| entry.reason),
            healthy: backup.name.healthy,
            has_etcd: backup.has_etcd(),
            series: backup.name.series.clone(),
            talos_version: versions.next(),
            kubernetes_version: versions.last(),
            bytes: of_archive + backup.volumes().iter().map(|it| it.bytes).sum::<u64>(),
            volumes: backup.volumes().to_vec(),
            archive: backup.archive.clone(),
        }
    }
}

/// With what only the repository had.
pub fn catalog(spec: &Spec) -> Result<Catalog> {
    catalog_in(&store::fetch(spec)?, spec)
}

/// A host that has never had the config's cluster may be a new one, whose config names none yet.
fn catalog_in(folder: &Path, spec: &Spec) -> Result<Catalog> {
    if spec.cluster.secrets_dir.join(SECRETS_FILE).exists() {
        Catalog::read(folder, &spec.cluster.name)
    } else {
        Catalog::read_any(folder, &spec.cluster.name)
    }
}

pub fn list(spec: &Spec) -> Result<Listing> {
    let folder = store::fetch_if_in_reach(spec, progress::warn)?;
    let Catalog { folder, backups } = catalog_in(&folder, spec)?;
    Ok(Listing {
        header: Header::of("Backups"),
        folder,
        latest: choice::latest(&backups).map(|it| it.id().to_owned()),
        backups: backups.iter().map(Listed::from).collect(),
    })
}

pub fn show(listing: &Listing) -> String {
    if listing.backups.is_empty() {
        return format!(
            "{} has no backup; `just backup` makes one.\n",
            listing.folder.display()
        );
    }
    let mut rows = vec!["ID\tAGE\tREASON\tHEALTH\tTALOS\tKUBERNETES\tSIZE\tVOLUMES".to_owned()];
    for backup in &listing.backups {
        let volumes = Vec::from_iter(backup.volumes.iter().map(|copy| copy.name.as_str()));
        let health = match (backup.has_etcd, backup.healthy) {
            (false, _) => "no etcd",
            (true, false) => "unhealthy",
            (true, true) => "healthy",
        };
        let cells = [
            backup.id.clone(),
            age(backup.time),
            or_dash(backup.reason),
            health.to_owned(),
            or_dash(backup.talos_version.as_ref()),
            or_dash(backup.kubernetes_version.as_ref()),
            Size(backup.bytes).rounded().to_string(),
            or_dash((!volumes.is_empty()).then(|| volumes.join(", "))),
        ];
        rows.push(cells.join("\t"));
    }
    let latest = listing
        .latest
        .as_ref()
        .map(|id| format!("\n`just restore latest` takes {id}.\n"));
    text::table(rows) + &latest.unwrap_or_default()
}

/// In its largest unit, such as `26h`.
pub fn age(time: Timestamp) -> String {
    match time.0.elapsed().unwrap_or_default().as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..259_200 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// The last backup that holds all of the cluster. Only this host is looked at.
#[derive(Clone, Default, Serialize)]
pub struct Last {
    pub id: Option<String>,
    pub time: Option<Timestamp>,
    /// Why there is no telling.
    pub reason: Option<String>,
}

impl Last {
    pub fn of(spec: &Spec) -> Self {
        match folder::existing(spec).and_then(|folder| Catalog::read(&folder, &spec.cluster.name)) {
            Ok(catalog) => {
                let last = catalog.last_whole(spec);
                Self {
                    id: last.map(|it| it.id().to_owned()),
                    time: last.map(|it| Timestamp(it.name.taken())),
                    reason: None,
                }
            }
            Err(error) => Self {
                reason: Some(error.message),
                ..Self::default()
            },
        }
    }

    pub fn show(&self) -> String {
        match (&self.id, self.time) {
            (Some(id), Some(time)) => format!("{} ago, {id}", age(time)),
            _ => self.reason.clone().unwrap_or("none".into()),
        }
    }

    /// What `health` has against it, if the config has a `max_age`.
    pub fn staleness(spec: &Spec) -> Option<String> {
        let limit = Duration::from_secs(spec.backup.max_age_seconds?);
        let last = Self::of(spec);
        let is_fresh = last
            .time
            .is_some_and(|time| time.0.elapsed().unwrap_or_default() <= limit);
        let limit = humantime::format_duration(limit);
        (!is_fresh).then(|| {
            format!(
                "no backup is younger than {limit} (the last: {})",
                last.show()
            )
        })
    }
}

/// Reads all that the restore of a backup would, by default of the newest that covers the volumes.
pub fn verify(spec: &Spec, id: Option<&str>, identity: Option<&Path>) -> Result<String> {
    let catalog = catalog(spec)?;
    let all = &catalog.backups;
    let backup = match id {
        None => all.iter().rfind(|it| it.covers_volumes()).or(all.last()),
        Some("latest") => choice::latest(all),
        Some(id) => Some(catalog.find(id)?),
    };
    let backup = backup.ok_or_else(|| catalog.lacks("no backup"))?;
    let archive = Archive {
        path: backup.archive.clone(),
        identity: identity.map(Path::to_owned),
    };
    let manifest = archive.read_all(&mut io::sink())?.manifest;
    let mut checked = vec!["the secrets".to_owned(), "the config".to_owned()];
    checked.extend(
        manifest
            .snapshot
            .map(|it| format!("etcd's snapshot ({})", Size(it.bytes).rounded())),
    );

    let chosen = choice::Chosen {
        backup: Backup {
            entry: manifest.entry,
            ..backup.clone()
        },
        others: all,
        is_latest: id == Some("latest"),
    };
    for refill in chosen.refills(&[], identity) {
        let copy = &refill.copy;
        Repository::of_refill(spec, &refill)?
            .read_volume(copy, |image| read_through(copy, image))?;
        let mut about = Size(copy.bytes).rounded().to_string();
        if refill.backup != backup.id() {
            about += &format!(", from the backup {}", refill.backup);
        }
        checked.push(format!("the volume {} ({about})", copy.name));
    }
    if let Some(Place::Configured(_)) = chosen.backup.place()
        && let Some(repository) = Repository::configured(spec)?
    {
        verify_stored_archive(&repository, backup, archive)?;
        checked.push("the archive in the repository".into());
    }
    Ok(format!(
        "The backup {} of {} is whole: {}.\n",
        backup.id(),
        backup.name.cluster,
        checked.join(", ")
    ))
}

fn read_through(copy: &VolumeCopy, image: &mut dyn Read) -> Result<()> {
    let mut bar = progress::Bytes::new(format!("reading {}", copy.name), Some(copy.bytes));
    let mut chunk = vec![0; 1 << 20];
    loop {
        match image.read(&mut chunk) {
            Ok(0) => return Ok(()),
            Ok(count) => bar.advance(count as u64),
            Err(cause) => return Err(Error::io("read", copy.name.as_ref(), cause)),
        }
    }
}

fn verify_stored_archive(repository: &Repository, backup: &Backup, local: Archive) -> Result<()> {
    let unwritable = |cause| Error::io("write beside", &backup.archive, cause);
    let folder = tempfile::tempdir_in(backup.archive.with_file_name("")).map_err(unwritable)?;
    let path = folder.path().join("archive-from-the-repository");
    if !store::download_archive(repository, backup, &path)? {
        let message = format!(
            "backup.repository lacks the archive of the backup {}",
            backup.id()
        );
        return Err(Error::failed(
            Code::NoArchive,
            message,
            "the next `just backup` sends it",
        ));
    }
    Archive { path, ..local }
        .read_all(&mut io::sink())
        .map(drop)
}
