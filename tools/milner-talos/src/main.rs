//! Configures, bootstraps, drains and retires Talos nodes.

mod adopt;
mod apply;
mod backup;
mod bootstrap;
mod drain;
mod inspect;
mod leave;
mod logs;
mod merge_config;
mod offline;
mod patience;
mod private;
mod renew;
mod restore;
mod roll;
mod run;
mod secrets;
mod upgrade;
mod upgrade_kubernetes;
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
    /// Upgrade Talos on the selected nodes
    Upgrade(upgrade::Options),
    /// Upgrade Kubernetes on every node
    UpgradeKubernetes(upgrade_kubernetes::Options),
    /// Store a snapshot of etcd, the secrets and the config in one archive
    Backup(backup::Options),
    /// Bring a cluster back from an archive
    Restore(restore::Options),
    /// Write the config and patches that match running nodes, and mark the nodes as milner's
    Adopt(adopt::Options),
    /// Print a node's kernel log, or a service's
    Logs(logs::Options),
    /// Check from inside each node what milner assumes of Talos; exit 4 if any of it is not so
    Inspect(inspect::Options),
    /// Reissue talosconfig and kubeconfig if they are missing or near their end
    Renew,
    /// Add the cluster to ~/.kube/config and ~/.talos/config
    MergeConfig(merge_config::Options),
    /// Make the cluster's secrets, unless it has them; or import them
    Secrets(secrets::Options),
    /// Print the selected nodes' machine configs, which hold secrets
    Render,
    /// Print a kubeconfig
    Kubeconfig,
    /// Print a talosconfig
    Talosconfig,
}

fn main() -> ExitCode {
    pipe::main("milner-talos", include_str!("examples.txt"), |Cli { verb, input }| match verb {
        Verb::Apply(options) => Run::locked(&input, async |run| run.apply(options).await),
        Verb::Bootstrap => Run::locked(&input, async |run| run.bootstrap().await),
        Verb::Wait => Run::locked(&input, async |run| run.wait().await),
        Verb::Drain => Run::locked(&input, async |run| run.drain().await),
        Verb::Leave => Run::locked(&input.destroying(), async |run| run.leave().await),
        Verb::Upgrade(options) => upgrade::run(&input, &options),
        Verb::UpgradeKubernetes(options) => upgrade_kubernetes::run(&input, &options),
        Verb::Backup(options) => backup::run(&input, &options),
        Verb::Restore(options) => restore::run(&input.destroying(), &options),
        Verb::Adopt(options) => adopt::run(&input, &options),
        Verb::Logs(options) => logs::run(&input, &options),
        Verb::MergeConfig(options) => merge_config::run(&input, &options),
        Verb::Secrets(options) => secrets::run(&input, &options),
        Verb::Inspect(options) => inspect::run(&input, &options),
        Verb::Renew => renew::run(input.read()?),
        Verb::Render => offline::render(&input),
        Verb::Kubeconfig => offline::kubeconfig(&input.read()?),
        Verb::Talosconfig => offline::talosconfig(&input.read()?),
    })
}
