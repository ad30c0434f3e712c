//! Why a VM of `[vms]` does not come up.

use std::time::Duration;

use milner_model::{Code, Finding, Readiness};

use crate::console::{Sign, console_hint};
use crate::vm::Guest;

/// `None` for a node of Talos.
pub fn explain(guest: &Guest, sign: Sign) -> Option<Finding> {
    let group = &guest.node.cloud_init()?.group;
    let name = &guest.node.name;
    let arch = guest.vm.arch.unwrap_or(guest.scope.host.arch);
    let other_image = format!(
        "give [vms.{group}] a cloud image for {arch} that boots by UEFI, then `just rebuild {name}`"
    );
    Some(match sign {
        Sign::KernelPanic => Code::KernelPanic.error(
            format!("{name} has had a kernel panic"),
            format!("check its memory, then `just replace {name}`; `just rebuild {name}` gives it a new system disk"),
        ),
        Sign::NothingToBoot | Sign::SecureBoot | Sign::FirmwareCrash => Code::StuckInFirmware.error(
            format!("{name} is stuck in the UEFI firmware: its image is for another architecture than {arch}, or does not boot by UEFI"),
            other_image,
        ),
        _ => return None,
    })
}

/// Of one that is on its bridge.
pub fn silence(guest: &Guest, lasted: Option<Duration>) -> Finding {
    let (name, ip) = (&guest.node.name, guest.node.ip);
    let since = lasted
        .map(|time| format!(" after {}s", time.as_secs()))
        .unwrap_or_default();
    let cause = match guest.console.readiness {
        Some(Readiness::Kernel) => "its kernel runs, so its image may lack cloud-init or sshd",
        _ => "no kernel has spoken on its console",
    };
    Code::NoSsh.error(
        format!("{name} is running, but does not answer on SSH at {ip}{since}: {cause}"),
        format!(
            "{}; MILNER_BOOT_TIMEOUT=10m allows a slow host more time",
            console_hint(name)
        ),
    )
}
