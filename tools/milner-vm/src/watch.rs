//! `milner-vm watch`: notices a stuck guest long before a wait on its Talos API would time out.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use milner_core::pipe::Output;
use milner_core::{Document, Error, Node, Result, VmState};
use milner_host::Libvirt;
use milner_plan::Host;

use crate::console;
use crate::presence::is_on_the_network;

const POLL: Duration = Duration::from_secs(1);
/// Firmware, boot menu and kernel take about 20 s with KVM.
const BOOT_LIMIT: Duration = Duration::from_secs(120);
const EMULATION_SLOWDOWN: u32 = 4;
/// How much of the console is kept to match against.
const TAIL: usize = 2048;

#[derive(Debug, PartialEq)]
enum Sign {
    Booted,
    InFirmware(&'static str),
    OnTheIso,
    /// Talos's own line.
    Failed(String),
}

/// A healthy first boot also says that it failed to load the blank disk, so that is no sign.
fn read_sign(console: &str) -> Option<Sign> {
    let firmware = ["Shell>", "UEFI Interactive Shell", "No bootable option or device was found", "Access Denied"];
    let whole_lines = console.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    if let Some(line) =
        whole_lines.into_iter().find(|line| line.contains("[talos]") && line.contains("sequence: failed"))
    {
        return Some(Sign::Failed(line.trim().to_owned()));
    }
    match firmware.into_iter().find(|text| console.contains(text) && !console.contains("[talos]")) {
        Some(text) => Some(Sign::InFirmware(text)),
        None if console.contains("Talos is already installed to disk") => Some(Sign::OnTheIso),
        None => console.contains("boot sequence: done").then_some(Sign::Booted),
    }
}

/// Ends quietly if the console cannot be had: someone else may be reading it.
fn follow(doc: &Document, node: String, signs: &Sender<(String, Sign)>) -> Option<()> {
    let libvirt = Libvirt::connect(doc).ok()?;
    let mut console = console::open(&libvirt, &node, false).ok()?;
    let (mut tail, mut chunk) = (Vec::new(), [0; TAIL]);
    loop {
        let count = console.read(&mut chunk).ok().filter(|count| *count > 0)?;
        tail.drain(..tail.len().saturating_sub(TAIL));
        tail.extend(&chunk[..count]);
        if let Some(sign) = read_sign(&String::from_utf8_lossy(&tail)) {
            return signs.send((node, sign)).ok();
        }
    }
}

/// Ends well once every selected node has logged the end of its boot, or after `limit`.
pub fn watch(mut doc: Document, limit: Duration) -> Result<Output> {
    // A recipe runs this in the background, and may be killed.
    let _ = rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::TERM));
    let (sender, signs) = mpsc::channel();
    let mut booting: BTreeSet<String> = doc.selected().map(|node| node.name.clone()).collect();
    for node in booting.clone() {
        let (doc, sender) = (doc.clone(), sender.clone());
        thread::spawn(move || follow(&doc, node, &sender));
    }
    let began = Instant::now();
    let mut last_seen: BTreeMap<String, Instant> = BTreeMap::new();
    while !booting.is_empty() && began.elapsed() < limit {
        match signs.recv_timeout(POLL) {
            Ok((node, Sign::Booted)) => drop(booting.remove(&node)),
            Ok((node, sign)) => return Err(stuck(&node, sign)),
            // Guests outlive a restart of libvirt, so the watch does too.
            Err(_) => {
                if let Ok(host) = Libvirt::connect(&doc).and_then(|libvirt| libvirt.observe(&mut doc)) {
                    for node in doc.selected() {
                        let seen = last_seen.entry(node.name.clone()).or_insert(began);
                        let is_plugged_in = host.own_domain(&node.name).is_some_and(|it| it.plugged_into.is_some());
                        if is_plugged_in && is_on_the_network(node.ip) {
                            *seen = Instant::now();
                        }
                        check(&doc, &host, node, seen.elapsed(), limit)?;
                    }
                }
            }
        }
    }
    Output::json(&doc)
}

fn console_log(node: &str) -> String {
    format!("its console is logged in /var/log/libvirt/qemu/{node}-console.log")
}

fn stuck(node: &str, sign: Sign) -> Error {
    let (code, message, advice) = match sign {
        Sign::InFirmware(text) => (
            "stuck-in-firmware",
            format!("{node} is stuck in the UEFI firmware, which found nothing to boot: its console says {text:?}"),
            format!("check the ISO with `milner-image verify`, then `just rebuild {node}`"),
        ),
        Sign::Failed(line) => {
            ("talos-failed", format!("Talos failed on {node}: {line}"), "check that it can reach the internet".into())
        }
        Sign::OnTheIso | Sign::Booted => (
            "booted-the-iso",
            format!("{node} booted the ISO although Talos is on its disk"),
            format!("`just rebuild {node}` installs it again"),
        ),
    };
    Error::failed(code, message, format!("{advice}; {}", console_log(node)))
}

/// `away` is how long the guest has been off the network.
fn check(doc: &Document, host: &Host, node: &Node, away: Duration, limit: Duration) -> Result<()> {
    let name = &node.name;
    let state = host.own_domain(name).map_or(VmState::Absent, |domain| domain.state);
    if state != VmState::Running {
        let why = doc.virsh(format!("domstate --reason {name}"));
        let hint = format!("{why} says why, and a full drive pauses a VM; `just up` starts it again");
        return Err(Error::failed("vm-stopped", format!("the VM {name} is {state}"), hint));
    }
    let has_lease = host.own_networks().any(|network| network.leases.contains(&(node.ip, node.mac)));
    let is_fast = host.own_domain(name).and_then(|domain| domain.hardware()).is_some_and(|it| it.kvm);
    let boot_limit = BOOT_LIMIT * if is_fast { 1 } else { EMULATION_SLOWDOWN };
    let (ip, seconds, log) = (node.ip, away.as_secs(), console_log(name));
    // Just ahead of the Talos wait beside it, whose message would say less.
    if !has_lease && away > boot_limit.min(limit * 9 / 10) {
        return Err(Error::failed(
            "no-lease",
            format!("{name} has run for {seconds}s and has not taken its address {ip} from DHCP"),
            format!(
                "it is stuck in the firmware or the kernel, or the host's firewall drops DHCP on {}; {log}",
                doc.network.bridge
            ),
        ));
    }
    if away > boot_limit {
        let message = format!("the VM {name} is running, but nothing has answered at {ip} for {seconds}s");
        return Err(Error::failed("no-answer", message, format!("`just replace {name}` restarts it; {log}")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn consoles_are_told_apart() {
        let failed = "[   31.2] [talos] install sequence: failed";
        for (console, sign) in [
            ("BdsDxe: failed to load Boot0002 \"UEFI Misc Device\": Not Found\r\n", None),
            ("\x1b[1m\x1b[33mShell> \x1b[0m", Some(Sign::InFirmware("Shell>"))),
            ("[   9.1] [talos] pulling: Access Denied\n", None),
            (failed, None),
            (&format!("{failed}\r\n"), Some(Sign::Failed(failed.into()))),
            ("[talos] Talos is already installed to disk but booted from another media", Some(Sign::OnTheIso)),
            ("[  44.0] [talos] boot sequence: done: 35.1s\n", Some(Sign::Booted)),
        ] {
            assert_eq!(read_sign(console), sign, "{console}");
        }
    }
}
