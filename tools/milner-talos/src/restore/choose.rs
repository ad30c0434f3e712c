//! Which archive a restore is of, and which copies of volumes go with it.

use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use milner_backup::archive::Manifest;
use milner_backup::archive::read::Archive;
use milner_backup::{Backup, Catalog, Name, choice, store};
use milner_cli::{Input, progress};
use milner_model::backup::Refill;
use milner_model::{Code, Error, Result, Spec};

pub struct Chosen {
    pub archive: Archive,
    /// The backups in its folder.
    others: Vec<Backup>,
    is_latest: bool,
}

/// `asked` is `latest`, an ID, an archive, or a folder whose latest is meant.
pub fn choose(input: &Input, asked: &Path, identity: Option<PathBuf>) -> Result<Chosen> {
    let word = asked.to_string_lossy();
    let is_id = word.starts_with(|first: char| first.is_ascii_digit())
        && !word.contains('/')
        && !asked.exists();
    let asked = std::path::absolute(asked).map_err(|cause| Error::io("find", asked, cause))?;
    let is_latest = word == "latest" || asked.is_dir();
    if !is_id && !is_latest {
        let name = asked
            .file_name()
            .and_then(|file| Name::parse(file.to_str()?));
        let others = match (asked.parent(), name) {
            (Some(folder), Some(name)) => Catalog::read(folder, &name.cluster)
                .map(|it| it.backups)
                .unwrap_or_default(),
            _ => Vec::new(),
        };
        let archive = Archive {
            path: asked,
            identity,
        };
        return Ok(Chosen {
            archive,
            others,
            is_latest,
        });
    }

    let spec = config_or_defaults(input)?;
    let folder = if asked.is_dir() && word != "latest" {
        asked
    } else if is_id {
        store::fetch_if_in_reach(&spec, progress::warn)?
    } else {
        store::fetch(&spec)?
    };
    let catalog = Catalog::read_any(&folder, &spec.cluster.name)?;
    let backup = if is_latest {
        choice::latest(&catalog.backups)
            .or(catalog.backups.last())
            .ok_or_else(|| catalog.lacks("no backup"))?
    } else {
        catalog.find(&word)?
    };
    let archive = Archive {
        path: backup.archive.clone(),
        identity,
    };
    Ok(Chosen {
        archive,
        others: catalog.backups,
        is_latest,
    })
}

fn config_or_defaults(input: &Input) -> Result<Spec> {
    if !input.set.is_empty() || milner_config::locate(input.config.as_deref())?.exists() {
        Ok(Spec::clone(&input.read_config()?.spec))
    } else {
        milner_config::from_text("", Path::new("/"))
    }
}

impl Chosen {
    pub fn refills(&self, manifest: &Manifest, configured: &[String]) -> Vec<Refill> {
        let archive = self.archive.path.clone();
        let name = match self.others.iter().find(|it| it.archive == archive) {
            Some(listed) => listed.name.clone(),
            None => {
                let taken = humantime::parse_rfc3339(&manifest.taken).unwrap_or(UNIX_EPOCH);
                Name::new(&manifest.cluster, taken, None, true, false)
            }
        };
        let entry = manifest.entry.clone();
        let chosen = choice::Chosen {
            backup: Backup {
                name,
                archive,
                entry,
            },
            others: &self.others,
            is_latest: self.is_latest,
        };
        chosen.refills(configured, self.archive.identity.as_deref())
    }

    /// Says so where `latest` is not the newest.
    pub fn note(&self) -> Option<String> {
        let newest = self
            .others
            .iter()
            .rfind(|it| it.has_etcd() && !it.is_before_a_restore())?;
        (self.is_latest && newest.archive > self.archive.path).then(|| {
            let why = if newest.name.healthy {
                "looks like an empty new cluster"
            } else {
                "is of an unhealthy cluster"
            };
            format!(
                "the newer backup {} {why}; restore it by its ID if it is the one that you want",
                newest.id()
            )
        })
    }
}

pub fn check_has_etcd(archive: &Archive, manifest: &Manifest) -> Result<()> {
    if manifest.snapshot.is_some() {
        return Ok(());
    }
    Err(Error::input(
        Code::NoEtcd,
        format!(
            "{} has only volumes, since the cluster had no etcd then, or none that answered",
            archive.path.display()
        ),
        "restore another backup; or add --unpack for its config, and then run `just restore-volume` for each volume and `just up`",
    ))
}
