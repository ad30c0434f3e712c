//! Configures, bootstraps, drains and retires Talos nodes.

mod apply;
mod bootstrap;
mod drain;
mod leave;
mod offline;
mod patience;
mod run;
mod wait;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use milner_core::pipe::{self, Input};
use run::Run;

/// Configures, bootstraps, drains and retires Talos nodes.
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
    /// Give the selected nodes their machine configs, and write talosconfig and kubeconfig
    Apply(apply::Options),
    /// Start etcd on the first control plane, unless any control plane may hold its data
    Bootstrap,
    /// Wait until etcd, the API server and every selected Node are ready; label and uncordon them
    Wait,
    /// Move the pods off the selected nodes before a restart
    Drain,
    /// Drain the selected nodes, take them out of etcd and delete their Nodes
    Leave,
    /// Make the cluster's secrets, unless it has them
    Secrets,
    /// Print the selected nodes' machine configs, which hold secrets
    Render,
    /// Print a kubeconfig
    Kubeconfig,
    /// Print a talosconfig
    Talosconfig,
}

fn main() -> ExitCode {
    pipe::main("milner-talos", |Cli { verb, input }| match verb {
        Verb::Apply(options) => Run::locked(&input, async |run| run.apply(options).await),
        Verb::Bootstrap => Run::locked(&input, async |run| run.bootstrap().await),
        Verb::Wait => Run::locked(&input, async |run| run.wait().await),
        Verb::Drain => Run::locked(&input, async |run| run.drain().await),
        Verb::Leave => Run::locked(&input, async |run| run.leave().await),
        Verb::Secrets => offline::secrets(input.read()?),
        Verb::Render => offline::render(input.read()?),
        Verb::Kubeconfig => offline::kubeconfig(&input.read()?),
        Verb::Talosconfig => offline::talosconfig(&input.read()?),
    })
}
