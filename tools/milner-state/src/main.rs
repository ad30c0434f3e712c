//! Shows the config, the live state and the plan, and leads the recipes through their steps.

mod adopt;
mod approve;
mod backups;
mod diagnose;
mod doctor;
mod health;
mod init;
mod live;
mod login;
mod look;
mod next;
mod outdated;
mod plan;
mod schedule;
mod show;
mod support;
mod timer_key;
mod watch;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand, ValueEnum};
use milner_cli::{Input, Output, lock};
use milner_model::{Code, Document, Error, Result};
use serde::Serialize;

/// Shows the config, the live state and the plan; changes no cluster.
///
/// Without a verb, prints the live state.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    verb: Option<Verb>,
    /// Read a document from stdin instead of the config
    #[arg(value_name = "-", value_parser = ["-"], hide_possible_values = true)]
    stdin: Option<String>,
    /// Print for people instead of JSON
    #[arg(long, global = true)]
    table: bool,
    /// Print the live state as one line of JSON, and again at each change
    #[arg(long, conflicts_with = "table")]
    watch: bool,
    #[command(flatten)]
    input: Input,
}

#[derive(Args, Default)]
struct Source {
    /// Only these nodes. A `-` reads a document from stdin instead of the config
    #[arg(value_name = "NODE")]
    words: Vec<String>,
}

#[derive(Subcommand)]
enum Verb {
    /// Print the live state
    Status(Source),
    /// Write a milner.toml that suits this host, in the current folder or at --config FILE
    Init,
    /// Print the config as a document; needs no daemon and no network
    Spec {
        #[command(flatten)]
        source: Source,
        /// Print the document of a teardown, which needs only the cluster's name
        #[arg(long, value_name = "NAME", num_args = 0..=1, conflicts_with = "words")]
        teardown: Option<Option<String>>,
    },
    /// Compare the config with the host and the nodes
    Plan {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        options: plan::Options,
    },
    /// Show what Talos and Kubernetes run, what is newer, and the line to edit for the next safe step
    Outdated(Source),
    /// List the backups; as JSON unless stdout is a terminal
    Backups,
    /// Read every byte of a backup, and check its secrets and its snapshot of etcd
    VerifyBackup {
        /// As `backups` lists it [default: the newest that has the volumes]
        id: Option<String>,
        /// The age identity file that opens an encrypted archive
        #[arg(long, value_name = "FILE")]
        identity: Option<PathBuf>,
    },
    /// Have your systemd run a backup every day
    ScheduleBackup {
        /// A time of day such as 03:00, or `off`
        time: schedule::When,
    },
    /// Log in to a VM of [vms], or run a command there
    Ssh(login::Options),
    /// Print an Ansible inventory, with a group for each [vms.NAME]
    Inventory(Source),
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
        /// List the leftovers of a cluster that does not run, for `just down` to clear
        #[arg(long)]
        leftovers: bool,
    },
    /// Lead a recipe: say which pipe is next until its request is done, or makes no progress
    Next(next::Options),
    /// Show the plan on stdin, get consent for it, and print it with its changes approved
    Approve,
    /// Print the document for one step of the plan on stdin
    Step {
        /// The step's place in `steps`, from 0
        index: usize,
    },
    /// Print the path of the cluster's lock file, for a script to hold with flock
    Lock(Source),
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

#[derive(Serialize)]
struct LockFile {
    path: PathBuf,
}

fn main() -> ExitCode {
    milner_cli::main("milner-state", include_str!("examples.txt"), run)
}

fn run(mut cli: Cli) -> Result<Output> {
    let verb = cli.verb.take();
    let input = &cli.input;
    let table = cli.table;
    let verb = match verb {
        None if cli.watch => return watch::run(cli.read(&Source::default())?),
        Some(_) if cli.watch => {
            return Err(Error::input(
                Code::Usage,
                "--watch takes no verb",
                "run `milner-state --watch`",
            ));
        }
        verb => verb.unwrap_or(Verb::Status(Source::default())),
    };
    match verb {
        Verb::Status(source) => print(&live::observe(cli.read(&source)?)?, table, show::state),
        Verb::Init => init::run(input),
        Verb::Spec {
            teardown: Some(name),
            ..
        } => print(&plan::teardown(name.as_deref(), input)?, table, show::spec),
        Verb::Spec { source, .. } => print(&cli.read(&source)?, table, show::spec),
        Verb::Plan { source, options } => plan::run(cli.read(&source)?, &options, table),
        Verb::Outdated(source) => {
            print(&outdated::find(&cli.read(&source)?)?, table, outdated::show)
        }
        Verb::Backups => {
            let listing = backups::list(&input.read_config()?.spec)?;
            print(
                &listing,
                table || std::io::stdout().is_terminal(),
                backups::show,
            )
        }
        Verb::VerifyBackup { id, identity } => backups::verify(
            &input.read_config()?.spec,
            id.as_deref(),
            identity.as_deref(),
        )
        .map(Output::for_people),
        Verb::ScheduleBackup { time } => schedule::run(input, time),
        Verb::Ssh(options) => login::ssh(input, &options),
        Verb::Inventory(source) => login::inventory(cli.read(&source)?),
        Verb::Doctor(source) => doctor::run(cli.read_leniently(&source)?, table),
        Verb::Health { source, options } => {
            health::run(&cli.read(&source)?, input, &options, table)
        }
        Verb::Support { source, options } => {
            support::run(cli.read_leniently(&source), input, &options, table)
        }
        Verb::Adopt { source, leftovers } => print(
            &adopt::plan(cli.read(&source)?, leftovers)?,
            table,
            show::plan,
        ),
        Verb::Next(options) => next::run(&options),
        Verb::Approve => {
            let plan = input.read_stdin()?;
            Output::json(&approve::approve(plan, &input.with_yes_from_env()?)?)
        }
        Verb::Step { index } => Output::json(&plan::step_number(&input.read_stdin()?, index)?),
        Verb::Lock(source) => Output::json(&LockFile {
            path: lock::path(&cli.read(&source)?)?,
        }),
        Verb::Schema { of: Schema::Config } => {
            Output::json(&schemars::schema_for!(milner_config::Config))
        }
        Verb::Schema {
            of: Schema::Document,
        } => Output::json(&schemars::schema_for!(Document)),
    }
}

fn print<T: Serialize>(value: &T, table: bool, show: fn(&T) -> String) -> Result<Output> {
    if table {
        Ok(Output::for_people(show(value)))
    } else {
        Output::json(value)
    }
}

impl Cli {
    fn input_for(&self, source: &Source) -> Input {
        let mut nodes = source.words.clone();
        nodes.retain(|word| word != "-");
        self.input.with_nodes(&nodes)
    }

    fn read(&self, source: &Source) -> Result<Document> {
        let input = self.input_for(source);
        let is_piped = self.stdin.is_some() || source.words.contains(&"-".into());
        if is_piped {
            input.read_stdin()
        } else {
            input.read_config()
        }
    }

    fn read_leniently(&self, source: &Source) -> Result<Document> {
        match self.read(source) {
            Err(error) if error.code == Code::BadConfig => {
                doctor::read_despite(error, &self.input_for(source))
            }
            outcome => outcome,
        }
    }
}
