//! `backup`.

use milner_cli::{Input, Output};
use milner_model::{Action, Done, Resource, Result};

use super::driver::{Driver, Pipe};
use crate::live;

#[derive(clap::Args)]
pub struct Options {
    /// Where the cluster is off or etcd does not answer, say so instead of failing
    #[arg(long)]
    if_answering: bool,
}

pub fn run(driver: &mut Driver, input: &Input, options: &Options) -> Result<Output> {
    let doc = input.read_config()?;
    driver.lock(&doc)?;
    // The live state says which VMs run, so that no other holder of their addresses is dialled.
    let doc = driver.run(Pipe::Renew, &live::observe(doc)?.doc)?;
    let flag = options.if_answering.then(|| "--if-answering".into());
    let outcome = driver.run_with(Pipe::Backup, flag.as_slice(), Some(&doc))?;

    let mut paths = String::new();
    for Done { change, .. } in outcome.run.done {
        if (change.action, change.resource) == (Action::Create, Resource::Backup) {
            paths += &format!("{}\n", change.name);
        }
    }
    Ok(Output::text(paths))
}
