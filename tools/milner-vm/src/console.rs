//! A node's serial console.

use std::io;

use milner_core::pipe::{Input, Output};
use milner_core::{Error, Result};
use milner_host::{Explain, Libvirt};
use virt::stream::Stream;
use virt::sys;

use crate::transfer::Download;

#[derive(clap::Args)]
pub struct Options {}

/// libvirt allows one reader, and keeps no history for it. `force` takes over from another.
pub fn open(libvirt: &Libvirt, node: &str, force: bool) -> Result<Download> {
    let open = || {
        let stream = Stream::new(&libvirt.connection, 0)?;
        let flags = if force { sys::VIR_DOMAIN_CONSOLE_FORCE } else { 0 };
        libvirt.connection.lookup_domain_by_name(node)?.open_console(None, &stream, flags).map(|()| Download(stream))
    };
    open().to(format!("open the console of {node}"))
}

/// Copies the console to stdout until the guest stops. Talos has no shell, so nothing is sent.
pub fn run(input: &Input, _options: &Options) -> Result<Output> {
    let mut doc = input.read()?;
    let name = doc.only_selected()?.name.clone();
    let libvirt = Libvirt::connect(&doc)?;
    if libvirt.observe(&mut doc)?.own_domain(&name).is_none_or(|domain| domain.live.is_none()) {
        return Err(Error::failed("vm-stopped", format!("{name} is not running"), "start it with `just up`"));
    }
    // The stream ends, or breaks, when the guest stops or the reader has seen enough.
    let _ = io::copy(&mut open(&libvirt, &name, true)?, &mut io::stdout());
    Ok(Output::text(""))
}
