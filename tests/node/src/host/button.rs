//! The ACPI power button. The halting firmware ignores it, so QEMU's event is the only sign.

use std::io::{BufRead, BufReader};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::sys;

/// Reports presses until libvirtd goes away.
fn listen(presses: &Sender<String>) -> Result<()> {
    let mut virsh = Command::new("virsh")
        .args([
            "-c",
            "qemu:///system",
            "qemu-monitor-event",
            "--event",
            "POWERDOWN",
            "--loop",
        ])
        .env("LC_ALL", "C")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot run virsh")?;
    for line in BufReader::new(virsh.stdout.take().context("virsh has no output")?).lines() {
        if let Some((_, rest)) = line?.split_once(" for domain ")
            && let Some((name, _)) = rest.rsplit_once(": ")
        {
            presses.send(name.trim_matches('\'').to_owned())?;
        }
    }
    virsh.wait()?;
    Ok(())
}

/// The names of the domains whose button is pressed, across restarts of libvirtd.
pub fn watch() -> Receiver<String> {
    let (presses, receiver) = channel();
    std::thread::spawn(move || {
        loop {
            if UnixStream::connect("/run/libvirt/libvirt-sock").is_ok()
                && let Err(error) = listen(&presses)
            {
                sys::log(format_args!("power button: {error:#}"));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    });
    receiver
}
