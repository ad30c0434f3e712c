//! A node's serial console.

use std::io::{self, Read, Write};

use milner_core::pipe::{Input, Output};
use milner_core::{Error, Result, progress};
use milner_host::{Explain, Libvirt};
use milner_ladder::code;
use milner_ladder::vm::Power;
use virt::stream::Stream;
use virt::sys;

use crate::transfer::Download;

#[derive(clap::Args)]
pub struct Options {
    /// Print what it has written since power-on, instead of following it
    #[arg(long)]
    log: bool,
}

/// libvirt allows one reader, and keeps no history for it. `force` takes over from another.
pub fn open(libvirt: &Libvirt, node: &str, force: bool) -> Result<Download> {
    let open = || {
        let stream = Stream::new(&libvirt.connection, 0)?;
        let flags = if force { sys::VIR_DOMAIN_CONSOLE_FORCE } else { 0 };
        libvirt.connection.lookup_domain_by_name(node)?.open_console(None, &stream, flags).map(|()| Download(stream))
    };
    open().to(format!("open the console of {node}"))
}

/// Hands over each chunk as it comes. The stream ends, or breaks, when the guest stops or another reader takes over.
pub fn follow(mut console: Download, mut take: impl FnMut(&[u8]) -> bool) {
    let mut chunk = [0; 4096];
    while console.read(&mut chunk).is_ok_and(|count| count > 0 && take(&chunk[..count])) {}
}

/// Talos has no shell, so nothing is sent.
pub fn run(input: &Input, options: &Options) -> Result<Output> {
    let doc = input.read()?;
    let (node, libvirt) = (doc.only_selected()?, Libvirt::connect(&doc)?);
    if options.log {
        return libvirt.console_log(&doc, node).map(Output::text);
    }
    let (name, vm) = (&node.name, libvirt.look_at_vm(&doc, node)?);
    if vm.power == Power::Absent || vm.id.is_none() {
        let hint = format!("start it with `just up`; `just console {name} --log` shows what it last wrote");
        return Err(Error::failed(code::VM_STOPPED, format!("{name} is not running"), hint));
    }
    let (console, mut stdout) = (open(&libvirt, name, true)?, io::stdout());
    progress::say(format!("following the console of {name} until Ctrl-C; --log shows what came before"));
    follow(console, |chunk| stdout.write_all(chunk).and_then(|()| stdout.flush()).is_ok());
    Ok(Output::text(""))
}
