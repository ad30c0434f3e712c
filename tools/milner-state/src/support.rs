//! `milner-state support`.

use milner_core::pipe::{Input, Output};
use milner_core::{Document, Error, Result};

#[derive(clap::Args)]
pub struct Options {}

pub fn run(_doc: Document, _input: &Input, _options: &Options, _table: bool) -> Result<Output> {
    Err(Error::input("usage", "this verb is not built yet", "see --help"))
}
