//! `consoles/` is from the booted tier, with edk2 2022.11, and `consoles/talos-*` are excerpts from the real tier.
//! The other lines of Talos follow the formats in its source.

use std::time::Duration;

use milner_diagnose::Console;
use milner_diagnose::console::readable;
use milner_diagnose::vm::Guest;
use milner_model::guest::{Card, Cdrom, GuestVm, Power};
use milner_model::{Arch, Code, Finding, Readiness, Severity};

const FIRMWARE: &str = "BdsDxe: loading Boot0001 \"UEFI QEMU QEMU CD-ROM \" from PciRoot(0x0)\r\n";
const KERNEL: &str = "[    0.000000] Linux version 6.18.9-talos (root@buildkitsandbox)\r\n";
const MAINTENANCE: &str = "[    6.1] [talos] entering maintenance service\r\n[    6.2] [talos] this machine is reachable at:\r\n";
const PANIC: &str = "[    1.2] Kernel panic - not syncing: System is deadlocked on memory\r\n";
const NO_INSTALL: &str = "[   31.0] [talos] task install (1/1): failed: lstat /dev/sda: no such file or directory\r\n\
    [   31.1] [talos] phase install (2/8): failed\r\n[   31.2] [talos] install sequence: failed\r\n";
const NO_PULL: &str = "[   40.0] [talos] retrying error: failed to pull image \"factory.talos.dev/metal-installer/37:v1.12.6\": ";

fn recorded(name: &str) -> Vec<u8> {
    std::fs::read(format!(
        "{}/tests/diagnose/consoles/{name}.log",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}

fn fed(parts: &[&str]) -> Console {
    let mut console = Console::default();
    console.feed(parts.concat().as_bytes());
    console
}

fn vm(arch: Arch, bus: &str, controller: Option<&str>) -> GuestVm {
    let cdrom = Cdrom {
        bus: bus.into(),
        controller: controller.map(Into::into),
    };
    GuestVm {
        arch: Some(arch),
        cdrom: Some(cdrom),
        ..GuestVm::default()
    }
}

fn ask(
    vm: &GuestVm,
    console: &Console,
    question: impl Fn(Guest) -> Option<Finding>,
) -> Option<Finding> {
    let doc = crate::doc();
    let finding = question(Guest {
        scope: doc.scope(),
        node: &doc.spec.nodes[0],
        vm,
        console,
    })?;
    assert_eq!(finding.node.as_ref(), Some(&doc.spec.nodes[0].name));
    Some(finding)
}

fn fault(vm: &GuestVm, console: &Console) -> Option<Finding> {
    ask(vm, console, |guest| guest.fault())
}

/// The arm64 one ends in the install.
#[test]
fn a_healthy_boot_raises_nothing_at_any_byte() {
    for name in ["healthy-amd64", "healthy-arm64"] {
        let (mut console, mut stages) = (Console::default(), Vec::new());
        for byte in recorded(name) {
            console.feed(&[byte]);
            assert_eq!(console.fault, None, "{name}");
            stages.extend(console.readiness);
        }
        stages.dedup();
        assert!(
            console.has_booted == (name == "healthy-amd64")
                && stages == [Readiness::Firmware, Readiness::Kernel],
            "{name}: {stages:?}"
        );
    }
}

#[test]
fn a_firmware_fault_is_named_as_soon_as_its_line_is_there() {
    let virtio = Some("virtio-scsi");
    for (log, vm, line, code, fix) in [
        (
            "cdrom-bus",
            vm(Arch::Arm64, "sata", None),
            "EFI Internal Shell",
            Code::CdromBus,
            "virtio-scsi",
        ),
        (
            "cdrom-bus",
            vm(Arch::Arm64, "scsi", Some("lsilogic")),
            "EFI Internal Shell",
            Code::CdromController,
            "virtio-scsi",
        ),
        (
            "secure-boot",
            vm(Arch::Amd64, "scsi", virtio),
            "Access Denied",
            Code::SecureBoot,
            "Secure Boot off",
        ),
        // The firmware saw this CD-ROM, so its bus is not to blame.
        (
            "unbootable",
            vm(Arch::Arm64, "usb", None),
            "EFI Internal Shell",
            Code::StuckInFirmware,
            "milner-image verify",
        ),
    ] {
        let (log, mut console) = (recorded(log), Console::default());
        let mut lines = log.split_inclusive(|byte| *byte == b'\n');
        let last = lines.find(|line| {
            console.feed(line);
            console.fault.is_some()
        });
        assert!(readable(last.unwrap()).contains(line), "{code}");
        lines.for_each(|line| console.feed(line));
        console.forget_the_past();
        let finding = fault(&vm, &console).unwrap();
        assert!(
            finding.code == code && finding.fix.contains(fix),
            "{finding:?}"
        );
        assert!(
            finding.evidence.last().unwrap().contains(line),
            "{finding:?}"
        );
    }
}

#[test]
fn secure_boot_stays_the_cause_where_it_refuses_the_shell_too() {
    let console = fed(&[
        FIRMWARE,
        "BdsDxe: failed to load Boot0001 \"UEFI QEMU QEMU CD-ROM \": Access Denied -- rejected probably by Secure Boot\n",
        "BdsDxe: loading Boot0003 \"EFI Internal Shell\"\n",
        "BdsDxe: failed to load Boot0003 \"EFI Internal Shell\": Unsupported\n",
        "BdsDxe: No bootable option or device was found.\n",
    ]);
    assert_eq!(
        fault(&GuestVm::default(), &console).unwrap().code,
        Code::SecureBoot
    );
}

#[test]
fn a_crash_of_the_firmware_is_named_until_the_next_boot() {
    let arm64 = "Synchronous Exception at 0x000000023F529074";
    let amd64 = "!!!! X64 Exception Type - 0E(#PF - Page-Fault)  CPU Apic ID - 00000000 !!!!";
    let stub = "EFI stub: Booting Linux Kernel...\r\n";
    for (before, crash) in [("", arm64), (stub, arm64), ("", amd64)] {
        let mut console = fed(&[FIRMWARE, before, "\r\n\r\n", crash, "\r\n"]);
        console.forget_the_past();
        let finding = fault(&GuestVm::default(), &console).unwrap();
        assert_eq!(finding.code, Code::StuckInFirmware);
        assert_eq!(finding.evidence, [crash]);
        assert!(finding.fix.contains("image.boot"), "{finding:?}");
        console.feed(FIRMWARE.as_bytes());
        assert_eq!(console.fault, None);
    }
}

#[test]
fn a_reboot_sequence_neither_ends_a_boot_nor_clears_its_failure() {
    let reboot = "[   9.2] [talos] reboot sequence: 10 phase(s)\n[   9.9] [talos] reboot sequence: done: 1s\n";
    let console = fed(&[KERNEL, "[   9.1] [talos] boot sequence: failed\n", reboot]);
    assert!(console.fault.is_some() && !console.has_booted);
}

#[test]
fn later_faults_quote_the_guest() {
    let old_cpu = "[    1.0] [talos] [initramfs] x86_64 microarchitecture level 2 or higher is required, halting\n";
    let iso = "[    9.0] [talos] task haltIfInstalled (1/1): Talos is already installed to disk but booted from another media\n";
    let no_boot = "[    9.0] [talos] task writeUserFiles (1/1): failed: token=hunter22 is bad\n[    9.1] [talos] boot sequence: failed\n";
    for (text, code, quoted, fix) in [
        (
            PANIC,
            Code::KernelPanic,
            "deadlocked on memory",
            "its memory",
        ),
        (
            NO_INSTALL,
            Code::InstallFailed,
            "lstat /dev/sda",
            "`just up` tries again",
        ),
        (old_cpu, Code::GuestCpu, "level 2", "the host's CPU"),
        (
            "[    9.0] [talos] task writeUserFiles (1/1): writeUserFiles failed, rebooting in 35 minutes.\n",
            Code::TalosFailed,
            "writeUserFiles",
            "--log",
        ),
        (iso, Code::BootedTheIso, "another media", "just rebuild"),
        (
            no_boot,
            Code::TalosFailed,
            "token=<hidden> is bad",
            "`just up`",
        ),
    ] {
        let finding = fault(&GuestVm::default(), &fed(&[FIRMWARE, KERNEL, text])).unwrap();
        assert!(
            finding.code == code && finding.fix.contains(fix),
            "{finding:?}"
        );
        assert!(
            finding.evidence[0].contains(quoted) && finding.severity == Severity::Error,
            "{finding:?}"
        );
    }
    assert_eq!(
        fault(
            &GuestVm::default(),
            &fed(&["\x1b[1m\x1b[33mShell> \x1b[0m"])
        )
        .unwrap()
        .code,
        Code::StuckInFirmware
    );
}

#[test]
fn lines_that_only_look_like_a_fault_are_none() {
    for text in [
        "[    9.1] [talos] pulling: Access Denied\n",
        "[    9.1] [talos] service[ext-tool](Running): Shell> Kernel panic - not syncing\n",
        "[    9.0] [talos] task startAllServices (1/1): failed: context canceled\n[    9.1] [talos] boot sequence: failed\n",
        "[    9.1] [talos] upgrade sequence: failed\n",
        "[    9.1] [talos] reboot sequence: failed\n",
        "[    9.1] [talos] service[ext-tool](Running): Synchronous Exception at 0x0\n",
        "[   31.2] [talos] install sequence: failed",
    ] {
        assert_eq!(fed(&[FIRMWARE, KERNEL, text]).fault, None, "{text}");
    }
}

#[test]
fn a_fault_outlasts_its_reboot_for_the_doctor_but_does_not_end_the_next_wait() {
    let installing = "[   50.0] [talos] installing Talos to disk /dev/vda\n";
    for (parts, code) in [
        (
            &[NO_INSTALL, FIRMWARE, KERNEL, MAINTENANCE][..],
            Some(Code::InstallFailed),
        ),
        (
            &[NO_INSTALL, FIRMWARE, KERNEL, MAINTENANCE, installing],
            None,
        ),
        (&[PANIC, FIRMWARE], Some(Code::KernelPanic)),
        (&[PANIC, FIRMWARE, KERNEL, MAINTENANCE], None),
    ] {
        let mut console = fed(&[&[FIRMWARE, KERNEL], parts].concat());
        assert_eq!(
            fault(&GuestVm::default(), &console).map(|finding| finding.code),
            code,
            "{parts:?}"
        );
        console.forget_the_past();
        assert_eq!(console.fault, None);
    }
}

#[test]
fn the_vms_state_comes_before_its_console() {
    for (power, code, fix) in [
        (Power::Stopped, Code::VmStopped, "domstate --reason"),
        (Power::Absent, Code::VmStopped, "creates it"),
        (Power::Crashed, Code::VmCrashed, "journalctl"),
        (Power::DiskFull, Code::VmDiskFull, "free some space"),
    ] {
        let finding = fault(
            &GuestVm {
                power,
                ..GuestVm::default()
            },
            &fed(&[PANIC]),
        )
        .unwrap();
        assert!(
            finding.code == code && finding.fix.contains(fix),
            "{finding:?}"
        );
    }
}

#[test]
fn a_guest_that_is_off_the_network_is_no_fault_until_it_is_overdue() {
    for (card, has_lease, console, code, text) in [
        (
            Card::Plugged,
            false,
            fed(&[FIRMWARE]),
            Code::NoLease,
            "no kernel has spoken",
        ),
        (
            Card::Plugged,
            false,
            fed(&[FIRMWARE, KERNEL]),
            Code::NoLease,
            "its kernel runs, but has no network",
        ),
        (
            Card::Plugged,
            true,
            fed(&[FIRMWARE, KERNEL]),
            Code::NoAnswer,
            "nothing has answered",
        ),
        (
            Card::Unplugged,
            true,
            fed(&[FIRMWARE]),
            Code::NoNetwork,
            "on no bridge",
        ),
    ] {
        let vm = GuestVm {
            card,
            has_lease,
            ..GuestVm::default()
        };
        assert_eq!(fault(&vm, &console), None);
        let finding = ask(&vm, &console, |guest| {
            Some(guest.absence(Some(Duration::from_secs(9))))
        })
        .unwrap();
        assert!(
            finding.code == code && finding.message.contains(text) && !finding.evidence.is_empty(),
            "{finding:?}"
        );
    }
}

#[test]
fn the_console_tells_of_a_pull_that_fails_while_the_port_is_closed() {
    for (rest, code) in [
        (
            "dial tcp 203.0.113.7:443: i/o timeout\n",
            Some(Code::ImagePull),
        ),
        (
            "dial tcp: lookup factory.talos.dev on 127.0.0.53:53: server misbehaving\n",
            Some(Code::NoDns),
        ),
        (
            "EOF\n[   50.0] [talos] installing Talos to disk /dev/vda\n",
            None,
        ),
    ] {
        let stall = ask(
            &GuestVm::default(),
            &fed(&[KERNEL, NO_PULL, rest]),
            |guest| guest.stall(),
        );
        assert_eq!(stall.map(|finding| finding.code), code);
    }
}

#[test]
fn a_pull_that_talos_tries_again_is_a_stall_only_once_that_lasts() {
    let log = String::from_utf8(recorded("talos-first-pull")).unwrap();
    let (early_tries, progress) = log.split_at(log.find("[   60.").unwrap());
    let again = early_tries.split_inclusive('\n').next_back().unwrap();
    let is_stalled =
        |parts: &[&str]| ask(&GuestVm::default(), &fed(parts), |guest| guest.stall()).is_some();
    assert!(!is_stalled(&[KERNEL, early_tries]));
    assert!(is_stalled(&[KERNEL, early_tries, again]));
    assert!(!is_stalled(&[KERNEL, early_tries, again, progress]));
    assert!(is_stalled(&[KERNEL, early_tries, progress, again]));
    assert!(!is_stalled(&[
        KERNEL,
        NO_PULL,
        "failed to extract layer: context canceled\n"
    ]));
}

#[test]
fn an_installer_that_fails_is_quoted_and_the_factory_is_not_blamed() {
    let mut console = fed(&[KERNEL]);
    console.feed(&recorded("talos-installer-fails"));
    let finding = fault(&GuestVm::default(), &console).unwrap();
    assert_eq!(finding.code, Code::InstallFailed);
    assert!(
        finding.evidence[0].contains("Error: failed to format partitions"),
        "{finding:?}"
    );
    assert!(
        finding.fix.contains("`just rebuild milner-cp-1`") && !finding.fix.contains("Factory"),
        "{finding:?}"
    );
}

#[test]
fn a_slow_kernel_counts_as_progress_and_a_talos_that_repeats_itself_does_not() {
    assert_eq!(
        fed(&[FIRMWARE, KERNEL, "[  300.0] Freeing initrd memory\n"]).steps,
        3
    );
    assert_eq!(fed(&[FIRMWARE, KERNEL, MAINTENANCE, MAINTENANCE]).steps, 2);
}
