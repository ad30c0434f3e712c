//! Whether the folder of the archives is the one that was meant, and fit to hold one.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use milner_files::mounts::Mounts;
use milner_files::private;
use milner_model::names::shell_word;
use milner_model::{Code, Error, Result, Spec};

/// In the secrets folder: the mount point that the last archive went to. Not every drive is in fstab.
const LAST_MOUNT: &str = ".backup-mount.v1";

/// Only the default folder is ever made: a missing one is what an absent drive looks like.
pub fn open(spec: &Spec) -> Result<PathBuf> {
    let folder = spec.backup_dir();
    if spec.backup.dir.is_some() {
        check_drive(&folder, &spec.cluster.secrets_dir.join(LAST_MOUNT))?;
    } else {
        private::make_folder(&folder).map_err(|cause| Error::io("create", &folder, cause))?;
    }
    if spec.backup.recipients.is_empty() {
        let trial =
            tempfile::NamedTempFile::new_in(&folder).and_then(|file| file.as_file().metadata());
        let trial = trial.map_err(|cause| Error::io("write to", &folder, cause))?;
        check_private(&folder, trial.mode())?;
    }
    Ok(folder)
}

/// For reading. The default folder need not exist.
pub fn existing(spec: &Spec) -> Result<PathBuf> {
    let folder = spec.backup_dir();
    if spec.backup.dir.is_some() && !folder.exists() {
        return Err(absent(&folder));
    }
    Ok(folder)
}

fn absent(folder: &Path) -> Error {
    Error::failed(
        Code::DriveMissing,
        format!(
            "backup.dir is {}, which does not exist; its drive may be absent",
            folder.display()
        ),
        format!(
            "mount the drive; if it is mounted, make the folder with `mkdir -p {}`",
            shell_word(folder.display())
        ),
    )
}

/// Checks that the folder is there, on its drive, and notes which drive that is.
fn check_drive(folder: &PathBuf, note: &Path) -> Result<()> {
    let last = match milner_files::read_text(note) {
        Ok(text) => Some(PathBuf::from(text)),
        Err(cause) if cause.kind() == ErrorKind::NotFound => None,
        Err(cause) => return Err(Error::io("read", note, cause)),
    };
    let mounts = Mounts::read([folder], last.clone())?;
    if let Some(mount) = mounts.missing_under(folder) {
        let message = format!(
            "{} is not mounted, and backup.dir {} belongs on it",
            mount.display(),
            folder.display()
        );
        let mut hint = format!("mount it with `sudo mount {}`", shell_word(mount.display()));
        if last == Some(mount) {
            hint += &format!(
                "; if it is gone for good, set another backup.dir or delete {}",
                note.display()
            );
        }
        return Err(Error::failed(Code::DriveMissing, message, hint));
    }
    if !folder.exists() {
        return Err(absent(folder));
    }
    if let Some(drive) = mounts.drive_of(folder)
        && last.as_ref() != Some(&drive)
    {
        private::replace(note, &*drive.to_string_lossy())
            .map_err(|cause| Error::io("write", note, cause))?;
    }
    Ok(())
}

/// `mode` is what has become of a file that was made with 0600. exFAT and most shares give every file the same.
fn check_private(folder: &Path, mode: u32) -> Result<()> {
    if mode & 0o077 == 0 {
        return Ok(());
    }
    Err(Error::failed(
        Code::NotPrivate,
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
        assert_eq!(
            [0o100755, 0o100660].map(verdict),
            [Err(Code::NotPrivate), Err(Code::NotPrivate)]
        );
    }
}
