//! `milner-state support`: one archive for a bug report. What cannot be had is listed with the reason.

mod archive;
mod gather;
mod secrets;
mod xml;

use std::path::PathBuf;

use archive::Archive;
use milner_cli::{Input, Output};
use milner_model::{Document, Result};

#[derive(clap::Args)]
pub struct Options {
    /// Write this new file [default: a dated one in $XDG_CACHE_HOME/milner/support]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(doc: Result<Document>, input: &Input, options: &Options, table: bool) -> Result<Output> {
    let mut archive = Archive::default();
    match doc {
        Ok(doc) => gather::everything(&mut archive, doc)?,
        Err(error) => gather::without_config(&mut archive, input, &error),
    }
    let receipt = archive.write(options.output.as_deref())?;
    if !table {
        return Output::json(&receipt);
    }
    let mut text = String::new();
    for missing in &receipt.missing {
        text += &format!("left out {}: {}\n", missing.file, missing.reason);
    }
    text += &format!(
        "wrote {}, with {} files\n",
        receipt.path.display(),
        receipt.files.len()
    );
    Ok(Output::text(text))
}
