//! The lock on one cluster: a file on this machine, and the same file on each other host.

mod remote;

use std::fs::{self, File, Metadata, Permissions, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use milner_model::{Code, Document, Error, Result};

pub use remote::Remote;

use crate::progress;

/// flock itself cannot wait for a limited time.
const BETWEEN_TRIES: Duration = Duration::from_millis(50);

/// Held until dropped.
#[must_use]
pub struct Lock {
    _file: File,
    remote: Remote,
}

impl Lock {
    /// Lets go of this machine's lock alone.
    pub fn into_remote(self) -> Remote {
        self.remote
    }
}

/// The cluster's lock file, made if it is missing. The URI has no part in its name, since one libvirt has many.
pub fn path(doc: &Document) -> Result<PathBuf> {
    // Every user must pick the same folder, and on Fedora only root may write to /run/lock.
    let open_to_all = fs::metadata("/run/lock").is_ok_and(|folder| folder.mode() & 0o002 != 0);
    let folder = Path::new(if open_to_all { "/run/lock" } else { "/tmp" });
    let path = folder.join(format!("milner-{}.lock", doc.spec.cluster.name));
    match File::create_new(&path)
        .and_then(|file| file.set_permissions(Permissions::from_mode(0o644)))
    {
        Err(cause) if cause.kind() != ErrorKind::AlreadyExists => {
            Err(Error::io("create", &path, cause))
        }
        _ => Ok(path),
    }
}

/// Takes the lock, waiting for its holder, unless the recipe that started this tool holds it.
pub fn take(doc: &mut Document, limit: Duration) -> Result<Lock> {
    let path = path(doc)?;
    let file = File::open(&path).map_err(|cause| Error::io("lock", &path, cause))?;
    if is_inherited(&path) {
        return Ok(Lock {
            _file: file,
            remote: Remote::default(),
        });
    }
    let remote = wait_for(&path, limit, || try_all(doc, &file, &path))?;
    Ok(Lock {
        _file: file,
        remote,
    })
}

/// For a recipe whose caller holds this machine's lock.
pub fn take_remote(doc: &mut Document, limit: Duration) -> Result<Remote> {
    wait_for(&path(doc)?, limit, || Remote::try_all(doc))
}

fn wait_for(
    path: &Path,
    limit: Duration,
    mut attempt: impl FnMut() -> Result<Result<Remote, String>>,
) -> Result<Remote> {
    let (began, mut has_told) = (Instant::now(), false);
    loop {
        let holder = match attempt()? {
            Ok(remote) => return Ok(remote),
            Err(holder) => holder,
        };
        if began.elapsed() > limit {
            return Err(Error::failed(
                Code::Locked,
                format!(
                    "gave up after {}s on the lock {}, held by {holder}",
                    limit.as_secs(),
                    path.display()
                ),
                "let that run end, or end it; MILNER_TIMEOUT=1h waits for longer",
            ));
        }
        if !has_told {
            progress::say(format!(
                "waiting for another run that is changing this cluster: {holder}"
            ));
            has_told = true;
        }
        std::thread::sleep(BETWEEN_TRIES);
    }
}

/// Whether the recipe or the shell that started this tool holds the lock.
pub fn is_inherited(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|lock| holds(Path::new("/proc/self"), &lock))
}

/// Takes all of the locks or none, so that two runs never hold one each. Otherwise it names the holder.
fn try_all(doc: &mut Document, file: &File, path: &Path) -> Result<Result<Remote, String>> {
    let failed = |cause| Error::io("lock", path, cause);
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::Error(cause)) => return Err(failed(cause)),
        Err(TryLockError::WouldBlock) => return Ok(Err(holder(&file.metadata().map_err(failed)?))),
    }
    let remote = Remote::try_all(doc)?;
    if remote.is_err() {
        file.unlock().map_err(failed)?;
    }
    Ok(remote)
}

/// Whether a process, given by its folder in /proc, has a descriptor that holds the lock.
fn holds(process: &Path, lock: &Metadata) -> bool {
    let mut descriptors = fs::read_dir(process.join("fd"))
        .into_iter()
        .flatten()
        .flatten();
    descriptors.any(|descriptor| {
        let info = fs::read_to_string(process.join("fdinfo").join(descriptor.file_name()));
        info.is_ok_and(|info| info.contains("FLOCK"))
            && fs::metadata(descriptor.path())
                .is_ok_and(|file| (file.dev(), file.ino()) == (lock.dev(), lock.ino()))
    })
}

/// The first process that holds the lock. /proc/locks will not do: it names the one that took it, which may have ended.
fn holder(lock: &Metadata) -> String {
    let folder = |pid: u32| PathBuf::from(format!("/proc/{pid}"));
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let Some(pid) = pids.filter(|pid| holds(&folder(*pid), lock)).min() else {
        return "a process of another user".into();
    };
    let command = fs::read_to_string(folder(pid).join("cmdline")).unwrap_or_default();
    // What follows a flag may be a patch with a secret in it.
    let words = command
        .split_terminator('\0')
        .take_while(|word| !word.starts_with('-'));
    let words: Vec<&str> = words.filter_map(|word| word.rsplit('/').next()).collect();
    format!("process {pid} ({})", words.join(" "))
}
