//! Manages the cluster's pools, disks and virtual machines.

mod adopt;
mod apply;
mod backup;
mod console;
mod destroy;
mod domains;
mod download;
mod files;
mod fleet;
mod forget;
mod moves;
mod pools;

mod power;
mod prepare;
mod remove;
mod render;
mod restore;
mod safekeeping;
mod session;
mod shutdown;
mod start;
mod stop;
mod talos;
mod tidy;
mod transfer;
mod watch;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use fleet::Fleet;
use milner_cli::{Input, Output};
use milner_model::Result;
use milner_plan::domains::{replace, restart};
use session::Session;

/// Manages the cluster's pools, disks and virtual machines.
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
    /// Create, redefine and start the selected nodes; never stops one
    Apply,
    /// Open the pools and upload the ISO, and no more
    Prepare,
    /// Shut the selected nodes down, grow or move their disks, and start them again
    Restart,
    /// Like restart, with a new VM on the same disks
    Replace,
    /// Shut the selected nodes down, workers first
    Stop {
        /// Cut the power of a node that does not shut down in time
        #[arg(long)]
        force: bool,
    },
    /// Start the selected nodes as they are defined
    Start,
    /// Move unattached volumes, and delete ISOs and pools that are no longer used
    Tidy,
    /// Keep a copy of the secrets and the VMs' UUIDs beside the disks; take lost secrets from that copy
    Safekeep,
    /// Copy every persistent volume into the restic repository, for `milner-talos backup` to finish
    Backup,
    /// Write the volumes that the document takes from a backup
    Restore {
        /// Where a volume exists, only write its successor beside it
        #[arg(long)]
        beside: bool,
    },
    /// Delete the selected nodes' VMs and system disks
    Wipe,
    /// Like wipe; once no node is left, also delete the ISO and the pools that hold no volume
    Destroy,
    /// Delete an unattached persistent volume
    DeleteVolume {
        /// NODE-VOLUME, with or without the cluster prefix
        name: String,
    },
    /// Give up the pools whose drive is missing; touches no file
    ForgetDrive,
    /// Give up a host that does not answer; its nodes must have left the cluster
    ForgetHost {
        /// The NAME of its [hosts.NAME], or `default`
        name: String,
    },
    /// Mark the VMs, the pool and the files that `milner-state adopt` lists as this cluster's
    Adopt,
    /// Follow consoles and leases, and fail as soon as a guest is stuck
    Watch(watch::Options),
    /// Wait until the selected VMs of [vms] answer on SSH
    Wait(watch::BootLimit),
    /// Print what one node writes to its serial console
    Console(console::Options),
    /// Print the XML of the selected nodes' VMs
    Render,
}

fn main() -> ExitCode {
    milner_cli::main("milner-vm", include_str!("examples.txt"), run)
}

fn run(Cli { verb, input }: Cli) -> Result<Output> {
    match verb {
        Verb::Apply => change(input, |fleet| fleet.bring_up(Session::apply)),
        Verb::Prepare => change(input, |fleet| {
            fleet.on_each(|host| host.prepare().map(drop))
        }),
        Verb::Restart => change(input, |fleet| fleet.bring_up(|host| host.restart(restart))),
        Verb::Replace => change(input, |fleet| fleet.bring_up(|host| host.restart(replace))),
        Verb::Stop { force } => change(input, |fleet| fleet.stop(force)),
        Verb::Start => change(input, Fleet::start),
        Verb::Tidy => change(input, |fleet| fleet.on_each(Session::tidy)),
        Verb::Backup => change(input, Fleet::backup),
        Verb::Restore { beside } => change(input.destroying(), |fleet| fleet.restore(beside)),
        Verb::Adopt => change(input, |fleet| fleet.on_each(Session::adopt)),
        Verb::Safekeep => Fleet::run(input.read_for_removal()?, input, |fleet| {
            fleet.on_each(Session::safekeep)
        }),
        Verb::Wipe => delete(input, |fleet| fleet.take_down(Session::wipe)),
        Verb::Destroy => delete(input, |fleet| fleet.take_down(Session::destroy)),
        Verb::DeleteVolume { name } => delete(input, |fleet| fleet.delete_volume(&name)),
        Verb::ForgetDrive => delete(input, Fleet::forget_drive),
        Verb::ForgetHost { name } => delete(input, |fleet| fleet.forget_host(&name)),
        Verb::Watch(options) => watch::run(&input, &options),
        Verb::Wait(limit) => watch::wait(&input, limit),
        Verb::Console(options) => console::run(&input, &options),
        Verb::Render => Ok(render::render(input.read()?.scope())),
    }
}

/// Runs a verb that goes by the config.
fn change(input: Input, verb: impl FnOnce(&mut Fleet) -> Result<()>) -> Result<Output> {
    Fleet::run(input.read()?, input, verb)
}

/// Runs a verb whose purpose is to delete.
fn delete(input: Input, verb: impl FnOnce(&mut Fleet) -> Result<()>) -> Result<Output> {
    Fleet::run(input.read_for_removal()?, input.destroying(), verb)
}
