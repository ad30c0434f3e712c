//! Runs the real restic on one repository.

mod errors;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use milner_model::backup::{Place, Refill, VolumeCopy};
use milner_model::{Code, Error, Result, Spec};
use milner_talos_config::Secrets;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use crate::archive::read::Archive;

/// In the secrets folder and in each archive, for plain restic.
pub const PASSWORD_FILE: &str = "restic-password";
const PASSWORD_VARIABLES: [&str; 3] = [
    "RESTIC_PASSWORD",
    "RESTIC_PASSWORD_FILE",
    "RESTIC_PASSWORD_COMMAND",
];
/// restic saves a stream that merely ends, and nothing if the command that writes it fails. This one
/// passes restic's own stdin on, and fails unless the sender has made the file `$0` by the end.
const PASS_ON_IF_WHOLE: &str = r#"cat "/proc/$PPID/fd/0" && test -e "$0""#;

const NO_REPOSITORY: i32 = 10;
const LOCKED: i32 = 11;

/// It follows from the secrets, so whatever brings those back brings it back too.
pub fn own_password(secrets: &Secrets) -> String {
    hex::encode(Sha256::digest(format!("restic\n{}", secrets.to_yaml())))
}

/// Other secrets give another password, and so another repository.
fn own_name(spec: &Spec, secrets: &Secrets) -> String {
    format!("{}-{}.restic", spec.cluster.name, secrets.plain_digest())
}

enum Password {
    Own(String),
    File(PathBuf),
    InTheEnvironment,
}

pub struct Repository {
    pub place: Place,
    location: String,
    password: Password,
}

#[derive(Deserialize)]
pub(crate) struct Snapshot {
    pub id: String,
    #[serde(default)]
    pub tags: Vec<String>,
    pub paths: Vec<PathBuf>,
}

impl Repository {
    /// The one that new backups go to.
    pub fn current(spec: &Spec, secrets: &Secrets) -> Result<Self> {
        if let Some(configured) = Self::configured(spec)? {
            return Ok(configured);
        }
        let folder = spec.backup_dir();
        if spec.backup.password_file.is_some() {
            let location = folder.join(format!("{}.restic", spec.cluster.name));
            return Self::of_the_user(spec, &location.to_string_lossy());
        }
        Ok(Self::own(
            &folder,
            &own_name(spec, secrets),
            own_password(secrets),
        ))
    }

    /// `backup.repository`, which also holds the archives.
    pub fn configured(spec: &Spec) -> Result<Option<Self>> {
        let location = spec.backup.repository.as_ref();
        location.map(|it| Self::of_the_user(spec, it)).transpose()
    }

    /// The one that holds a volume's copy. That backup's archive is opened only if nothing else has the password.
    pub fn of_refill(spec: &Spec, refill: &Refill) -> Result<Self> {
        let name = match &refill.place {
            Place::Own(name) => name,
            Place::Configured(then) => {
                return Self::of_the_user(spec, spec.backup.repository.as_ref().unwrap_or(then));
            }
        };
        let archive = Archive {
            path: refill.archive.clone(),
            identity: refill.identity.clone(),
        };
        let password = match Secrets::load(&spec.cluster.secrets_dir) {
            Ok(Some(secrets)) if own_name(spec, &secrets) == *name => own_password(&secrets),
            _ => archive.contents()?.password.unwrap_or_default(),
        };
        let beside = archive.path.parent().filter(|it| it.join(name).exists());
        Ok(Self::own(
            beside.unwrap_or(&spec.backup_dir()),
            name,
            password,
        ))
    }

    fn own(folder: &Path, name: &str, password: String) -> Self {
        Self {
            place: Place::Own(name.to_owned()),
            location: folder.join(name).display().to_string(),
            password: Password::Own(password),
        }
    }

    fn of_the_user(spec: &Spec, location: &str) -> Result<Self> {
        let is_set = |name: &&str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        let password = match &spec.backup.password_file {
            Some(file) => Password::File(file.clone()),
            None if PASSWORD_VARIABLES.iter().any(is_set) => Password::InTheEnvironment,
            None => return Err(errors::no_password(location)),
        };
        Ok(Self {
            place: Place::Configured(location.to_owned()),
            location: location.to_owned(),
            password,
        })
    }

    /// Its folder, if it is on this host.
    pub fn folder(&self) -> Option<&Path> {
        Some(Path::new(&self.location)).filter(|path| path.is_absolute())
    }

    /// Makes the repository if there is none. One that `has_been_used` is away then, and not new.
    pub fn prepare(&self, has_been_used: bool) -> Result<()> {
        let is_own = matches!(self.place, Place::Own(_));
        let exists = match self.folder() {
            Some(folder) => folder.join("config").exists(),
            None => {
                let ended = self
                    .spawn(self.command(["cat", "config", "--no-lock"]))?
                    .end()?;
                ended.code != Some(NO_REPOSITORY) && self.check("open", ended).map(|_| true)?
            }
        };
        if exists {
            return Ok(());
        }
        let lacks_its_drive = self
            .folder()
            .and_then(Path::parent)
            .is_some_and(|above| !above.exists());
        if lacks_its_drive || (has_been_used && !is_own) {
            return Err(errors::absent(&self.location));
        }
        self.run("create", &["init"]).map(drop)
    }

    /// Stores what `write` writes as one file, and returns the snapshot's ID. If that fails there is no snapshot.
    pub fn store(
        &self,
        file_name: &str,
        tags: &str,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<String> {
        #[derive(Deserialize)]
        struct Summary {
            snapshot_id: String,
        }

        let scratch = tempfile::tempdir()
            .map_err(|cause| Error::io("write to", &std::env::temp_dir(), cause))?;
        let whole = scratch.path().join("whole");
        let mut command = self.command([
            "backup",
            "--json",
            "--tag",
            tags,
            "--stdin-filename",
            file_name,
        ]);
        command.args(["--stdin-from-command", "--", "sh", "-c", PASS_ON_IF_WHOLE]);
        command.arg(&whole).stdin(Stdio::piped());
        let mut running = self.spawn(command)?;
        let mut written = Ok(());
        if let Some(mut stdin) = running.child.stdin.take() {
            written = write(&mut stdin).and_then(|()| fs::write(&whole, ""));
        }
        let ended = running.end()?;
        if let Err(cause) = written
            && cause.kind() != io::ErrorKind::BrokenPipe
        {
            return Err(cause
                .downcast()
                .unwrap_or_else(|cause| Error::io("copy", file_name.as_ref(), cause)));
        }
        let output = self.check(&format!("store {file_name} in"), ended)?;
        let summary: Summary = self.parse(output.lines().last().unwrap_or_default())?;
        Ok(summary.snapshot_id)
    }

    /// Hands a volume's image to `read`. restic checks each part against its hash.
    pub fn read_volume(
        &self,
        copy: &VolumeCopy,
        read: impl FnOnce(&mut dyn Read) -> Result<()>,
    ) -> Result<()> {
        let file = copy.file_name();
        let (length, outcome) = self.dump(&copy.snapshot, &file, read)?;
        outcome?;
        if length == copy.bytes {
            return Ok(());
        }
        Err(Error::failed(
            Code::ResticFailed,
            format!(
                "{file} in {} has {length} bytes, and should have {}",
                self.location, copy.bytes
            ),
            "take it from another backup; `just backups` lists them",
        ))
    }

    /// Returns how many bytes were read, and how `read` ended. A failure of restic's comes first, as the cause.
    pub(crate) fn dump(
        &self,
        snapshot: &str,
        file: &str,
        read: impl FnOnce(&mut dyn Read) -> Result<()>,
    ) -> Result<(u64, Result<()>)> {
        let path = format!("/{file}");
        let mut running =
            self.spawn(self.command(["dump", "--no-lock", "--no-cache", snapshot, &path]))?;
        let (mut length, mut outcome) = (0, Ok(()));
        if let Some(stdout) = running.child.stdout.take() {
            let mut counted = stdout.take(u64::MAX);
            outcome = read(&mut counted);
            length = u64::MAX - counted.limit();
            // A reader that gives up early has a reason of its own.
            if outcome.is_err() && counted.read(&mut [0]).is_ok_and(|count| count > 0) {
                let _ = running.child.kill();
                running.end()?;
                return Ok((length, outcome));
            }
        }
        self.check(&format!("read {file} from"), running.end()?)?;
        Ok((length, outcome))
    }

    /// Stores files by their paths from `folder`.
    pub(crate) fn store_files(&self, folder: &Path, files: &[&Path], tags: &str) -> Result<()> {
        let mut command = self.command(["backup", "--tag", tags, "--"]);
        command.args(files).current_dir(folder);
        self.check("store the archive in", self.spawn(command)?.end()?)
            .map(drop)
    }

    pub(crate) fn snapshots(&self) -> Result<Vec<Snapshot>> {
        self.parse(&self.run("list", &["snapshots", "--json", "--no-lock"])?)
    }

    /// Deletes the snapshots that have one of these tags, and all data that no other needs.
    pub(crate) fn forget(&self, tags: &[String]) -> Result<()> {
        let mut snapshots = self.snapshots()?;
        snapshots.retain(|snapshot| snapshot.tags.iter().any(|tag| tags.contains(tag)));
        // A run that failed leaves data, and no snapshot.
        let mut arguments = match snapshots[..] {
            [] => vec!["prune"],
            _ => vec!["forget", "--prune"],
        };
        arguments.extend(snapshots.iter().map(|snapshot| snapshot.id.as_str()));
        self.run("prune", &arguments).map(drop)
    }

    /// Removes the locks of runs that were killed. restic leaves those of live ones.
    pub(crate) fn unlock(&self) -> Result<()> {
        self.check("unlock", self.spawn(self.command(["unlock"]))?.end()?)
            .map(drop)
    }

    /// `action` completes "cannot ... the repository".
    fn run(&self, action: &str, arguments: &[&str]) -> Result<String> {
        let mut ended = self.spawn(self.command(arguments))?.end()?;
        if ended.code == Some(LOCKED) {
            self.unlock()?;
            ended = self.spawn(self.command(arguments))?.end()?;
        }
        self.check(action, ended)
    }

    fn command(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        let mut command = Command::new("restic");
        command
            .args(["--quiet", "--repo", &self.location])
            .args(arguments);
        command
            .env_remove("RESTIC_REPOSITORY_FILE")
            .stdin(Stdio::null());
        let (variable, value): (_, &OsStr) = match &self.password {
            Password::Own(password) => ("RESTIC_PASSWORD", password.as_ref()),
            Password::File(file) => ("RESTIC_PASSWORD_FILE", file.as_ref()),
            Password::InTheEnvironment => return command,
        };
        for other in PASSWORD_VARIABLES {
            command.env_remove(other);
        }
        command.env(variable, value);
        command
    }

    fn spawn(&self, mut command: Command) -> Result<Running> {
        let mut start = || {
            // A file never fills up while we are busy with restic's stdin or stdout.
            let stderr = tempfile::tempfile()?;
            let child = command
                .stdout(Stdio::piped())
                .stderr(stderr.try_clone()?)
                .spawn()?;
            Ok(Running { child, stderr })
        };
        start().map_err(errors::cannot_run)
    }

    /// Returns its stdout.
    fn check(&self, action: &str, ended: Ended) -> Result<String> {
        match ended.code {
            Some(0) => Ok(ended.stdout),
            code => Err(errors::explain(action, &self.location, code, &ended.stderr)),
        }
    }

    fn parse<T: DeserializeOwned>(&self, json: &str) -> Result<T> {
        serde_json::from_str(json).map_err(|cause| {
            errors::explain("understand", &self.location, None, &cause.to_string())
        })
    }
}

struct Running {
    child: Child,
    stderr: File,
}

struct Ended {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Running {
    fn end(mut self) -> Result<Ended> {
        let output = self.child.wait_with_output().map_err(errors::cannot_run)?;
        self.stderr.rewind().map_err(errors::cannot_run)?;
        Ok(Ended {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: milner_files::text_of(self.stderr).map_err(errors::cannot_run)?,
        })
    }
}
