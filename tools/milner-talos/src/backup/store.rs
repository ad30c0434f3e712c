//! Adds an archive to its folder and deletes those that must go. Other clusters may share the folder.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use milner_cli::{RecordChange, progress};
use milner_files::private::{Draft, UNFINISHED};
use milner_model::{Action, Change, Document, Error, Resource, Size};

use super::name::{Name, surplus};

/// Writes an archive, which gets its name only once it is whole and on the disk.
pub fn put(path: &Path, write: impl FnOnce(&File) -> io::Result<()>) -> io::Result<Size> {
    let mut draft = Draft::of(path)?;
    write(draft.file())?;
    let size = Size(draft.file().metadata()?.len());
    draft.replace()?;
    Ok(size)
}

/// Deletes what a killed backup of this cluster left behind.
pub fn clear_unfinished(folder: &Path, cluster: &str) {
    for file in file_names(folder) {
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

/// Deletes the archives that `newest` makes surplus.
pub fn prune(doc: &mut Document, folder: &Path, newest: &Name) {
    let all = file_names(folder).filter_map(|file| Name::parse(&file));
    for name in surplus(all.collect(), newest, doc.spec.backup.keep) {
        let path = folder.join(name.to_string());
        let change = Change::new(Action::Delete, Resource::Backup, path.display());
        match fs::remove_file(&path) {
            Ok(()) => doc.did(change.note("beyond backup.keep")),
            Err(cause) => progress::warn(Error::io("delete", &path, cause)),
        }
    }
}

/// Leaves out whatever cannot be listed.
fn file_names(folder: &Path) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok())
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
        let listing = || file_names(folder).collect::<std::collections::BTreeSet<_>>();

        for other in ["lab-2", "la", "my-lab"] {
            leave_behind(other);
        }
        let finished = Name::new("lab", UNIX_EPOCH, None, true, false);
        put(&folder.join(finished.to_string()), |_| Ok(())).unwrap();
        let kept = listing();

        leave_behind("lab");
        assert_eq!(listing().len(), kept.len() + 2);
        clear_unfinished(folder, "lab");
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
