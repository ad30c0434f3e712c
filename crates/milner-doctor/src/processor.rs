//! Whether guests can run here, how fast, and on what CPU.

use std::path::Path;

use milner_model::{Accel, Arch, Code, Error, Finding, HostStatus, Scope};
use milner_plan::domains;
use procfs_core::{CpuInfo, FromRead};

use crate::context::{CannotCheck, Checked, Context};
use crate::system::{System, read};

/// What x86-64-v2 adds, as /proc/cpuinfo names it. Talos's init halts without it.
const LEVEL_TWO: [&str; 7] = [
    "cx16", "lahf_lm", "popcnt", "pni", "sse4_1", "sse4_2", "ssse3",
];

pub(crate) fn accelerator(context: &Context) -> Checked {
    let local = context.local_system().ok();
    let has_device = Path::new("/dev/kvm").exists();
    Ok(Vec::from_iter(judge_accelerator(
        context.scope,
        context.host()?,
        local,
        has_device,
    )))
}

/// `local` is this machine, if it is the libvirt host. `has_device` is whether it has /dev/kvm.
fn judge_accelerator(
    scope: Scope,
    host: &HostStatus,
    local: Option<&System>,
    has_device: bool,
) -> Option<Finding> {
    let arch = scope.host.arch;
    let refusal = domains::check_host(scope, host).err();
    if !host.has_kvm && !host.has_emulator {
        let Error { message, hint, .. } = refusal?;
        let mut finding = Code::NoQemu.error(message, hint);
        if let Some(system) = local {
            finding.fix = install_qemu(system, arch) + ", or correct host.arch";
        }
        return Some(finding);
    }
    if host.has_kvm || scope.host.accel == Accel::Tcg {
        return None;
    }
    let (seen, fix) = why_no_kvm(arch, local, has_device);
    let fix = format!("{fix}; or set host.accel = \"tcg\" to accept emulation");
    let finding = match refusal {
        Some(refusal) => Code::NoKvm.error(refusal.message, fix),
        None => Code::NoKvm.warning(
            format!("without KVM for {arch}, the nodes are many times slower"),
            fix,
        ),
    };
    Some(finding.seen([seen]))
}

fn install_qemu(system: &System, arch: Arch) -> String {
    match arch {
        Arch::Amd64 => system.install("QEMU", "qemu-system-x86", "qemu-system-x86"),
        Arch::Arm64 => system.install("QEMU", "qemu-system-aarch64", "qemu-system-arm"),
    }
}

/// What was seen, and the fix.
fn why_no_kvm(arch: Arch, local: Option<&System>, has_device: bool) -> (String, &'static str) {
    let Some(system) = local else {
        return (
            "its capabilities list none".into(),
            "run `just doctor` on the libvirt host",
        );
    };
    if system.arch != Some(arch) {
        return (
            format!("this host is not {arch}"),
            "leave host.arch out, to get the host's own",
        );
    }
    if has_device {
        return (
            "/dev/kvm exists, so QEMU cannot open it or failed its probe".into(),
            "run `sudo chown root:kvm /dev/kvm`, update QEMU, and restart libvirt",
        );
    }
    let fix = match arch {
        Arch::Amd64 => {
            "turn on VT-x or AMD-V in the firmware (in a VM, nesting), \
             and run `sudo modprobe kvm_intel` or `kvm_amd`"
        }
        Arch::Arm64 => {
            "boot a kernel with KVM on the machine itself; \
             `sudo dmesg | grep -i kvm` says why it is off"
        }
    };
    ("there is no /dev/kvm".into(), fix)
}

/// An emulated CPU has every feature, whatever the host's lacks.
pub(crate) fn level(context: &Context) -> Checked {
    let wanted = context.scope.host;
    if wanted.arch != Arch::Amd64 || wanted.accel == Accel::Tcg || !context.host()?.has_kvm {
        return Ok(Vec::new());
    }
    context.local_system()?;
    judge_level(&read("/proc/cpuinfo"))
}

fn judge_level(cpuinfo: &str) -> Checked {
    let no_flags = || CannotCheck::new("/proc/cpuinfo lists no flags", "mount /proc");
    let cpus = CpuInfo::from_read(cpuinfo.as_bytes()).map_err(|_| no_flags())?;
    let flags = cpus.flags(0).ok_or_else(no_flags)?;
    let mut lacking = LEVEL_TWO.to_vec();
    lacking.retain(|flag| !flags.contains(flag));
    if lacking.is_empty() {
        return Ok(Vec::new());
    }
    let finding = Code::CpuTooOld.error(
        "the CPU is below x86-64-v2, on which Talos halts",
        "if this host is a VM, give it the real CPU (on Proxmox, the type `host`); \
         otherwise set host.accel = \"tcg\"",
    );
    let model = cpus.model_name(0).unwrap_or("it");
    Ok(vec![
        finding.seen([format!("{model} lacks {}", lacking.join(", "))]),
    ])
}

#[cfg(test)]
mod tests {
    use milner_model::Severity::{Error, Warning};

    use super::*;
    use crate::testing::{asahi, assert_found, doc, on};

    #[test]
    fn a_cpu_below_level_two_is_named_with_what_it_lacks() {
        let kvm64 = "processor\t: 0\nmodel name\t: Common KVM processor\nflags\t\t: fpu mmx fxsr sse sse2 lm pni cx16 hypervisor lahf_lm\n";
        let texts = [
            "Common KVM processor lacks popcnt, sse4_1, sse4_2, ssse3",
            "the type `host`",
        ];
        assert_found(judge_level(kvm64).unwrap(), Error, Code::CpuTooOld, &texts);
        assert_eq!(
            judge_level(
                "processor\t: 0\nflags\t\t: sse2 pni ssse3 cx16 sse4_1 sse4_2 popcnt lahf_lm\n"
            )
            .unwrap(),
            []
        );
        assert!(judge_level("").is_err());
    }

    #[test]
    fn missing_kvm_stops_only_a_config_that_insists() {
        let emulates = HostStatus {
            has_emulator: true,
            ..HostStatus::default()
        };
        let judge = |config, host: &HostStatus, system: System, device| {
            judge_accelerator(
                doc(&format!("[host]\n{config}")).scope(),
                host,
                Some(&system),
                device,
            )
        };
        assert_found(
            judge("arch = 'arm64'", &emulates, asahi(), true),
            Warning,
            Code::NoKvm,
            &["update QEMU"],
        );
        assert_found(
            judge("arch = 'amd64'", &emulates, asahi(), true),
            Warning,
            Code::NoKvm,
            &["leave host.arch out"],
        );
        assert_found(
            judge(
                "arch = 'amd64'\naccel = 'kvm'",
                &emulates,
                on("debian"),
                false,
            ),
            Error,
            Code::NoKvm,
            &["VT-x"],
        );
        assert_eq!(judge("accel = 'tcg'", &emulates, asahi(), false), None);
        assert_eq!(
            judge(
                "",
                &HostStatus {
                    has_kvm: true,
                    ..HostStatus::default()
                },
                asahi(),
                true
            ),
            None
        );

        for (system, fix) in [
            (asahi(), "dnf install qemu-system-aarch64"),
            (on("ubuntu"), "apt install qemu-system-arm"),
        ] {
            assert_found(
                judge("arch = 'arm64'", &HostStatus::default(), system, true),
                Error,
                Code::NoQemu,
                &[fix],
            );
        }
    }
}
