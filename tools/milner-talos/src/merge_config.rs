//! `milner-talos merge-config`.

use milner_core::pipe::{Input, Output};
use milner_core::{Error, Result};

#[derive(clap::Args)]
pub struct Options {}

pub fn run(_input: &Input, _options: &Options) -> Result<Output> {
    Err(Error::input("usage", "this verb is not built yet", "see --help"))
}
