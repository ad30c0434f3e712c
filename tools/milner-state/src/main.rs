//! Shows the config, the live state and the plan; changes nothing.

mod adopt;
mod approve;
mod diagnose;
mod doctor;
mod health;
mod live;
mod plan;
mod show;
mod support;
mod watch;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand, ValueEnum};
use milner_core::pipe::{self, Input, Output};
use milner_core::{Document, Error, Result, config, lock};
use milner_host::Libvirt;
use serde::Serialize;

/// Shows the config, the live state and the plan; changes nothing.
///
/// Without a verb, prints the live state.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    verb: Option<Verb>,
    #[command(flatten)]
    source: Source,
    /// Print for people instead of JSON
    #[arg(long, global = true)]
    table: bool,
    /// Print the live state as one line of JSON, and again at each change
    #[arg(long, conflicts_with = "table")]
    watch: bool,
    #[command(flatten)]
    input: Input,
}

#[derive(Args)]
struct Source {
    /// Read a document from stdin instead of the config
    #[arg(value_name = "-", value_parser = ["-"], hide_possible_values = true)]
    stdin: Option<String>,
}

#[derive(Subcommand)]
enum Verb {
    /// Print the config as a document; needs no daemon and no network
    Spec {
        #[command(flatten)]
        source: Source,
        /// Print the document of a teardown, which needs only the cluster's name
        #[arg(long, value_name = "NAME", num_args = 0..=1, conflicts_with = "stdin")]
        teardown: Option<Option<String>>,
    },
    /// Compare the config with the host and the nodes
    Plan {
        #[command(flatten)]
        source: Source,
        /// Exit 4 if there is any change, or anything that no step can bring about
        #[arg(long)]
        check: bool,
        /// Fail if no step is left and the cluster is still not as the config asks
        #[arg(long)]
        strict: bool,
        /// Check the host too: warn on stderr, and fail if the plan is certain to
        #[arg(long)]
        preflight: bool,
        #[command(flatten)]
        aim: plan::Aim,
    },
    /// Check the host and diagnose the nodes; exit 4 on an error or a warning
    Doctor(Source),
    /// Exit 0 if the cluster is healthy and 4 if not, with the reasons
    Health {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        options: health::Options,
    },
    /// Write an archive for a bug report, with no secret in it
    Support {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        options: support::Options,
    },
    /// Plan taking over VMs, a network and a pool that milner did not make
    Adopt {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        options: adopt::Options,
    },
    /// Show the plan on stdin, get consent for it, and print it with its changes approved
    Approve {
        /// Let MILNER_YES=1 approve what is destroyed, for a recipe that is named for that
        #[arg(long)]
        destroying: bool,
    },
    /// Print the document for one step of the plan on stdin
    Step {
        /// The step's place in `steps`, from 0
        index: usize,
    },
    /// Print the path of the cluster's lock file, for a script to hold with flock
    Lock {
        #[command(flatten)]
        source: Source,
        /// Instead, lock the file that is open on stdin, waiting for its holder until --timeout
        #[arg(long, conflicts_with = "stdin")]
        take: bool,
    },
    /// Print a JSON Schema
    Schema {
        #[arg(default_value = "config")]
        of: Schema,
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum Schema {
    Config,
    Document,
}

fn main() -> ExitCode {
    pipe::main("milner-state", include_str!("examples.txt"), run)
}

fn run(Cli { verb, source: first, table, watch, input }: Cli) -> Result<Output> {
    let read = |source: &Source| match source.stdin.is_some() || first.stdin.is_some() {
        true => input.read_stdin(),
        false => input.read_config(),
    };
    let read_leniently = |source: &Source| match read(source) {
        Err(error) if error.code == "bad-config" => doctor::read_despite(error, &input),
        doc => doc,
    };
    let print = |doc: &Document, show: fn(&Document) -> String| {
        if table { Ok(Output::text(show(doc))) } else { Output::json(doc) }
    };
    match verb {
        None if watch => watch::run(read(&first)?),
        Some(_) if watch => Err(Error::input("usage", "--watch takes no verb", "run `milner-state --watch`")),
        None => {
            let state = live::observe(read(&first)?)?;
            if table { Ok(Output::text(show::state(&state))) } else { Output::json(&state.into_document()?) }
        }
        Some(Verb::Spec { teardown: Some(name), .. }) => {
            if input.role.is_some() || !input.node.is_empty() {
                let hint = "to remove one node, set `absent = true` for it and run `just up`";
                return Err(Error::input(
                    "usage",
                    "a teardown removes the whole cluster, and takes no --node or --role",
                    hint,
                ));
            }
            print(&config::load_teardown(name.as_deref(), input.config.as_deref(), &input.set)?, show::spec)
        }
        Some(Verb::Spec { source, .. }) => print(&read(&source)?, show::spec),
        Some(Verb::Plan { source, check, strict, preflight, aim }) => {
            let doc = if preflight { doctor::plan(read(&source)?, &aim)? } else { plan::plan(read(&source)?, &aim)? };
            if strict && doc.steps.is_empty() {
                Error::gather(doc.unmet.iter().cloned().map(Error::from))?;
            }
            Ok(print(&doc, show::plan)?.check(check && !(doc.changes.is_empty() && doc.unmet.is_empty())))
        }
        Some(Verb::Doctor(source)) => doctor::run(read_leniently(&source)?, table),
        Some(Verb::Health { source, options }) => health::run(read(&source)?, &input, &options, table),
        Some(Verb::Support { source, options }) => support::run(read_leniently(&source), &input, &options, table),
        Some(Verb::Adopt { source, options }) => adopt::run(read(&source)?, &input, &options, table),
        Some(Verb::Approve { destroying }) => Output::json(&approve::approve(input.read_stdin()?, &input, destroying)?),
        Some(Verb::Step { index }) => Output::json(&step(input.read_stdin()?, index)?),
        Some(Verb::Lock { take: true, .. }) => lock::take_stdin(input.timeout).map(|()| Output::text("")),
        Some(Verb::Lock { source, .. }) => Output::json(&LockFile { path: lock::path(&read(&source)?)? }),
        Some(Verb::Schema { of: Schema::Config }) => Output::json(&schemars::schema_for!(config::Config)),
        Some(Verb::Schema { of: Schema::Document }) => Output::json(&schemars::schema_for!(Document)),
    }
}

#[derive(Serialize)]
struct LockFile {
    path: PathBuf,
}

/// Selects a step's nodes, and refreshes what the document says of the VMs, which earlier steps have changed.
fn step(mut doc: Document, index: usize) -> Result<Document> {
    let step = std::mem::take(&mut doc.steps).into_iter().nth(index);
    let step =
        step.ok_or_else(|| Error::input("usage", format!("the plan has no step {index}"), "steps count from 0"))?;
    doc.select = step.select;
    doc.narrow(None, &[])?;
    doc.changes.clear();
    doc.notes.clear();
    Libvirt::connect(&doc)?.observe(&mut doc)?;
    Ok(doc)
}
