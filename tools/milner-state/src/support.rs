//! `milner-state support`: one archive for a bug report. What cannot be had is listed with the reason.

mod archive;
mod gather;
mod secrets;

use std::path::PathBuf;

use milner_core::document::API_VERSION;
use milner_core::pipe::{Input, Output};
use milner_core::{Document, Result};
use serde::Serialize;

use archive::{Archive, Missing};

#[derive(clap::Args)]
pub struct Options {
    /// Write this new file [default: a dated one in $XDG_CACHE_HOME/milner/support]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Serialize)]
struct Receipt {
    #[serde(rename = "apiVersion")]
    api_version: &'static str,
    kind: &'static str,
    path: PathBuf,
    files: Vec<String>,
    missing: Vec<Missing>,
}

pub fn run(doc: Result<Document>, input: &Input, options: &Options, table: bool) -> Result<Output> {
    let mut archive = Archive::default();
    match doc {
        Ok(doc) => gather::everything(&mut archive, doc)?,
        Err(error) => gather::without_config(&mut archive, input, &error),
    }
    let (path, files, missing) = archive.write(options.output.as_deref())?;
    if !table {
        return Output::json(&Receipt { api_version: API_VERSION, kind: "Support", path, files, missing });
    }
    let left_out: String = missing.iter().map(|it| format!("left out {}: {}\n", it.file, it.reason)).collect();
    Ok(Output::text(format!("{left_out}wrote {}, with {} files\n", path.display(), files.len())))
}
