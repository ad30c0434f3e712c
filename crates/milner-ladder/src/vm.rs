//! What libvirt and the console say of a node, up to its Talos port.

use std::path::PathBuf;
use std::time::Duration;

use milner_core::{Arch, Document, Finding, Node, Severity};

use crate::console::{Fault, Sign};
use crate::{Console, Rung, code, pull, stall};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Power {
    #[default]
    Running,
    Absent,
    Stopped,
    Paused,
    Crashed,
    /// QEMU pauses a guest whose write finds no space.
    DiskFull,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Card {
    #[default]
    Plugged,
    Missing,
    LinkDown,
    /// Its tap is on no bridge, as after a restart of the network.
    Unplugged,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cdrom {
    pub bus: String,
    /// The model of its controller, on a SCSI bus.
    pub controller: Option<String>,
}

/// Where libvirt logs the serial console.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogFile {
    pub path: PathBuf,
    /// It is not emptied at power-on, so its end may be from an earlier boot, or an earlier VM.
    pub appends: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Vm {
    pub power: Power,
    /// Changes at each power-on.
    pub id: Option<u32>,
    pub arch: Option<Arch>,
    pub kvm: bool,
    /// The first to boot, of those that hold an ISO.
    pub cdrom: Option<Cdrom>,
    pub boots_cdrom_first: bool,
    pub card: Card,
    pub has_lease: bool,
    pub log: Option<LogFile>,
}

/// One node's VM and console at one moment.
#[derive(Clone, Copy)]
pub struct Guest<'a> {
    pub doc: &'a Document,
    pub node: &'a Node,
    pub vm: &'a Vm,
    pub console: &'a Console,
}

pub(crate) fn console_hint(node: &str) -> String {
    format!("`just console {node} --log` shows its console")
}

impl Guest<'_> {
    /// A lease outlives a boot, so it counts only once the guest is heard from. `port` is whether Talos's is open,
    /// if anything answers at all.
    pub fn rung(&self, port: Option<bool>) -> Rung {
        match port {
            Some(true) => Rung::TalosPort,
            Some(false) => Rung::Lease,
            None => self.console.rung.unwrap_or(Rung::VmRunning),
        }
    }

    /// What no amount of waiting would mend.
    pub fn fault(&self) -> Option<Finding> {
        let on_console = || self.console.fault.as_ref().map(|fault| self.on_console(fault).seen(&fault.evidence));
        let no_card = || matches!(self.vm.card, Card::Missing | Card::LinkDown).then(|| self.no_network());
        self.power().or_else(on_console).or_else(no_card).map(|finding| finding.on(&self.node.name))
    }

    /// A pull that keeps failing. Before 1.13 Talos closes its port while it installs, so only the console tells.
    pub fn stall(&self) -> Option<Finding> {
        let errors = pull::lasting_errors(self.console.pulls.iter().map(String::as_str));
        stall::pull(errors).map(|stall| stall.finding(&self.node.name, "Talos does not answer"))
    }

    /// Why nothing answers at its address. That is a fault once it has lasted for too long.
    pub fn absence(&self, lasted: Option<Duration>) -> Finding {
        let (name, ip, bridge) = (&self.node.name, self.node.ip, &self.doc.network.bridge);
        let since = lasted.map(|time| format!(" for {}s", time.as_secs())).unwrap_or_default();
        let more = format!("{}, and MILNER_BOOT_TIMEOUT=10m allows a slow host more time", console_hint(name));
        let no_lease = |what: &str, fix: String| {
            let message = format!("{name} is running, but has not taken its address {ip} from DHCP{since}: {what}");
            error(code::NO_LEASE, message, format!("{fix}; {more}"))
        };
        let firewall = format!("check that the host's firewall lets DHCP in on {bridge}");
        let finding = match (self.vm.card, self.vm.has_lease, self.console.rung) {
            (Card::Plugged, true, _) => error(
                code::NO_ANSWER,
                format!("the VM {name} is running, but nothing has answered at {ip}{since}"),
                format!("`just replace {name}` restarts it; {more}"),
            ),
            (Card::Plugged, false, Some(Rung::Kernel)) => no_lease("its kernel runs, but has no network", firewall),
            (Card::Plugged, false, _) => no_lease("no kernel has spoken on its console", firewall),
            _ => self.no_network(),
        };
        let severity = if lasted.is_some() { Severity::Error } else { Severity::Warning };
        Finding { severity, ..finding }.on(name).seen(self.console.last_lines(3))
    }

    fn power(&self) -> Option<Finding> {
        let name = &self.node.name;
        let stopped = |state| {
            let why = self.doc.virsh(format!("domstate --reason {name}"));
            error(code::VM_STOPPED, format!("the VM {name} is {state}"), format!("`just up` starts it; {why} says why"))
        };
        Some(match self.vm.power {
            Power::Running => return None,
            Power::Absent => error(code::VM_STOPPED, format!("the VM {name} is absent"), "`just up` creates it"),
            Power::Stopped => stopped("stopped"),
            Power::Paused => stopped("paused"),
            Power::Crashed => error(
                code::VM_CRASHED,
                format!("the VM {name} has crashed"),
                "`just up` starts it again; `journalctl -k` shows whether the host killed QEMU for want of memory",
            )
            .seen(self.console.last_lines(3)),
            Power::DiskFull => error(
                code::VM_DISK_FULL,
                format!("the VM {name} is paused: it cannot write to its disk, because the host's drive is full"),
                format!("free some space under {}; `just up` then resumes it", self.doc.host.data_root.display()),
            ),
        })
    }

    fn no_network(&self) -> Finding {
        let (name, network) = (&self.node.name, &self.doc.network.name);
        let cause = match self.vm.card {
            Card::Missing => "its VM has no network card".into(),
            Card::LinkDown => "the link of its network card is down".into(),
            Card::Unplugged | Card::Plugged => "its network card is on no bridge".to_owned(),
        };
        error(
            code::NO_NETWORK,
            format!("{name} has no network: {cause}"),
            format!("`just up` connects it to {network}"),
        )
    }

    fn on_console(&self, fault: &Fault) -> Finding {
        let name = &self.node.name;
        let (code, message, fix) = match fault.sign {
            Sign::NothingToBoot => self.nothing_to_boot(),
            Sign::SecureBoot => (
                code::SECURE_BOOT,
                format!("{name} is stuck in the UEFI firmware: Secure Boot refuses the Talos image"),
                // The keys are in the VM's UEFI variables, which outlive a new definition.
                format!("`just up` turns Secure Boot off; if the firmware keeps its keys, `just rebuild {name}`"),
            ),
            Sign::KernelPanic => (
                code::KERNEL_PANIC,
                format!("{name} has had a kernel panic"),
                format!("check its memory and image.kernel_args, then `just replace {name}`"),
            ),
            Sign::OldCpu => (
                code::GUEST_CPU,
                format!("Talos has halted on {name}: its CPU is older than x86-64-v2"),
                "`just up` gives it the host's CPU, which `just doctor` checks".into(),
            ),
            Sign::OnTheIso => (
                code::BOOTED_THE_ISO,
                format!("{name} booted the ISO although Talos is on its disk"),
                match self.vm.boots_cdrom_first {
                    true => "its VM tries the CD-ROM first; `just up` puts the disk first".into(),
                    false => format!(
                        "its disk does not boot, as after an install that did not end; `just rebuild {name}` installs Talos again"
                    ),
                },
            ),
            Sign::InstallFailed => (
                code::INSTALL_FAILED,
                format!("Talos failed on {name}: it could not install itself"),
                "check that it can reach the Image Factory; `just up` tries again".into(),
            ),
            Sign::InstallerFailed => (
                code::INSTALL_FAILED,
                format!("Talos failed on {name}: its installer ended with an error"),
                format!("correct what it names, then `just rebuild {name}`, since the disk may be half written"),
            ),
            Sign::TalosFailed => (
                code::TALOS_FAILED,
                format!("Talos failed on {name}: it could not finish booting"),
                "correct what it names, then run `just up`".into(),
            ),
        };
        error(code, message, format!("{fix}; {}", console_hint(name)))
    }

    /// The console shows only that the firmware gave up. The VM's definition says why.
    fn nothing_to_boot(&self) -> (&'static str, String, String) {
        let (name, unseen) = (&self.node.name, !self.console.tried_cdrom);
        let redefine = "`just up` gives it a CD-ROM on a virtio-scsi controller".to_owned();
        let (code, cause, fix) = match &self.vm.cdrom {
            Some(Cdrom { bus, .. }) if unseen && bus != "scsi" && self.vm.arch == Some(Arch::Arm64) => (
                code::CDROM_BUS,
                format!("on arm64 it cannot see a CD-ROM on the {} bus", bus.to_uppercase()),
                redefine,
            ),
            Some(Cdrom { controller: Some(model), .. }) if unseen && !model.starts_with("virtio") => {
                (code::CDROM_CONTROLLER, format!("it has no driver for the CD-ROM's {model} controller"), redefine)
            }
            Some(_) => (
                code::STUCK_IN_FIRMWARE,
                "the ISO is not bootable, and nor is the disk".into(),
                format!(
                    "check with `milner-image verify` that it is a Talos ISO for {}, then `just rebuild {name}`",
                    self.vm.arch.unwrap_or(self.doc.host.arch)
                ),
            ),
            None => (
                code::STUCK_IN_FIRMWARE,
                "the disk is not bootable, and there is no ISO".into(),
                format!("`just rebuild {name}` gives it a new one"),
            ),
        };
        (code, format!("{name} is stuck in the UEFI firmware: {cause}"), fix)
    }
}

fn error(code: &str, message: String, fix: impl std::fmt::Display) -> Finding {
    Finding::new(Severity::Error, code, message, fix)
}
