//! `adopt`: take over a running cluster, or claim what is left of one.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use milner_cli::{Input, Output, progress};
use milner_model::{Error, Request, Result};
use rustix::fs::{MemfdFlags, memfd_create};

use super::driver::{Driver, Pipe};
use crate::approve::approve_adoption;
use crate::{adopt, look, show};

#[derive(clap::Args)]
pub struct Options {
    /// The cluster's secrets: a secrets.yaml, a controlplane.yaml or a Terraform state
    file: Option<PathBuf>,
    /// Which talos_machine_secrets to take, where a state has several
    #[arg(long, value_name = "ADDRESS", requires = "file")]
    resource: Option<String>,
}

pub fn run(driver: &mut Driver, input: &Input, options: &Options) -> Result<Output> {
    let doc = input.read_config()?;
    driver.lock(&doc)?;
    let Some(file) = &options.file else {
        driver.run(
            Pipe::Claim,
            &approve_adoption(adopt::plan(doc, true)?, input)?,
        )?;
        return Ok(Output::default());
    };

    // The file is read twice, and a pipe can be read only once.
    let copy = copy_if_piped(file).map_err(|cause| Error::io("read", file, cause))?;
    let mut arguments: Vec<OsString> = Vec::new();
    if let Some(resource) = &options.resource {
        arguments.extend(["--resource".into(), resource.into()]);
    }
    arguments.extend([
        "--".into(),
        copy.as_ref().map_or_else(|| file.into(), path_of),
    ]);

    let surveyed = driver.run_with(Pipe::Survey, &arguments, Some(&adopt::plan(doc, false)?))?;
    let doc = approve_adoption(surveyed, input)?;
    if doc.run.approved.is_empty() {
        return Ok(Output::default());
    }
    let doc = driver.run_with(Pipe::Import, &arguments, Some(&doc))?;
    driver.run(Pipe::Claim, &doc)?;

    // The config has been rewritten. With nothing approved, only safe changes are made.
    driver.run(
        Pipe::FinishAdoption,
        &look::plan(input.read_config()?, &Request::Up)?,
    )?;
    progress::say(show::plan(&look::plan(input.read_config()?, &Request::Up)?));
    Ok(Output::default())
}

/// The copy holds secrets, so it is only in memory.
fn copy_if_piped(path: &Path) -> io::Result<Option<File>> {
    if !path.metadata().is_ok_and(|file| file.file_type().is_fifo()) {
        return Ok(None);
    }
    let mut copy = File::from(memfd_create("secrets", MemfdFlags::CLOEXEC)?);
    copy.write_all(milner_files::read_text(path)?.as_bytes())?;
    Ok(Some(copy))
}

fn path_of(open: &File) -> OsString {
    format!("/proc/{}/fd/{}", std::process::id(), open.as_raw_fd()).into()
}
