//! Whether guests can run here, how fast, and on what CPU.

use std::path::Path;

use milner_core::{Accel, Arch, Document, Finding};
use milner_plan::{Host, domains};

use crate::system::read;
use crate::{Blind, Checked, Code, Subject, System};

/// What x86-64-v2 adds, as /proc/cpuinfo names it. Talos's init halts without it.
const LEVEL_TWO: [&str; 7] = ["cx16", "lahf_lm", "popcnt", "pni", "sse4_1", "sse4_2", "ssse3"];

pub(crate) fn accelerator(subject: &Subject) -> Checked {
    let local = subject.system().ok().map(|system| (system, Path::new("/dev/kvm").exists()));
    Ok(judge_accelerator(subject.doc, &subject.sight()?.host, local).into_iter().collect())
}

/// `local` has whether /dev/kvm exists.
fn judge_accelerator(doc: &Document, host: &Host, local: Option<(&System, bool)>) -> Option<Finding> {
    let arch = doc.host.arch;
    let refusal = domains::check_host(doc, host).err();
    if !host.has_kvm && !host.has_emulator {
        let (fedora, debian) = match arch {
            Arch::Amd64 => ("qemu-system-x86", "qemu-system-x86"),
            Arch::Arm64 => ("qemu-system-aarch64", "qemu-system-arm"),
        };
        let finding = Code::NoQemu.refusal(refusal?);
        let fix = local.map(|(system, _)| system.install("QEMU", fedora, debian) + ", or correct host.arch");
        return Some(Finding { fix: fix.unwrap_or(finding.fix), ..finding });
    }
    if host.has_kvm || doc.host.accel == Accel::Tcg {
        return None;
    }
    let (seen, fix) = match local {
        None => ("its capabilities list none".into(), "run `just doctor` on the libvirt host"),
        Some((system, _)) if system.arch != Some(arch) => {
            (format!("this host is not {arch}"), "leave host.arch out, to get the host's own")
        }
        Some((_, true)) => (
            "/dev/kvm exists, so QEMU cannot open it or failed its probe".into(),
            "run `sudo chown root:kvm /dev/kvm`, update QEMU, and restart libvirt",
        ),
        Some((_, false)) => (
            "there is no /dev/kvm".into(),
            match arch {
                Arch::Amd64 => {
                    "turn on VT-x or AMD-V in the firmware (in a VM, nesting), \
                     and run `sudo modprobe kvm_intel` or `kvm_amd`"
                }
                Arch::Arm64 => {
                    "boot a kernel with KVM on the machine itself; `sudo dmesg | grep -i kvm` says why it is off"
                }
            },
        ),
    };
    let fix = format!("{fix}; or set host.accel = \"tcg\" to accept emulation");
    let finding = match refusal {
        Some(refusal) => Code::NoKvm.error(refusal.message, fix),
        None => Code::NoKvm.warning(format!("without KVM for {arch}, the nodes are many times slower"), fix),
    };
    Some(finding.seen([seen]))
}

/// An emulated CPU has every feature, whatever the host's lacks.
pub(crate) fn level(subject: &Subject) -> Checked {
    let host = &subject.doc.host;
    if host.arch != Arch::Amd64 || host.accel == Accel::Tcg || !subject.sight()?.host.has_kvm {
        return Ok(Vec::new());
    }
    subject.system()?;
    judge_level(&read("/proc/cpuinfo").unwrap_or_default())
}

fn judge_level(cpuinfo: &str) -> Checked {
    let field = |key: &str| {
        cpuinfo.lines().filter_map(|line| line.split_once(':')).find(|(name, _)| name.trim() == key).map(|it| it.1)
    };
    let flags = field("flags").ok_or_else(|| Blind::new("/proc/cpuinfo lists no flags", "mount /proc"))?;
    let lacking: Vec<&str> = LEVEL_TWO.into_iter().filter(|flag| flags.split(' ').all(|it| it != *flag)).collect();
    let fix =
        "if this host is a VM, give it the real CPU (on Proxmox, the type `host`); otherwise set host.accel = \"tcg\"";
    let finding = Code::CpuTooOld.error("the CPU is below x86-64-v2, on which Talos halts", fix).seen([format!(
        "{} lacks {}",
        field("model name").unwrap_or("it").trim(),
        lacking.join(", ")
    )]);
    Ok((!lacking.is_empty()).then_some(finding).into_iter().collect())
}

#[cfg(test)]
mod tests {
    use milner_core::Severity::{Error, Warning};

    use super::*;
    use crate::testing::{asahi, assert_found, doc, on};

    #[test]
    fn a_cpu_below_level_two_is_named_with_what_it_lacks() {
        let kvm64 =
            "model name\t: Common KVM processor\nflags\t\t: fpu mmx fxsr sse sse2 lm pni cx16 hypervisor lahf_lm\n";
        let texts = ["Common KVM processor lacks popcnt, sse4_1, sse4_2, ssse3", "the type `host`"];
        assert_found(judge_level(kvm64).unwrap(), Error, "cpu-too-old", &texts);
        assert_eq!(judge_level("flags\t\t: sse2 pni ssse3 cx16 sse4_1 sse4_2 popcnt lahf_lm\n").unwrap(), []);
        assert!(judge_level("").is_err());
    }

    #[test]
    fn missing_kvm_stops_only_a_config_that_insists() {
        let emulates = Host { has_emulator: true, ..Host::default() };
        let judge = |config, host: &Host, system: System, device| {
            judge_accelerator(&doc(&format!("[host]\n{config}")), host, Some((&system, device)))
        };
        assert_found(judge("arch = 'arm64'", &emulates, asahi(), true), Warning, "no-kvm", &["update QEMU"]);
        assert_found(judge("arch = 'amd64'", &emulates, asahi(), true), Warning, "no-kvm", &["leave host.arch out"]);
        assert_found(
            judge("arch = 'amd64'\naccel = 'kvm'", &emulates, on("debian"), false),
            Error,
            "no-kvm",
            &["VT-x"],
        );
        assert_eq!(judge("accel = 'tcg'", &emulates, asahi(), false), None);
        assert_eq!(judge("", &Host { has_kvm: true, ..Host::default() }, asahi(), true), None);

        for (system, fix) in
            [(asahi(), "dnf install qemu-system-aarch64"), (on("ubuntu"), "apt install qemu-system-arm")]
        {
            assert_found(judge("arch = 'arm64'", &Host::default(), system, true), Error, "no-qemu", &[fix]);
        }
    }
}
