//! milner-image: fetches, verifies and caches the Talos ISO or disk image.

mod cache;
mod check;
mod disk;
mod extensions;
mod factory;
mod fetch;
mod http;
mod iso;
mod prune;
mod route;
mod sink;
mod versions;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use milner_core::pipe::{self, Input, Output};
use milner_core::{Error, Result};

/// Fetches, verifies and caches the Talos ISO or disk image.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    input: Input,
}

#[derive(Subcommand)]
enum Verb {
    /// Add a verified ISO or disk image to the document: the local one, the cached one or a download
    Fetch,
    /// Check the local or cached image again, without the network; exit 4 if a check fails
    Verify,
    /// List the Talos versions that the Factory offers
    Versions {
        /// Print a table instead of JSON
        #[arg(long)]
        table: bool,
    },
    /// List the extensions that the Factory offers for the configured Talos version
    Extensions {
        /// Print a table instead of JSON
        #[arg(long)]
        table: bool,
    },
    /// Delete every cached ISO and disk image but the one that the config uses
    Prune(prune::Options),
}

fn main() -> ExitCode {
    pipe::main("milner-image", include_str!("examples.txt"), |Cli { verb, input }| {
        let mut doc = input.read()?;
        match verb {
            Verb::Fetch => block_on(fetch::fetch(&mut doc, input.timeout))?,
            Verb::Verify => fetch::verify(&mut doc)?,
            Verb::Versions { table } => return block_on(versions::list(&doc, input.timeout))?.output(table),
            Verb::Extensions { table } => return block_on(extensions::list(&doc, input.timeout))?.output(table),
            Verb::Prune(options) => block_on(prune::prune(&mut doc, &options, input.timeout))?,
        }
        Output::json(&doc)
    })
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(|cause| {
        Error::failed("io", format!("cannot start the I/O runtime: {cause}"), "check the limit on open files")
    })?;
    let outcome = runtime.block_on(work);
    // Dropping it would wait for a DNS lookup that gets no answer.
    runtime.shutdown_background();
    outcome
}
