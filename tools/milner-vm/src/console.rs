//! `milner-vm console`: prints a node's serial console, live or from its log.

use std::io;
use std::io::{Read, Write};

use milner_cli::{Input, Output, progress};
use milner_libvirt::{Explain, Libvirt};
use milner_model::guest::Power;
use milner_model::{Code, Error, Result};
use virt::stream::Stream;
use virt::sys;

use crate::download::StreamReader;

#[derive(clap::Args)]
pub struct Options {
    /// The node, with or without the cluster prefix, or as named in Kubernetes
    #[arg(value_name = "NODE")]
    name: Option<String>,
    /// Print what it has written since power-on, instead of following it
    #[arg(long)]
    log: bool,
}

/// libvirt allows one reader, and keeps no history for it. `force` takes over from another.
pub fn open(libvirt: &Libvirt, node: &str, force: bool) -> Result<StreamReader> {
    let action = format!("open the console of {node}");
    let flags = if force {
        sys::VIR_DOMAIN_CONSOLE_FORCE
    } else {
        0
    };
    let stream = Stream::new(&libvirt.connection, 0).to(&action)?;
    let domain = libvirt.connection.lookup_domain_by_name(node).to(&action)?;
    domain.open_console(None, &stream, flags).to(&action)?;
    Ok(StreamReader(stream))
}

/// Hands over each chunk as it comes, until `take` returns false. The stream ends, or breaks, when
/// the guest stops or another reader takes over.
pub fn follow(mut console: StreamReader, mut take: impl FnMut(&[u8]) -> bool) {
    let mut chunk = [0; 4096];
    while let Ok(count @ 1..) = console.read(&mut chunk) {
        if !take(&chunk[..count]) {
            return;
        }
    }
}

/// Talos has no shell, so nothing is sent.
pub fn run(input: &Input, options: &Options) -> Result<Output> {
    let doc = input.with_nodes(options.name.as_slice()).read()?;
    let node = doc.only_selected()?;
    let libvirt = Libvirt::connect(doc.scope().home_of(&node.name))?;
    if options.log {
        let log = libvirt.console_log(doc.scope(), node)?;
        return Ok(Output::text(milner_diagnose::console::readable(&log)));
    }
    let name = &node.name;
    let vm = libvirt.look_at_vm(doc.scope(), node)?;
    if vm.power == Power::Absent || vm.id.is_none() {
        return Err(Error::failed(
            Code::VmStopped,
            format!("{name} is not running"),
            format!(
                "start it with `just up`; `just console {name} --log` shows what it last wrote"
            ),
        ));
    }
    let console = open(&libvirt, name, true)?;
    progress::say(format!(
        "following the console of {name} until Ctrl-C; --log shows what came before"
    ));
    let mut stdout = io::stdout();
    follow(console, |chunk| {
        stdout.write_all(chunk).is_ok() && stdout.flush().is_ok()
    });
    Ok(Output::default())
}
