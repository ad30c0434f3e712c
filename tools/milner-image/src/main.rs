//! milner-image: fetches, verifies and caches the Talos ISO or disk image.

mod cache;
mod check;
mod cloud;
mod disk;
mod extensions;
mod factory;
mod fetch;
mod flaw;
mod http;
mod iso;
mod prune;
mod releases;
mod route;
mod sink;
mod versions;
mod wanted;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use milner_cli::{Input, Output};
use milner_model::{Code, Error, Result};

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
    /// Add a verified ISO or disk image to the document: the local one, the cached one or a download; and the images of [vms]
    Fetch,
    /// Check the local or cached image again, without the network; exit 4 if a check fails
    Verify,
    /// List the Talos versions that the Factory offers
    Versions {
        /// Print a table instead of JSON
        #[arg(long)]
        table: bool,
    },
    /// Add the newest releases of Talos and Kubernetes to the document, for `milner-state outdated`
    Releases,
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
    milner_cli::main("milner-image", include_str!("examples.txt"), |cli| {
        block_on(run(cli))
    })
}

async fn run(Cli { verb, input }: Cli) -> Result<Output> {
    let doc = input.read()?;
    match verb {
        Verb::Fetch => fetch::fetch(doc, input.timeout).await,
        Verb::Verify => fetch::verify(doc),
        Verb::Versions { table } => versions::list(&doc.spec, table, input.timeout).await,
        Verb::Releases => releases::add(doc, input.timeout).await,
        Verb::Extensions { table } => extensions::list(&doc.spec, table, input.timeout).await,
        Verb::Prune(options) => prune::prune(doc, &options, input.timeout).await,
    }
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|cause| {
            let message = format!("cannot start the I/O runtime: {cause}");
            Error::failed(Code::Io, message, "check the limit on open files")
        })?;
    let outcome = runtime.block_on(work);
    // Dropping it would wait for a DNS lookup that gets no answer, or a lock that is never free.
    runtime.shutdown_background();
    outcome
}
