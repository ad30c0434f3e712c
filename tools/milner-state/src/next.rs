//! `milner-state next`: the control loop of every recipe that changes a cluster.
//!
//! It looks, plans and asks, and then names one pipe of the Justfile after another. It runs none
//! itself: `scripts/recipes/drive` does, and tells it how each ended.

mod adopt;
mod backup;
mod converge;
mod driver;
mod power;
mod remove;
mod restore;
mod timing;
mod volumes;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use driver::Driver;
use milner_cli::{Input, Output};
use milner_model::{Request, Result, Role};

#[derive(Args)]
pub struct Options {
    /// A private folder, through which documents go to the pipes and back
    folder: PathBuf,
    /// The recipe and its arguments
    #[arg(last = true, required = true, value_name = "RECIPE")]
    words: Vec<OsString>,
}

/// The recipes as the user types them.
#[derive(Parser)]
#[command(no_binary_name = true)]
struct Cli {
    #[command(subcommand)]
    recipe: Recipe,
    #[command(flatten)]
    input: Input,
}

#[derive(Args)]
struct Nodes {
    /// Only these nodes, with or without the cluster prefix, or as named in Kubernetes
    #[arg(value_name = "NODE")]
    names: Vec<String>,
}

#[derive(Args)]
struct NamedNodes {
    /// The node, with or without the cluster prefix, or as named in Kubernetes
    #[arg(value_name = "NODE", required_unless_present = "node")]
    names: Vec<String>,
}

#[derive(Subcommand)]
enum Recipe {
    /// Make the cluster match the config
    Up(Nodes),
    /// Make the control planes match the config
    ControlPlane(Nodes),
    /// Make the workers match the config
    Workers(Nodes),
    /// Restart one node, or each in turn
    Reboot(Nodes),
    /// Give a node a new VM on the same disks
    Replace(NamedNodes),
    /// Wipe a node's system disk and join it again; its volumes stay
    Rebuild(NamedNodes),
    /// Shut the cluster down, or one node
    Stop {
        #[command(flatten)]
        nodes: Nodes,
        /// Cut the power of a node that does not shut down in time
        #[arg(long)]
        force: bool,
    },
    /// Start the cluster or one node, and wait until it is healthy
    Start(Nodes),
    /// Back up the volumes, etcd, the secrets and the config, and print the archive's path
    Backup(backup::Options),
    /// Bring the cluster back from a backup
    Restore(restore::Options),
    /// Bring one volume back from a backup
    RestoreVolume(volumes::Options),
    /// Take over a running cluster, given its secrets; with no file, claim leftovers for `down`
    Adopt(adopt::Options),
    /// Back the cluster up and remove it, but not its volumes or secrets
    Down {
        /// The cluster. With its name, no config is needed
        name: Option<String>,
        /// Go on without a last backup
        #[arg(long)]
        no_backup: bool,
    },
    /// Delete an unattached persistent volume, for good
    DeleteVolume {
        /// NODE-VOLUME, with or without the cluster prefix
        volume: String,
        /// The cluster. With its name, no config is needed
        name: Option<String>,
    },
    /// Give up the disks on a drive that is gone for good
    ForgetDrive {
        /// The cluster. With its name, no config is needed
        name: Option<String>,
    },
    /// Give up a host that is gone for good, and take its nodes out of the cluster
    ForgetHost {
        /// The NAME of its [hosts.NAME], or `default`
        name: String,
    },
}

pub fn run(options: &Options) -> Result<Output> {
    let matches = Cli::command()
        .bin_name(milner_cli::command::name())
        .try_get_matches_from(&options.words);
    let Cli { recipe, input } = match matches.and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(cli) => cli,
        Err(cause) => {
            let recipe = options.words.first().cloned().unwrap_or_default();
            return milner_cli::usage_error(
                &format!("{} {}", milner_cli::command::name(), recipe.display()),
                &cause,
            );
        }
    };
    let input = &input.with_yes_from_env()?;
    let driver = &mut Driver::connect(&options.folder, input.timeout)?;
    let of_role = |role, nodes: Nodes| {
        let mut input = input.with_nodes(&nodes.names);
        input.role = Some(role);
        input
    };
    match recipe {
        Recipe::Up(nodes) => converge::up(driver, &input.with_nodes(&nodes.names)),
        Recipe::ControlPlane(nodes) => {
            converge::run(driver, &of_role(Role::ControlPlane, nodes), Request::Up)
        }
        Recipe::Workers(nodes) => converge::run(driver, &of_role(Role::Worker, nodes), Request::Up),
        Recipe::Reboot(nodes) => {
            converge::run(driver, &input.with_nodes(&nodes.names), Request::Reboot)
        }
        Recipe::Replace(nodes) => {
            converge::run(driver, &input.with_nodes(&nodes.names), Request::Replace)
        }
        Recipe::Rebuild(nodes) => {
            converge::run(driver, &input.with_nodes(&nodes.names), Request::Rebuild)
        }
        Recipe::Stop { nodes, force } => {
            power::stop(driver, &input.with_nodes(&nodes.names), force)
        }
        Recipe::Start(nodes) => power::start(driver, &input.with_nodes(&nodes.names)),
        Recipe::Backup(options) => backup::run(driver, input, &options),
        Recipe::Restore(options) => restore::run(driver, &input.destroying(), &options),
        Recipe::RestoreVolume(options) => volumes::restore(driver, &input.destroying(), &options),
        Recipe::Adopt(options) => adopt::run(driver, input, &options),
        Recipe::Down { name, no_backup } => {
            remove::down(driver, &input.destroying(), name.as_deref(), !no_backup)
        }
        Recipe::DeleteVolume { volume, name } => {
            remove::delete_volume(driver, &input.destroying(), name.as_deref(), &volume)
        }
        Recipe::ForgetHost { name } => remove::forget_host(driver, &input.destroying(), &name),
        Recipe::ForgetDrive { name } => {
            remove::forget_drive(driver, &input.destroying(), name.as_deref())
        }
    }
}
