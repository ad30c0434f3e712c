//! Manages the cluster's libvirt network, and the ports that lead into it.

mod adopt;
mod apply;
mod publish;
mod remove;
mod reservations;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use milner_cli::{Input, Output, lock};
use milner_libvirt::{Hosts, xml};
use milner_model::{Document, Result};
use milner_plan::{network, placement};

/// Manages the cluster's libvirt network, and the ports that lead into it.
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
    /// Create and start the network, and reserve the selected nodes' addresses
    Apply,
    /// Mark the network that `milner-state adopt` lists as this cluster's
    Adopt,
    /// Delete the selected nodes' reservations
    Release,
    /// Remove the network
    Destroy,
    /// Forward the host's ports to where `milner-talos expose` says, and close those that left the config
    Publish,
    /// Close every published port of the cluster
    Unpublish,
    /// Print the network's XML
    Render,
}

fn main() -> ExitCode {
    milner_cli::main("milner-net", include_str!("examples.txt"), run)
}

fn run(Cli { verb, input }: Cli) -> Result<Output> {
    let doc = match verb {
        Verb::Release | Verb::Destroy | Verb::Unpublish => input.read_for_removal()?,
        _ => input.read()?,
    };
    match verb {
        Verb::Apply => locked(doc, &input, apply::apply),
        Verb::Adopt => locked(doc, &input, adopt::adopt),
        Verb::Release => locked(doc, &input, remove::release),
        Verb::Destroy => locked(doc, &input, remove::destroy),
        Verb::Publish => without_libvirt(doc, &input, publish::publish),
        Verb::Unpublish => without_libvirt(doc, &input, publish::unpublish),
        Verb::Render => {
            let scope = doc.scope();
            let reservations = network::reserved_nodes(scope)
                .map(network::reservation)
                .collect();
            let xml = xml::network::render(scope, None, &network::wiring(scope, reservations));
            Ok(Output::text(xml))
        }
    }
}

fn locked(
    mut doc: Document,
    input: &Input,
    verb: fn(&mut Hosts, &mut Document, &Input) -> Result<()>,
) -> Result<Output> {
    let _lock = lock::take(&mut doc, input.timeout)?;
    let mut hosts = Hosts::look(&mut doc)?;
    placement::check_cluster_is_found(doc.scope())?;
    verb(&mut hosts, &mut doc, input)?;
    hosts.keep_roster(&mut doc)?;
    Output::json(&doc)
}

fn without_libvirt(
    mut doc: Document,
    input: &Input,
    verb: fn(&mut Document) -> Result<()>,
) -> Result<Output> {
    let _lock = lock::take(&mut doc, input.timeout)?;
    verb(&mut doc)?;
    Output::json(&doc)
}
