//! Whether the folder of the archives is the one that was meant, and fit to hold one.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use milner_core::mounts::Mounts;
use milner_core::names::shell_word;
use milner_core::{Document, Error, Result, files};

use crate::private;

/// In the secrets folder: the mount point that the last archive went to. Not every drive is in fstab.
const LAST_MOUNT: &str = ".backup-mount.v1";

/// Only the default folder is ever made: a missing one is what an absent drive looks like.
pub fn open(doc: &Document, is_encrypted: bool) -> Result<PathBuf> {
    let folder = doc.backup_dir();
    match doc.backup.dir {
        Some(_) => check_drive(&folder, &doc.cluster.secrets_dir.join(LAST_MOUNT))?,
        None => private::make_folder(&folder)?,
    }
    if !is_encrypted {
        let trial = tempfile::NamedTempFile::new_in(&folder).and_then(|file| file.as_file().metadata());
        check_private(&folder, trial.map_err(|cause| Error::io("write to", &folder, cause))?.mode())?;
    }
    Ok(folder)
}

fn check_drive(folder: &PathBuf, note: &Path) -> Result<()> {
    let last = match files::read_text(note) {
        Ok(text) => Some(PathBuf::from(text)),
        Err(cause) if cause.kind() == ErrorKind::NotFound => None,
        Err(cause) => return Err(Error::io("read", note, cause)),
    };
    let mounts = Mounts::read([folder], last.clone())?;
    if let Some(mount) = mounts.missing_under(folder) {
        let message = format!("{} is not mounted, and backup.dir {} belongs on it", mount.display(), folder.display());
        let mut hint = format!("mount it with `sudo mount {}`", shell_word(mount.display()));
        if last == Some(mount) {
            hint += &format!("; if it is gone for good, set another backup.dir or delete {}", note.display());
        }
        return Err(Error::failed("drive-missing", message, hint));
    }
    if !folder.exists() {
        return Err(Error::failed(
            "drive-missing",
            format!("backup.dir is {}, which does not exist; its drive may be absent", folder.display()),
            format!(
                "mount the drive; if it is mounted, make the folder with `mkdir -p {}`",
                shell_word(folder.display())
            ),
        ));
    }
    match mounts.drive_of(folder).filter(|drive| Some(drive) != last.as_ref()) {
        Some(drive) => private::replace(note, &drive.to_string_lossy()),
        None => Ok(()),
    }
}

/// `mode` is what has become of a file that was made with 0600. exFAT and most shares give every file the same.
fn check_private(folder: &Path, mode: u32) -> Result<()> {
    if mode & 0o077 == 0 {
        return Ok(());
    }
    Err(Error::failed(
        "not-private",
        format!(
            "files in {} get the mode {:04o}, so others could read the cluster's keys in an archive",
            folder.display(),
            mode & 0o777
        ),
        "set backup.recipients to encrypt the archives, or set another backup.dir",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_system_that_opens_every_file_to_others_is_refused() {
        let verdict = |mode| check_private(Path::new("/mnt/nas"), mode).map_err(|error| error.code);
        assert_eq!([0o100600, 0o100700].map(verdict), [Ok(()), Ok(())]);
        assert_eq!([0o100755, 0o100660].map(verdict), [Err("not-private".into()), Err("not-private".into())]);
    }
}
