//! Manages the cluster's pools, disks and virtual machines.

mod adopt;
mod apply;
mod console;
mod destroy;
mod domains;
mod files;
mod pools;
mod power;
mod presence;
mod safekeeping;
mod session;
mod start;
mod stop;
mod talos;
mod transfer;
mod watch;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use milner_core::pipe::{self, Input, Output};
use milner_core::{Arch, Document, Result};
use milner_host::{iso_name, xml};
use milner_plan::Host;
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
    Stop(stop::Options),
    /// Start the selected nodes as they are defined
    Start(start::Options),
    /// Move unattached volumes, and delete ISOs and pools that are no longer used
    Tidy,
    /// Keep a copy of the secrets and the VMs' UUIDs beside the disks; take lost secrets from that copy
    Safekeep,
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
    /// Mark the VMs, the pool and the files that `milner-state adopt` lists as this cluster's
    Adopt,
    /// Follow consoles and leases, and fail as soon as a guest is stuck
    Watch(watch::Options),
    /// Print what one node writes to its serial console
    Console(console::Options),
    /// Print the XML of the selected nodes' VMs
    Render,
}

fn main() -> ExitCode {
    pipe::main("milner-vm", include_str!("examples.txt"), |Cli { verb, input }| match verb {
        Verb::Apply => Session::run(input.read()?, &input, Session::apply),
        Verb::Prepare => Session::run(input.read()?, &input, Session::prepare),
        Verb::Restart => Session::run(input.read()?, &input, |session| session.restart(milner_plan::domains::restart)),
        Verb::Replace => Session::run(input.read()?, &input, |session| session.restart(milner_plan::domains::replace)),
        Verb::Adopt => Session::run(input.read()?, &input, Session::adopt),
        Verb::Tidy => Session::run(input.read()?, &input, Session::tidy),
        Verb::Safekeep => Session::run(input.read_for_removal()?, &input, Session::safekeep),
        Verb::Wipe => Session::run(input.read_for_removal()?, &input.destroying(), Session::wipe),
        Verb::Destroy => Session::run(input.read_for_removal()?, &input.destroying(), Session::destroy),
        Verb::DeleteVolume { name } => {
            Session::run(input.read_for_removal()?, &input.destroying(), |session| session.delete_volume(&name))
        }
        Verb::ForgetDrive => Session::run(input.read_for_removal()?, &input.destroying(), Session::forget_drive),
        Verb::Watch(options) => watch::run(&input, &options),
        Verb::Console(options) => console::run(&input, &options),
        Verb::Stop(options) => stop::run(&input, &options),
        Verb::Start(options) => start::run(&input, &options),
        Verb::Render => render(&input.read()?),
    })
}

/// Without a daemon to ask, `accel = "auto"` goes by this machine's own KVM.
fn render(doc: &Document) -> Result<Output> {
    let has_kvm = Arch::native() == Some(doc.host.arch) && std::path::Path::new("/dev/kvm").exists();
    let host = Host { cluster: doc.cluster.name.clone(), has_kvm, iso: iso_name(doc), ..Host::default() };
    let render = |node: &milner_core::Node| {
        let hardware = milner_plan::domains::hardware(doc, &host, node);
        xml::domain::render(&host.cluster, &node.name, None, &hardware, &Default::default())
    };
    Ok(Output::text(doc.selected().map(render).collect::<String>()))
}
