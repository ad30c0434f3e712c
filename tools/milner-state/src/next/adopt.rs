//! `adopt`: take over a running cluster, or claim what is left of one.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use milner_cli::{Input, Output, progress};
use milner_libvirt::Hosts;
use milner_model::{Change, Error, Impact, Request, Resource, Result, Run};
use milner_plan::adopt::without_additions;
use rustix::fs::{MemfdFlags, memfd_create};

use super::driver::{Driver, Pipe};
use crate::approve::approve_adoption;
use crate::{adopt, look, show};

#[derive(clap::Args)]
pub struct Options {
    /// The cluster's secrets: a secrets.yaml, a controlplane.yaml, or a file with Terraform's machine_secrets
    file: Option<PathBuf>,
    /// Which machine_secrets to take, where the file has several
    #[arg(long, value_name = "ADDRESS", requires = "file")]
    resource: Option<String>,
}

pub fn run(driver: &mut Driver, input: &Input, options: &Options) -> Result<Output> {
    let mut doc = input.read_config()?;
    driver.lock(&mut doc)?;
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

    let mut doc = driver.run_with(Pipe::Survey, &arguments, Some(&adopt::plan(doc, false)?))?;
    if !doc.plan.changes.is_empty() {
        doc.add_changes(adopt::finishing(&doc)?);
    }
    let doc = approve_adoption(doc, input)?;
    if doc.run.approved.is_empty() {
        return Ok(Output::default());
    }
    let doc = driver.run_with(Pipe::Import, &arguments, Some(&doc))?;
    driver.run(Pipe::Claim, &doc)?;
    finish(driver, input, &doc.run)?;

    let left = look::plan(input.read_config()?, &Request::Up)?;
    progress::say(show::plan(&left));
    if !left.plan.changes.is_empty() {
        progress::say("The cluster is adopted. The changes above are left to `just up`.");
    }
    Ok(Output::default())
}

/// Goes by the rewritten config, and does nothing if that would take a change that was not shown.
fn finish(driver: &mut Driver, input: &Input, shown: &Run) -> Result<()> {
    let mut doc = input.read_config()?;
    let hosts = Hosts::look(&mut doc)?;
    if let Some(host) = doc.status.host(&doc.spec.host.name) {
        doc.spec = without_additions(&doc.spec, host).into();
    }
    let doc = look::plan_on(doc, &hosts, &Request::Up)?;
    let is_a_surprise = |change: &&Change| {
        let is_in_the_pipe = change.host.is_some() || change.resource == Resource::MachineConfig;
        is_in_the_pipe && change.impact == Impact::Safe && !shown.has_approved(change)
    };
    match doc.plan.changes.iter().find(is_a_surprise) {
        Some(change) => progress::warn(format!(
            "the rest is left to `just up`, since the plan did not show this: {change}"
        )),
        None => drop(driver.run(Pipe::FinishAdoption, &doc)?),
    }
    Ok(())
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
