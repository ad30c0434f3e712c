//! Reads a serial console: how far the guest has come, and whether it has met a certain fault.

use std::collections::VecDeque;

use milner_model::Readiness;

use crate::lines::{keep_last, quote_last, says};
use crate::pull;
use crate::scrub::{plain, quote, scrub};

/// How many lines are kept to quote from.
const RECENT: usize = 40;
/// How many lines about image pulls are kept: more than Talos logs before it gives up on one.
const PULL_LINES: usize = 400;
const LONGEST_LINE: usize = 8192;
const TALOS: &str = "[talos]";
/// The firmware has tried every drive. It also fails to load the blank disk of a healthy first boot, so that is no sign.
const GAVE_UP: &[&str] = &[
    "\"EFI Internal Shell\"",
    "UEFI Interactive Shell",
    "Shell>",
    "No bootable option",
    "\"UiApp\"",
];
/// What edk2 prints before it halts on a processor's exception, on arm64 and on amd64.
const CRASHED: &[&str] = &["Synchronous Exception at", "X64 Exception Type"];
/// The space tells a boot from a reboot. The last is from a task that pauses for half an hour before it fails the boot.
const BOOT_FAILED: &[&str] = &[
    " boot sequence: failed",
    "initialize sequence: failed",
    "[initramfs] recovered from:",
    "failed, rebooting in",
];
/// The lines that tell why a sequence failed, beside [`BOOT_FAILED`].
const CAUSES: &[&str] = &["): failed: ", "sequence: failed", "failed to pull image"];
const TRYING: &[&str] = &["BdsDxe: loading", "BdsDxe: failed to load"];
const REFUSED: &[&str] = &["Access Denied", "Security Violation"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    NothingToBoot,
    SecureBoot,
    FirmwareCrash,
    KernelPanic,
    OldCpu,
    OnTheIso,
    /// Before the installer ran, so the disk is as it was.
    InstallFailed,
    /// The installer may have partitioned the disk, and the ISO halts on such a one.
    InstallerFailed,
    TalosFailed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub sign: Sign,
    pub evidence: Vec<String>,
    /// The guest has rebooted since, and has not yet come further than it had.
    pub is_past: bool,
}

#[derive(Debug, Default)]
pub struct Console {
    /// `Firmware` or `Kernel`, once either has written in this boot.
    pub readiness: Option<Readiness>,
    pub fault: Option<Fault>,
    /// The firmware has seen the CD-ROM in this boot.
    pub tried_cdrom: bool,
    /// Talos has logged the end of this boot.
    pub has_booted: bool,
    /// Counts the lines of the firmware and the kernel. Those of Talos go on while it is stuck.
    pub steps: u64,
    pub(crate) pulls: VecDeque<String>,
    /// Its usage text follows this line and pushes it out of `recent`.
    installer_error: Option<String>,
    gave_up: bool,

    recent: VecDeque<String>,
    unfinished: Vec<u8>,
}

impl Sign {
    /// Talos reboots by itself after these.
    fn is_failed_sequence(self) -> bool {
        matches!(
            self,
            Self::InstallFailed | Self::InstallerFailed | Self::TalosFailed
        )
    }
}

fn is_of_kernel(line: &str) -> bool {
    let stamp = line.strip_prefix('[').and_then(|rest| rest.split_once(']'));
    stamp.is_some_and(|(seconds, _)| seconds.trim().parse::<f64>().is_ok())
        || says(line, &["EFI stub:", "Kernel panic"])
}

impl Console {
    /// Takes the next bytes, cut anywhere.
    pub fn feed(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.unfinished.extend(piece);
            if piece.ends_with(b"\n") || self.unfinished.len() > LONGEST_LINE {
                let line = plain(&std::mem::take(&mut self.unfinished));
                self.read(line.trim());
            }
        }
        // A prompt ends no line.
        let prompt = plain(&self.unfinished);
        if !self.gave_up && prompt.trim_end().ends_with("Shell>") && !is_of_kernel(&prompt) {
            self.read(prompt.trim());
        }
    }

    /// Drops a fault from before the wait began, unless the guest is still in it. Talos reboots after a failure.
    pub fn forget_the_past(&mut self) {
        self.fault
            .take_if(|fault| fault.is_past || fault.sign.is_failed_sequence());
    }

    pub(crate) fn last_lines(&self, count: usize) -> Vec<String> {
        quote_last(count, &Vec::from_iter(&self.recent))
    }

    fn read(&mut self, line: &str) {
        if line.is_empty() {
            return;
        }
        let is_of_talos = line.contains(TALOS);
        let firmware_starts = says(line, TRYING) || line.contains("UEFI firmware (version");
        // kexec starts a kernel without the firmware.
        let kernel_restarts = line.contains("] Linux version ")
            && self.recent.iter().any(|earlier| earlier.contains(TALOS));
        let firmware_restarts = firmware_starts && (self.is_in_kernel() || self.gave_up);
        if !is_of_talos && (firmware_restarts || kernel_restarts) {
            self.reboot();
        }
        keep_last(RECENT, &mut self.recent, line);

        if is_of_talos {
            self.enter_kernel();
            self.read_talos(line);
            return;
        }
        self.steps += 1;
        if is_of_kernel(line) && !firmware_starts {
            self.enter_kernel();
            self.read_kernel(line);
        } else if says(line, CRASHED) {
            // The kernel's EFI stub may have spoken already.
            self.readiness = Some(Readiness::Firmware);
            self.gave_up = true;
            self.found(Sign::FirmwareCrash, &["BdsDxe: starting", line]);
        } else if !self.is_in_kernel() {
            self.readiness = Some(Readiness::Firmware);
            self.read_firmware(line);
        }
    }

    fn is_in_kernel(&self) -> bool {
        self.readiness == Some(Readiness::Kernel)
    }

    /// The firmware has found something to boot after all.
    fn enter_kernel(&mut self) {
        self.readiness = Some(Readiness::Kernel);
        self.forget(Sign::NothingToBoot);
        self.forget(Sign::SecureBoot);
    }

    fn forget(&mut self, sign: Sign) {
        self.fault.take_if(|fault| fault.sign == sign);
    }

    fn reboot(&mut self) {
        let earlier = std::mem::take(self);
        self.steps = earlier.steps;
        if let Some(mut fault) = earlier.fault
            && (fault.sign == Sign::KernelPanic || fault.sign.is_failed_sequence())
        {
            fault.is_past = true;
            self.fault = Some(fault);
        }
    }

    fn read_kernel(&mut self, line: &str) {
        if line.contains("Kernel panic - not syncing") {
            let causes = [
                "Kernel panic",
                "Out of memory",
                "Initramfs unpacking failed",
            ];
            self.found(Sign::KernelPanic, &causes);
        } else if line.contains("running Talos installer") {
            self.pulls.clear();
        } else if line.contains("] Error: ") {
            self.installer_error = Some(quote(line));
        }
    }

    fn read_firmware(&mut self, line: &str) {
        self.tried_cdrom |= line.contains("BdsDxe:") && says(line, &["CD-ROM", "DVD-ROM"]);
        if line.contains("BdsDxe:") && says(line, REFUSED) {
            self.found(Sign::SecureBoot, REFUSED);
        } else if says(line, GAVE_UP) && !says(line, TRYING) {
            self.gave_up = true;
            self.found(Sign::NothingToBoot, &["BdsDxe: failed", line]);
        }
    }

    fn read_talos(&mut self, line: &str) {
        if line.contains("install sequence: failed") && !self.is_cancelled() {
            match self.installer_error.take() {
                Some(error) => self.found_with(Sign::InstallerFailed, vec![error, quote(line)]),
                None => self.found(Sign::InstallFailed, &[BOOT_FAILED, CAUSES].concat()),
            }
        } else if says(line, BOOT_FAILED) && !self.is_cancelled() {
            self.found(Sign::TalosFailed, &[BOOT_FAILED, CAUSES].concat());
        } else if line.contains("Talos is already installed to disk") {
            self.found(Sign::OnTheIso, &["Talos is already installed to disk"]);
        } else if line.contains("or higher is required, halting") {
            self.found(Sign::OldCpu, &["microarchitecture level"]);
        } else if pull::is_about_a_pull(line) {
            keep_last(PULL_LINES, &mut self.pulls, line);
        } else if says(line, &["installing Talos to disk", " boot sequence: "])
            && !line.contains("failed")
        {
            self.fault = None;
            self.has_booted = line.contains("boot sequence: done");
            self.pulls.clear();
        } else if line.contains("this machine is reachable at") {
            self.forget(Sign::KernelPanic);
        }
    }

    /// A reboot that is asked for during a boot cancels it, which Talos also logs as a failure.
    fn is_cancelled(&self) -> bool {
        let mut latest = self.recent.iter().rev().take(4);
        latest.any(|line| line.contains("context canceled"))
    }

    /// The evidence is the last of the recent lines that hold any of these texts.
    fn found(&mut self, sign: Sign, quoting: &[&str]) {
        let mut lines = Vec::from_iter(&self.recent);
        lines.retain(|line| says(line, quoting));
        self.found_with(sign, quote_last(4, &lines));
    }

    /// The first fault of a boot is the cause of the later ones.
    fn found_with(&mut self, sign: Sign, evidence: Vec<String>) {
        if self.fault.as_ref().is_none_or(|fault| fault.is_past) {
            self.fault = Some(Fault {
                sign,
                evidence,
                is_past: false,
            });
        }
    }
}

/// A console's log as text to print or to keep.
pub fn readable(log: &[u8]) -> String {
    scrub(&plain(log))
}

/// Where the user finds a node's console.
pub(crate) fn console_hint(node: &str) -> String {
    format!("`just console {node} --log` shows its console")
}
