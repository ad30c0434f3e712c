//! The host-wide lock on one cluster.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::{Document, Error, Result, names, progress};

/// Held until dropped.
#[must_use]
pub struct Lock {
    _file: Option<File>,
}

/// The lock file of this URI and cluster, made if it is missing.
pub fn path(doc: &Document) -> Result<PathBuf> {
    // Every user must pick the same folder, and on Fedora only root may write to /run/lock.
    let open_to_all = fs::metadata("/run/lock").is_ok_and(|folder| folder.mode() & 0o002 != 0);
    let folder = Path::new(if open_to_all { "/run/lock" } else { "/tmp" });
    let path = folder.join(format!("milner-{}-{}.lock", doc.cluster.name, names::digest(&doc.host.uri)));
    match File::create_new(&path).and_then(|file| file.set_permissions(Permissions::from_mode(0o644))) {
        Err(cause) if cause.kind() != ErrorKind::AlreadyExists => Err(Error::io("create", &path, cause)),
        _ => Ok(path),
    }
}

/// Takes the lock, waiting for its holder, unless the recipe that started this tool holds it.
pub fn take(doc: &Document) -> Result<Lock> {
    let path = path(doc)?;
    let acquire = || -> io::Result<Option<File>> {
        if inherited(&path)? {
            return Ok(None);
        }
        let file = File::open(&path)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(cause)) => return Err(cause),
            Err(TryLockError::WouldBlock) => {
                progress::say(format!("waiting for another run that is changing cluster {}", doc.cluster.name));
                file.lock()?;
            }
        }
        Ok(Some(file))
    };
    acquire().map(|_file| Lock { _file }).map_err(|cause| Error::io("lock", &path, cause))
}

/// Whether this process was handed a descriptor that holds the lock.
fn inherited(path: &Path) -> io::Result<bool> {
    let lock = fs::metadata(path)?;
    Ok(fs::read_dir("/proc/self/fd")?.flatten().any(|descriptor| {
        let info = Path::new("/proc/self/fdinfo").join(descriptor.file_name());
        fs::metadata(descriptor.path()).is_ok_and(|file| (file.dev(), file.ino()) == (lock.dev(), lock.ino()))
            && fs::read_to_string(info).is_ok_and(|info| info.contains("FLOCK"))
    }))
}
