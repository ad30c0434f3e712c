//! `milner-talos secrets`.

use milner_core::Result;
use milner_core::pipe::{Input, Output};

#[derive(clap::Args)]
pub struct Options {}

pub fn run(input: &Input, _options: &Options) -> Result<Output> {
    crate::offline::secrets(input.read()?)
}
