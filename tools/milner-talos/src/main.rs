//! Configures, bootstraps, drains and retires Talos nodes.
//!
//! Each verb has a module of its name. No verb uses another: what they share is in the second group of modules.

mod adopt;
mod apply;
mod backup;
mod bootstrap;
mod deploy;
mod drain;
mod env;
mod expose;
mod inspect;
mod kubeconfig;
mod leave;
mod logs;
mod merge_config;
mod remote_config;
mod render;
mod renew;
mod restore;
mod secrets;
mod talosconfig;
mod upgrade;
mod upgrade_kubernetes;
mod wait;

mod attempt;
mod credentials;
mod disruption;
mod etcd_data;
mod journal;
mod restoring;
mod session;
mod stored_secrets;
mod upgrading;
mod waiter;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use milner_cli::{Input, Output};
use milner_model::Result;
use session::Session;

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
    /// Apply the manifests, the charts and the storage class, and wait for their workloads
    Deploy,
    /// Give each published Service a node port, and find where the published ports lead
    Expose,
    /// Move the pods off the selected nodes before a restart
    Drain,
    /// Drain the selected nodes, take them out of etcd and delete their Nodes
    Leave,
    /// Upgrade Talos on the selected nodes
    Upgrade,
    /// Upgrade Kubernetes on every node
    UpgradeKubernetes,
    /// Store a snapshot of etcd, the secrets and the config in one archive
    Backup(backup::Options),
    /// Bring a cluster back from an archive
    Restore {
        #[command(subcommand)]
        stage: restore::Stage,
    },
    /// Write the config and patches that match running nodes, and mark the nodes as milner's
    Adopt(adopt::Options),
    /// Print a node's kernel log, or a service's
    Logs(logs::Options),
    /// Check from inside each node what milner assumes of Talos; exit 4 if any of it is not so
    Inspect(inspect::Options),
    /// Reissue talosconfig and kubeconfig if they are missing or near their end
    Renew,
    /// Print the exports for kubectl, talosctl, virsh and the tools, for a shell to eval
    Env(env::Options),
    /// Add the cluster to ~/.kube/config and ~/.talos/config
    MergeConfig(merge_config::Options),
    /// Print or write a kubeconfig and a talosconfig for another machine
    RemoteConfig(remote_config::Options),
    /// Make the cluster's secrets, unless it has them; or import them
    Secrets {
        #[command(subcommand)]
        verb: Option<secrets::Verb>,
    },
    /// Print the selected nodes' machine configs, which hold secrets
    Render,
    /// Print a kubeconfig
    Kubeconfig,
    /// Print a talosconfig
    Talosconfig,
}

fn main() -> ExitCode {
    milner_cli::main("milner-talos", include_str!("examples.txt"), dispatch)
}

fn dispatch(cli: Cli) -> Result<Output> {
    let input = &cli.input;
    match cli.verb {
        Verb::Apply(options) => {
            Session::run_and_relay(input, async |session| apply::run(session, options).await)
        }
        Verb::Bootstrap => Session::run_and_relay(input, bootstrap::run),
        Verb::Wait => Session::run(input, wait::run),
        Verb::Deploy => Session::run(input, deploy::run),
        Verb::Expose => Session::run(input, expose::run),
        Verb::Drain => Session::run(input, drain::run),
        Verb::Leave => Session::run(&input.destroying(), leave::run),
        Verb::Upgrade => Session::run(input, upgrade::run),
        Verb::UpgradeKubernetes => Session::run(input, upgrade_kubernetes::run),
        Verb::Backup(options) => backup::run(input, options),
        Verb::Restore { stage } => restore::run(&input.destroying(), stage),
        Verb::Adopt(options) => adopt::run(input, options),
        Verb::Logs(options) => logs::run(input, options),
        Verb::Inspect(options) => inspect::run(input, options),
        Verb::Renew => renew::run(input),
        Verb::Env(options) => env::run(input, options),
        Verb::MergeConfig(options) => merge_config::run(input, options),
        Verb::RemoteConfig(options) => remote_config::run(input, options),
        Verb::Secrets { verb } => secrets::run(input, verb),
        Verb::Render => render::run(input),
        Verb::Kubeconfig => kubeconfig::run(input),
        Verb::Talosconfig => talosconfig::run(input),
    }
}
