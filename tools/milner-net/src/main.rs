//! Manages the cluster's libvirt network and its DHCP reservations.

mod adopt;
mod apply;
mod remove;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use milner_core::pipe::{self, Input, Output};
use milner_core::{Document, Result, lock};
use milner_host::{Libvirt, xml};
use milner_plan::network;

/// Manages the cluster's libvirt network and its DHCP reservations.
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
    /// Print the network's XML
    Render,
}

fn main() -> ExitCode {
    pipe::main("milner-net", include_str!("examples.txt"), |Cli { verb, input }| match verb {
        Verb::Apply => locked(input.read()?, &input, apply::apply),
        Verb::Adopt => locked(input.read()?, &input, adopt::adopt),
        Verb::Release => locked(input.read_for_removal()?, &input, remove::release),
        Verb::Destroy => locked(input.read_for_removal()?, &input, remove::destroy),
        Verb::Render => {
            let doc = input.read()?;
            let reservations: Vec<_> = doc.selected().map(network::reservation).collect();
            Ok(Output::text(xml::network::render(&doc, None, &reservations)))
        }
    })
}

fn locked(mut doc: Document, input: &Input, verb: fn(&Libvirt, &mut Document, &Input) -> Result<()>) -> Result<Output> {
    let _lock = lock::take(&doc, input.timeout)?;
    verb(&Libvirt::connect(&doc)?, &mut doc, input)?;
    Output::json(&doc)
}
