//! Adds backups to their folder and repository, and deletes those that must go.
//!
//! A mark in the index comes before a backup's first part and before its deletion. Only what has such a mark, and no
//! archive, is ever taken out of a repository.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use milner_files::private::{self, Draft, UNFINISHED};
use milner_files::remove_if_present;
use milner_model::backup::Keep;
use milner_model::{Error, Result, Size, Spec};
use serde::Serialize;

use crate::catalog::{INDEX, entry_path, file_names, is_marked, key, mark_path};
use crate::restic::Snapshot;
use crate::{Backup, Catalog, Name, Repository, folder, retention};

const ARCHIVE_TAG: &str = "milner-archive";

/// Gets the repository ready, and marks the new backup.
pub fn begin(folder: &Path, cluster: &str, id: &str, repository: &Repository) -> Result<()> {
    open(folder, cluster, repository)?;
    mark(folder, cluster, id)
}

/// Marks a backup as not whole, until its archive is there, and in `backup.repository` if there is one.
fn mark(folder: &Path, cluster: &str, id: &str) -> Result<()> {
    let path = mark_path(folder, &key(cluster, id));
    private::replace(&path, "").map_err(|cause| Error::io("write", &path, cause))
}

/// The keys of a cluster's backups that have a mark.
fn marked(folder: &Path, cluster: &str) -> Result<Vec<String>> {
    let mut keys = Vec::new();
    for file in file_names(&folder.join(INDEX))? {
        if let Some(key) = file.strip_suffix(UNFINISHED)
            && key
                .rsplit_once('-')
                .is_some_and(|(owner, _)| owner == cluster)
        {
            keys.push(key.to_owned());
        }
    }
    Ok(keys)
}

/// Gets a repository ready for a backup, whatever became of the last one.
fn open(folder: &Path, cluster: &str, repository: &Repository) -> Result<()> {
    let backups = Catalog::read(folder, cluster)?.backups;
    repository.prepare(
        backups
            .iter()
            .any(|it| it.place() == Some(&repository.place)),
    )?;
    if !marked(folder, cluster)?.is_empty() {
        repository.unlock()?;
    }
    Ok(())
}

/// Frees the room that failed backups have taken on this host. A remote repository keeps their data for the next try.
pub fn reclaim(folder: &Path, cluster: &str, repository: &Repository) -> Result<()> {
    if repository.folder().is_none() || marked(folder, cluster)?.is_empty() {
        return Ok(());
    }
    open(folder, cluster, repository)?;
    sweep(folder, cluster, repository)
}

/// Writes a backup's entry, and then its archive.
pub fn add(
    folder: &Path,
    name: &Name,
    entry: &impl Serialize,
    write: impl FnOnce(&File) -> io::Result<()>,
) -> Result<Size> {
    // This makes the index, and never the folder above it, which may have gone with its drive.
    let index = folder.join(INDEX);
    if let Err(cause) = fs::create_dir(&index)
        && cause.kind() != ErrorKind::AlreadyExists
    {
        return Err(Error::io("create", &index, cause));
    }
    let (path, archive) = (entry_path(folder, name), folder.join(name.to_string()));
    put(&path, |file| Ok(serde_json::to_writer_pretty(file, entry)?))
        .map_err(|cause| Error::io("write", &path, cause))?;
    put(&archive, write).map_err(|cause| {
        let _ = fs::remove_file(&path);
        Error::io("write", &archive, cause)
    })
}

/// Writes a file, which gets its name only once it is whole and on the disk.
fn put(path: &Path, write: impl FnOnce(&File) -> io::Result<()>) -> io::Result<Size> {
    let mut draft = Draft::of(path)?;
    write(draft.file())?;
    let size = Size(draft.file().metadata()?.len());
    draft.replace()?;
    Ok(size)
}

/// Deletes the archives that a killed backup of this cluster left half written.
pub fn clear_drafts(folder: &Path, cluster: &str) {
    for file in file_names(folder).unwrap_or_default() {
        if owner_of_draft(&file).as_deref() == Some(cluster) {
            let _ = fs::remove_file(folder.join(file));
        }
    }
}

/// The cluster of a `.ARCHIVE.RANDOM.unfinished`, or of the `.CLUSTER.RANDOM.unfinished` that an earlier release left.
fn owner_of_draft(file: &str) -> Option<String> {
    let (stem, _random) = file
        .strip_prefix('.')?
        .strip_suffix(UNFINISHED)?
        .rsplit_once('.')?;
    Some(Name::parse(stem).map_or(stem.to_owned(), |name| name.cluster))
}

/// Deletes the archives that `newest` makes surplus, and returns their paths. [`sweep`] deletes the rest of them.
pub fn prune(folder: &Path, newest: &Name, keep: Keep) -> Result<Vec<PathBuf>> {
    let catalog = Catalog::read(folder, &newest.cluster)?;
    let mut deleted = Vec::new();
    for backup in retention::surplus(&catalog.backups, newest, keep) {
        if backup.place().is_some() {
            mark(folder, &newest.cluster, backup.id())?;
        }
        remove_if_present(&backup.archive)?;
        remove_if_present(&entry_path(folder, &backup.name))?;
        deleted.push(backup.archive.clone());
    }
    Ok(deleted)
}

/// Deletes what is left of the marked backups that have no archive.
pub fn sweep(folder: &Path, cluster: &str, repository: &Repository) -> Result<()> {
    let backups = Catalog::read(folder, cluster)?.backups;
    let mut gone = marked(folder, cluster)?;
    gone.retain(|marked| backups.iter().all(|it| key(cluster, it.id()) != *marked));
    if !gone.is_empty() {
        repository.forget(&gone)?;
    }
    for key in gone {
        remove_if_present(&folder.join(INDEX).join(format!("{key}.json")))?;
        remove_if_present(&mark_path(folder, &key))?;
    }
    Ok(())
}

/// The archives in a repository, each with its snapshot's ID.
fn archives_in(repository: &Repository) -> Result<Vec<(Name, String)>> {
    let mut archives = Vec::new();
    for Snapshot { id, tags, paths } in repository.snapshots()? {
        if tags.iter().any(|tag| tag == ARCHIVE_TAG) {
            let name = paths
                .iter()
                .find_map(|path| Name::parse(path.file_name()?.to_str()?));
            archives.extend(name.map(|name| (name, id)));
        }
    }
    Ok(archives)
}

/// Takes the marks off the backups that have an archive. `backup.repository` first gets each archive that it lacks, so
/// that it is all that a restore needs.
pub fn finish(folder: &Path, spec: &Spec, repository: &Repository) -> Result<()> {
    let cluster = &spec.cluster.name;
    let is_sent_away = spec.backup.repository.is_some();
    let there = if is_sent_away {
        archives_in(repository)?
    } else {
        Vec::new()
    };
    for backup in Catalog::read(folder, cluster)?.backups {
        let key = key(cluster, backup.id());
        if is_sent_away
            && backup.place() == Some(&repository.place)
            && there.iter().all(|(name, _)| *name != backup.name)
        {
            let archive = PathBuf::from(backup.name.to_string());
            let entry = entry_path(Path::new(""), &backup.name);
            let tags = format!("{key},{ARCHIVE_TAG}");
            repository.store_files(folder, &[&archive, &entry], &tags)?;
        }
        remove_if_present(&mark_path(folder, &key))?;
    }
    Ok(())
}

/// The folder of the archives, with those that only `backup.repository` had.
pub fn fetch(spec: &Spec) -> Result<PathBuf> {
    let Some(repository) = Repository::configured(spec)? else {
        return folder::existing(spec);
    };
    let folder = folder::open(spec)?;
    let mut archives = archives_in(&repository)?;
    // On a new host the config may name no cluster yet.
    if archives
        .iter()
        .any(|(name, _)| name.cluster == spec.cluster.name)
    {
        archives.retain(|(name, _)| name.cluster == spec.cluster.name);
    }
    for (name, snapshot) in archives {
        if !is_marked(&folder, &name) && !folder.join(name.to_string()).exists() {
            for file in [entry_path(Path::new(""), &name), name.to_string().into()] {
                download(&repository, &snapshot, &file, &folder.join(&file))?;
            }
        }
    }
    Ok(folder)
}

/// The same, or with a warning what this host has.
pub fn fetch_if_in_reach(spec: &Spec, warn: impl Fn(String)) -> Result<PathBuf> {
    fetch(spec).or_else(|error| {
        let folder = folder::existing(spec)?;
        if Catalog::read(&folder, &spec.cluster.name)?
            .backups
            .is_empty()
        {
            return Err(error);
        }
        warn(format!("only the backups on this host are seen: {error}"));
        Ok(folder)
    })
}

/// A copy, at `target`, of the archive as a repository has it. `false` if that has none.
pub fn download_archive(repository: &Repository, backup: &Backup, target: &Path) -> Result<bool> {
    let archives = archives_in(repository)?;
    let Some((name, snapshot)) = archives.iter().find(|(name, _)| *name == backup.name) else {
        return Ok(false);
    };
    download(repository, snapshot, name.to_string().as_ref(), target)?;
    Ok(true)
}

fn download(repository: &Repository, snapshot: &str, file: &Path, target: &Path) -> Result<()> {
    let unwritable = |cause| Error::io("write", target, cause);
    private::make_folder(target.parent().unwrap_or(target)).map_err(unwritable)?;
    let mut draft = Draft::of(target).map_err(unwritable)?;
    let copy =
        |source: &mut dyn io::Read| io::copy(source, draft.file()).map(drop).map_err(unwritable);
    repository
        .dump(snapshot, &file.to_string_lossy(), copy)?
        .1?;
    draft.replace().map_err(unwritable)
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::time::UNIX_EPOCH;

    use super::*;

    #[test]
    fn only_this_clusters_unfinished_archives_are_cleared() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        let leave_behind = |cluster: &str| {
            let archive = folder.join(Name::new(cluster, UNIX_EPOCH, None, true, true).to_string());
            std::mem::forget(Draft::of(&archive).unwrap());
            fs::write(folder.join(format!(".{cluster}.a1B2c3.unfinished")), "").unwrap();
        };
        let listing = || std::collections::BTreeSet::from_iter(file_names(folder).unwrap());

        for other in ["lab-2", "la", "my-lab"] {
            leave_behind(other);
        }
        let finished = Name::new("lab", UNIX_EPOCH, None, true, false);
        put(&folder.join(finished.to_string()), |_| Ok(())).unwrap();
        let kept = listing();

        leave_behind("lab");
        assert_eq!(listing().len(), kept.len() + 2);
        clear_drafts(folder, "lab");
        assert_eq!(listing(), kept);
    }

    #[test]
    fn a_folder_that_has_gone_is_not_made_again() {
        let drive = tempfile::tempdir().unwrap();
        let folder = drive.path().join("backups");
        let write = || put(&folder.join("archive"), |mut file| file.write_all(b"abc"));
        assert_eq!(write().unwrap_err().kind(), io::ErrorKind::NotFound);
        assert!(!folder.exists());

        fs::create_dir(&folder).unwrap();
        assert_eq!(write().unwrap(), Size(3));
    }
}
