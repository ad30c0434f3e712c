//! The lab's stand-in for Talos and for cloud-init VMs: a supervisor, one process per boot of each
//! running domain, and libvirt's QEMU hook.

mod api;
mod config;
mod data_disk;
mod disk;
mod domain;
mod etcd;
mod faults;
mod host;
mod kube;
mod node;
mod pki;
mod release;
mod report;
mod sys;
mod vm;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
#[command(about)]
enum Command {
    /// Run a stand-in node for every running domain of this lab
    Supervise,
    /// Be one boot of one node; the supervisor starts this in a new network namespace
    #[command(hide = true)]
    Boot {
        domain: String,
        /// Boot from this ISO release instead of the installed system
        #[arg(long)]
        iso: Option<release::Release>,
        /// Boot a cloud image instead of Talos
        #[arg(long)]
        vm: bool,
    },
}

fn run() -> Result<ExitCode> {
    let args: Vec<String> = std::env::args().collect();
    if let [program, rest @ ..] = args.as_slice()
        && Path::new(program).ends_with("qemu")
    {
        host::hook::run(rest)?;
        return Ok(ExitCode::SUCCESS);
    }
    match Command::parse() {
        Command::Supervise => host::supervise().map(|()| ExitCode::SUCCESS),
        Command::Boot { domain, iso, vm } => {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?;
            let stop = match vm {
                true => runtime.block_on(vm::run(&domain))?,
                false => runtime.block_on(node::boot::run(&domain, iso))?,
            };
            Ok(ExitCode::from(stop as u8))
        }
    }
}

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("lab-node: {error:#}");
        ExitCode::FAILURE
    })
}
