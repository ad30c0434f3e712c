//! `down`, `delete-volume` and `forget-drive`, which need only the cluster's name, and `forget-host`.

use milner_backup::Reason;
use milner_cli::{Input, Output, progress};
use milner_libvirt::Hosts;
use milner_model::{Code, Document, Request, Resource, Result};
use milner_plan::forget;

use super::driver::{Driver, Pipe};
use crate::approve::approve;
use crate::{look, plan};

fn locked_teardown(driver: &mut Driver, input: &Input, name: Option<&str>) -> Result<Document> {
    let mut doc = plan::teardown(name, input)?;
    driver.lock(&mut doc)?;
    Ok(doc)
}

pub fn down(
    driver: &mut Driver,
    input: &Input,
    name: Option<&str>,
    backs_up: bool,
) -> Result<Output> {
    let doc = locked_teardown(driver, input, name)?;
    let mut doc = look::plan(doc, &Request::Down)?;
    // Lost secrets come back from their copy, which goes with the disks.
    // If they cannot, the backup says whether that matters.
    let has_secrets = doc
        .status
        .cluster
        .as_ref()
        .present()
        .is_some_and(|cluster| cluster.has_secrets);
    if !has_secrets && driver.run(Pipe::Safekeep, &doc).is_ok() {
        doc = look::plan(doc, &Request::Down)?;
    }
    let doc = approve(doc, input)?;
    if backs_up
        && doc
            .known()
            .any(|(name, _)| doc.status.disk(name).is_present())
    {
        super::backup::before(driver, Reason::BeforeDown, &doc)?;
    }
    // The network goes even if a disk could not, but not from under a node that may still be at work.
    let vms = match driver.run(Pipe::DestroyVms, &doc) {
        Err(error) if matches!(error.code, Code::WillNotStop | Code::PipeFailed) => {
            return Err(error);
        }
        outcome => outcome,
    };
    let network = driver.run(Pipe::DestroyNetwork, &doc);
    let mut changes = doc.plan.changes.iter();
    let has_ports = changes.any(|change| change.resource == Resource::Port);
    let ports = has_ports.then(|| driver.run(Pipe::Unpublish, &doc));
    vms.and(network).and(ports.transpose())?;
    Ok(Output::default())
}

pub fn delete_volume(
    driver: &mut Driver,
    input: &Input,
    name: Option<&str>,
    volume: &str,
) -> Result<Output> {
    let doc = locked_teardown(driver, input, name)?;
    let doc = approve(
        look::plan(doc, &Request::DeleteVolume(volume.to_owned()))?,
        input,
    )?;
    driver.run_with(Pipe::DeleteVolume, &[volume.into()], Some(&doc))?;
    Ok(Output::default())
}

pub fn forget_drive(driver: &mut Driver, input: &Input, name: Option<&str>) -> Result<Output> {
    let doc = locked_teardown(driver, input, name)?;
    let doc = approve(look::plan(doc, &Request::ForgetDrive)?, input)?;
    driver.run(Pipe::ForgetDrive, &doc)?;
    Ok(Output::default())
}

pub fn forget_host(driver: &mut Driver, input: &Input, name: &str) -> Result<Output> {
    let mut doc = input.read_config()?;
    driver.lock(&mut doc)?;
    let hosts = Hosts::look(&mut doc)?;
    // Where only its libvirt is away, its nodes run on.
    if let Some(failure) = hosts
        .failures
        .get(name)
        .filter(|it| it.code != Code::HostUnreachable)
    {
        return Err(failure.clone().on_host(&doc.spec, name));
    }
    let doc = approve(look::plan(doc, &Request::ForgetHost(name.into()))?, input)?;
    for step in &doc.plan.steps {
        driver.run(Pipe::Leave, &look::for_step(&doc, step)?)?;
    }
    driver.run_with(Pipe::ForgetHost, &[name.into()], Some(&doc))?;
    let is_lost = forget::takes_the_quorum(doc.scope(), forget::host(doc.scope(), name)?);
    let next = if is_lost { "restore latest" } else { "up" };
    progress::say(format!(
        "The host is given up. Take it out of the config, give its nodes another, and run `just {next}`."
    ));
    Ok(Output::default())
}
