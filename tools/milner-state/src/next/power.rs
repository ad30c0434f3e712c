//! `stop` and `start`.

use milner_cli::{Input, Output, progress};
use milner_model::{Request, Result};

use super::driver::{Driver, Pipe};
use crate::approve::approve;
use crate::health::Health;
use crate::look;

pub fn stop(driver: &mut Driver, input: &Input, force: bool) -> Result<Output> {
    let mut doc = input.read_config()?;
    driver.lock(&mut doc)?;
    let doc = look::plan(doc, &Request::Stop { force })?;
    // What ails the cluster now will still do so after the next start, so it is said before the question.
    if !doc.plan.changes.is_empty() {
        progress::say(Health::of(&doc).show());
    }
    let doc = approve(doc, input)?;
    driver.run_with(
        Pipe::Stop,
        force.then(|| "--force".into()).as_slice(),
        Some(&doc),
    )?;
    Ok(Output::default())
}

pub fn start(driver: &mut Driver, input: &Input) -> Result<Output> {
    let mut doc = input.read_config()?;
    driver.lock(&mut doc)?;
    let doc = driver.run(Pipe::Start, &doc)?;
    let health = Health::awaited(&doc, input.timeout);
    progress::say(health.show().trim_end());
    Ok(Output::default().check(!health.healthy))
}
