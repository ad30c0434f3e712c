//! What libvirt and the console say of a node, up to its Talos port.

use std::time::Duration;

use milner_model::guest::{Card, Cdrom, GuestVm, Power};
use milner_model::{Arch, Code, Finding, Layer, Node, Readiness, Scope, Severity};

use crate::console::{Console, Sign, console_hint};
use crate::{cloud_init, pull, stall};

/// One node's VM and console at one moment.
#[derive(Clone, Copy)]
pub struct Guest<'a> {
    pub scope: Scope<'a>,
    pub node: &'a Node,
    pub vm: &'a GuestVm,
    pub console: &'a Console,
}

impl Guest<'_> {
    /// A lease outlives a boot, so it counts only once the guest is heard from. `port` is whether Talos's is open,
    /// if anything answers at all.
    pub fn readiness(&self, port: Option<bool>) -> Readiness {
        match port {
            Some(true) if self.node.cloud_init().is_some() => Readiness::Ssh,
            Some(false) if self.node.cloud_init().is_some() => Readiness::Kernel,
            Some(true) => Readiness::TalosPort,
            Some(false) => Readiness::Lease,
            None => self.console.readiness.unwrap_or(Readiness::VmRunning),
        }
    }

    /// What no amount of waiting would mend.
    pub fn fault(&self) -> Option<Finding> {
        let name = &self.node.name;
        let finding = if let Some(finding) = self.power() {
            finding
        } else if let Some(fault) = &self.console.fault {
            let finding =
                cloud_init::explain(self, fault.sign).unwrap_or_else(|| self.explain(fault.sign));
            let mut finding = finding.seen(&fault.evidence);
            finding.fix += &format!("; {}", console_hint(name));
            finding
        } else if matches!(self.vm.card, Card::Missing | Card::LinkDown) {
            self.no_network()
        } else {
            return None;
        };
        Some(finding.on(name))
    }

    /// A pull that keeps failing. Before 1.13 Talos closes its port while it installs, so only the console tells.
    pub fn stall(&self) -> Option<Finding> {
        let errors = pull::lasting_errors(self.console.pulls.iter().map(String::as_str));
        Some(stall::pull(errors)?.finding(&self.node.name, &Layer::Answer.into()))
    }

    /// Why nothing answers at its address. That is a fault once it has lasted for too long.
    pub fn absence(&self, lasted: Option<Duration>) -> Finding {
        let is_a_vm = self.node.cloud_init().is_some();
        let mut finding = match self.vm.card {
            Card::Plugged if is_a_vm => cloud_init::silence(self, lasted),
            Card::Plugged => self.silence(lasted),
            _ => self.no_network(),
        };
        if lasted.is_none() {
            finding.severity = Severity::Warning;
        }
        // cloud-init may print what `user_data` holds.
        let lines = if is_a_vm { 0 } else { 3 };
        finding
            .on(&self.node.name)
            .seen(self.console.last_lines(lines))
    }

    /// Of a guest that is on its bridge.
    fn silence(&self, lasted: Option<Duration>) -> Finding {
        let Node { name, ip, .. } = self.node;
        let since = match lasted {
            Some(time) => format!(" for {}s", time.as_secs()),
            None => String::new(),
        };
        let more = format!(
            "{}, and MILNER_BOOT_TIMEOUT=10m allows a slow host more time",
            console_hint(name)
        );
        if self.vm.has_lease {
            return Code::NoAnswer.error(
                format!("the VM {name} is running, but nothing has answered at {ip}{since}"),
                format!("`just replace {name}` restarts it; {more}"),
            );
        }
        let cause = match self.console.readiness {
            Some(Readiness::Kernel) => "its kernel runs, but has no network",
            _ => "no kernel has spoken on its console",
        };
        let bridge = &self.scope.spec.network.bridge;
        Code::NoLease.error(
            format!(
                "{name} is running, but has not taken its address {ip} from DHCP{since}: {cause}"
            ),
            format!("check that the host's firewall lets DHCP in on {bridge}; {more}"),
        )
    }

    fn power(&self) -> Option<Finding> {
        let name = &self.node.name;
        let stopped = |state| {
            let why = self.scope.host.virsh(format!("domstate --reason {name}"));
            Code::VmStopped.error(
                format!("the VM {name} is {state}"),
                format!("`just up` starts it; {why} says why"),
            )
        };
        Some(match self.vm.power {
            Power::Running => return None,
            Power::Absent => {
                Code::VmStopped.error(format!("the VM {name} is absent"), "`just up` creates it")
            }
            Power::Stopped => stopped("stopped"),
            Power::Paused => stopped("paused"),
            Power::Crashed => Code::VmCrashed
                .error(
                    format!("the VM {name} has crashed"),
                    "`just up` starts it again; `journalctl -k` shows whether the host killed QEMU \
                 for want of memory",
                )
                .seen(self.console.last_lines(3)),
            Power::DiskFull => Code::VmDiskFull.error(
                format!(
                    "the VM {name} is paused: it cannot write to its disk, \
                     because the host's drive is full"
                ),
                format!(
                    "free some space under {}; `just up` then resumes it",
                    self.scope.host.data_root.display()
                ),
            ),
        })
    }

    fn no_network(&self) -> Finding {
        let name = &self.node.name;
        let network = &self.scope.spec.network.name;
        let cause = match self.vm.card {
            Card::Missing => "its VM has no network card",
            Card::LinkDown => "the link of its network card is down",
            Card::Unplugged | Card::Plugged => "its network card is on no bridge",
        };
        Code::NoNetwork.error(
            format!("{name} has no network: {cause}"),
            format!("`just up` connects it to {network}"),
        )
    }

    fn explain(&self, sign: Sign) -> Finding {
        let name = &self.node.name;
        match sign {
            Sign::NothingToBoot => self.nothing_to_boot(),
            Sign::SecureBoot => Code::SecureBoot.error(
                format!(
                    "{name} is stuck in the UEFI firmware: Secure Boot refuses the Talos image"
                ),
                // The keys are in the VM's UEFI variables, which outlive a new definition.
                format!(
                    "`just up` turns Secure Boot off; if the firmware keeps its keys, `just rebuild {name}`"
                ),
            ),
            Sign::FirmwareCrash => Code::StuckInFirmware.error(
                format!("{name} is stuck in the UEFI firmware: it crashed while it started Talos"),
                format!(
                    "`just replace {name}` tries again; if it crashes on the ISO each time, set \
                     image.boot = \"disk\" or another talos_version, then `just rebuild {name}`"
                ),
            ),
            Sign::KernelPanic => Code::KernelPanic.error(
                format!("{name} has had a kernel panic"),
                format!("check its memory and image.kernel_args, then `just replace {name}`"),
            ),
            Sign::OldCpu => Code::GuestCpu.error(
                format!("Talos has halted on {name}: its CPU is older than x86-64-v2"),
                "`just up` gives it the host's CPU, which `just doctor` checks",
            ),
            Sign::OnTheIso => Code::BootedTheIso.error(
                format!("{name} booted the ISO although Talos is on its disk"),
                match self.vm.boots_cdrom_first {
                    true => "its VM tries the CD-ROM first; `just up` puts the disk first".into(),
                    false => format!(
                        "its disk does not boot, as after an install that did not end; \
                         `just rebuild {name}` installs Talos again"
                    ),
                },
            ),
            Sign::InstallFailed => Code::InstallFailed.error(
                format!("Talos failed on {name}: it could not install itself"),
                "check that it can reach the Image Factory; `just up` tries again",
            ),
            Sign::InstallerFailed => Code::InstallFailed.error(
                format!("Talos failed on {name}: its installer ended with an error"),
                format!(
                    "correct what it names, then `just rebuild {name}`, since the disk may be half written"
                ),
            ),
            Sign::TalosFailed => Code::TalosFailed.error(
                format!("Talos failed on {name}: it could not finish booting"),
                "correct what it names, then run `just up`",
            ),
        }
    }

    /// The console shows only that the firmware gave up. The VM's definition says why.
    fn nothing_to_boot(&self) -> Finding {
        const REDEFINE: &str = "`just up` gives it a CD-ROM on a virtio-scsi controller";
        let name = &self.node.name;
        let stuck = format!("{name} is stuck in the UEFI firmware");
        let Some(Cdrom { bus, controller }) = &self.vm.cdrom else {
            return Code::StuckInFirmware.error(
                format!("{stuck}: the disk is not bootable, and there is no ISO"),
                format!("`just rebuild {name}` gives it a new one"),
            );
        };
        let is_unseen = !self.console.tried_cdrom;
        if is_unseen && bus != "scsi" && self.vm.arch == Some(Arch::Arm64) {
            let bus = bus.to_uppercase();
            let message = format!("{stuck}: on arm64 it cannot see a CD-ROM on the {bus} bus");
            return Code::CdromBus.error(message, REDEFINE);
        }
        if is_unseen
            && let Some(model) = controller
            && !model.starts_with("virtio")
        {
            let message = format!("{stuck}: it has no driver for the CD-ROM's {model} controller");
            return Code::CdromController.error(message, REDEFINE);
        }
        let arch = self.vm.arch.unwrap_or(self.scope.host.arch);
        Code::StuckInFirmware.error(
            format!("{stuck}: the ISO is not bootable, and nor is the disk"),
            format!(
                "check with `milner-image verify` that it is a Talos ISO for {arch}, then \
                 `just rebuild {name}`"
            ),
        )
    }
}
