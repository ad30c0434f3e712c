//! The conversation with `scripts/recipes/drive`.
//!
//! | In the folder | Holds |
//! |---|---|
//! | `recipe` | the arguments for `just`, each ended by a NUL |
//! | `input`, `output` | the stdin and stdout of that recipe's pipe |
//! | `lock` | a link to the cluster's lock file |
//!
//! A line on descriptor 4 says `run` or `lock`. The answer, on descriptor 5, is an exit status.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use milner_cli::lock;
use milner_model::document::json::parse;
use milner_model::{Code, Document, Error, Exit, Result};

const LOCK_IS_TAKEN: u8 = 75;

/// Each is a recipe of the Justfile, under this name with a `_` before it.
#[derive(Clone, Copy, strum::Display, strum::EnumIter)]
#[strum(serialize_all = "kebab-case")]
pub enum Pipe {
    ControlPlanes,
    Workers,
    Vms,
    Fetch,
    Prepare,
    Restart,
    Replace,
    Remove,
    Wipe,
    Wait,
    Backup,
    FullBackup,
    Upgrade,
    UpgradeKubernetes,
    Deploy,
    Publish,
    Tidy,
    Safekeep,
    Stop,
    Start,
    Secrets,
    Renew,
    DestroyVms,
    DestroyNetwork,
    Unpublish,
    DeleteVolume,
    ForgetDrive,
    Leave,
    ForgetHost,
    ReadArchive,
    PlanRestore,
    PrepareRestore,
    RestoreVolumes,
    ReplaceVolumes,
    WipeForRestore,
    GuardRestore,
    AbandonRestore,
    Survey,
    Import,
    Claim,
    FinishAdoption,
}

pub struct Driver {
    folder: PathBuf,
    timeout: Duration,
    orders: File,
    statuses: BufReader<File>,
    /// The other hosts' locks. This machine's is the driver's to hold.
    remote: lock::Remote,
}

impl Driver {
    pub fn connect(folder: &Path, timeout: Duration) -> Result<Self> {
        let orders = File::options()
            .write(true)
            .open("/dev/fd/4")
            .map_err(no_driver)?;
        let statuses = BufReader::new(File::open("/dev/fd/5").map_err(no_driver)?);
        Ok(Self {
            folder: folder.to_owned(),
            timeout,
            orders,
            statuses,
            remote: lock::Remote::default(),
        })
    }

    fn order(&mut self, order: &str) -> Result<u8> {
        let mut status = String::new();
        writeln!(self.orders, "{order}").map_err(no_driver)?;
        self.statuses.read_line(&mut status).map_err(no_driver)?;
        status
            .trim()
            .parse()
            .map_err(|_| no_driver(io::ErrorKind::UnexpectedEof.into()))
    }

    /// Has the driver hold the cluster's lock to the end, so that every pipe inherits it.
    pub fn lock(&mut self, doc: &mut Document) -> Result<()> {
        let (path, link) = (lock::path(doc)?, self.folder.join("lock"));
        std::os::unix::fs::symlink(&path, &link)
            .map_err(|cause| Error::io("create", &link, cause))?;
        if lock::is_inherited(&path) {
            self.remote = lock::take_remote(doc, self.timeout)?;
            return Ok(());
        }
        loop {
            // This waits for any other run, and names it.
            self.remote = lock::take(doc, self.timeout)?.into_remote();
            match self.order("lock")? {
                0 => return Ok(()),
                LOCK_IS_TAKEN => self.remote = lock::Remote::default(),
                _ => return Err(Error::io("lock", &path, "flock has failed")),
            }
        }
    }

    /// Sends a document through a pipe, and returns what comes out.
    pub fn run(&mut self, pipe: Pipe, doc: &Document) -> Result<Document> {
        self.run_with(pipe, &[], Some(doc))
    }

    pub fn run_with(
        &mut self,
        pipe: Pipe,
        arguments: &[OsString],
        doc: Option<&Document>,
    ) -> Result<Document> {
        self.remote.check()?;
        let timeout = format!("MILNER_TIMEOUT={}ms", self.timeout.as_millis());
        let mut recipe = format!("{timeout}\0_{pipe}\0").into_bytes();
        for argument in arguments {
            recipe.extend(argument.as_bytes());
            recipe.push(0);
        }
        self.write("recipe", Ok(recipe))?;
        self.write("input", serde_json::to_vec(&doc).map_err(io::Error::from))?;

        let status = self.order("run")?;
        let output = self.folder.join("output");
        let text =
            milner_files::read_text(&output).map_err(|cause| Error::io("read", &output, cause))?;
        match parse(&text) {
            Ok(doc) if status == 0 => Ok(doc),
            // The tool that failed has told the user.
            Err(error) if error.tool.is_some() => Err(error),
            _ => Err(Error::new(
                Exit::try_from(status).unwrap_or(Exit::Failed),
                Code::PipeFailed,
                format!(
                    "a program in the pipe _{pipe} was killed, or failed without saying why (status {status})"
                ),
                "run the same command again; if it recurs, install the tools and the Justfile anew",
            )),
        }
    }

    fn write(&self, name: &str, contents: io::Result<Vec<u8>>) -> Result<()> {
        let path = self.folder.join(name);
        contents
            .and_then(|bytes| fs::write(&path, bytes))
            .map_err(|cause| Error::io("write", &path, cause))
    }
}

fn no_driver(cause: io::Error) -> Error {
    Error::failed(
        Code::PipeFailed,
        format!("nothing runs the pipes: {cause}"),
        "run a recipe, such as `just up`",
    )
}

#[cfg(test)]
mod tests {
    use strum::IntoEnumIterator;

    use super::*;

    #[test]
    fn the_pipes_are_those_of_the_justfile() {
        let justfile = include_str!("../../../../Justfile");
        let hidden = justfile
            .lines()
            .filter_map(|line| line.strip_prefix('_')?.split([':', ' ']).next());
        let recipes: Vec<&str> = hidden
            .filter(|name| !["list", "build"].contains(name))
            .collect();
        assert_eq!(
            recipes,
            Pipe::iter()
                .map(|pipe| pipe.to_string())
                .collect::<Vec<_>>()
        );
    }
}
