//! `milner-state --watch`.

use milner_core::pipe::Output;
use milner_core::{Document, Error, Result};

pub fn run(_doc: Document) -> Result<Output> {
    Err(Error::input("usage", "this flag is not built yet", "see --help"))
}
