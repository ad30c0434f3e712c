//! Reads a serial console: how far the guest has come, and whether it has met a certain fault.

use std::collections::VecDeque;

use crate::scrub::{plain, quote, scrub};
use crate::{Rung, pull};

/// How many lines are kept to quote from.
const RECENT: usize = 40;
/// How many lines about image pulls are kept: more than Talos logs before it gives up on one.
const PULL_LINES: usize = 400;
const LONGEST_LINE: usize = 8192;
/// The firmware has tried every drive. It also fails to load the blank disk of a healthy first boot, so that is no sign.
const GAVE_UP: &[&str] =
    &["\"EFI Internal Shell\"", "UEFI Interactive Shell", "Shell>", "No bootable option", "\"UiApp\""];
/// The last is from a task that pauses for half an hour before it fails the boot.
const BOOT_FAILED: &[&str] =
    &["boot sequence: failed", "initialize sequence: failed", "[initramfs] recovered from:", "failed, rebooting in"];
const TRYING: &[&str] = &["BdsDxe: loading", "BdsDxe: failed to load"];
const REFUSED: &[&str] = &["Access Denied", "Security Violation"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    NothingToBoot,
    SecureBoot,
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
    pub rung: Option<Rung>,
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
    boots: u32,
    recent: VecDeque<String>,
    unfinished: Vec<u8>,
}

impl Sign {
    /// Talos reboots by itself after these.
    fn is_failed_sequence(self) -> bool {
        matches!(self, Self::InstallFailed | Self::InstallerFailed | Self::TalosFailed)
    }
}

fn says(line: &str, texts: &[&str]) -> bool {
    texts.iter().any(|text| line.contains(text))
}

fn is_kernels(line: &str) -> bool {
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
        if !self.gave_up && prompt.trim_end().ends_with("Shell>") && !is_kernels(&prompt) {
            self.read(prompt.trim());
        }
    }

    /// Drops a fault from before the wait began, unless the guest is still in it. Talos reboots after a failure.
    pub fn forget_the_past(&mut self) {
        self.fault.take_if(|fault| fault.is_past || fault.sign.is_failed_sequence());
    }

    pub fn last_lines(&self, count: usize) -> Vec<String> {
        self.recent.iter().skip(self.recent.len().saturating_sub(count)).map(quote).collect()
    }

    fn read(&mut self, line: &str) {
        if line.is_empty() {
            return;
        }
        let (of_talos, in_kernel) = (line.contains("[talos]"), self.rung == Some(Rung::Kernel));
        let firmware_starts = says(line, TRYING) || line.contains("UEFI firmware (version");
        // kexec starts a kernel without the firmware.
        let kernel_starts = line.contains("] Linux version ") && self.recent.iter().any(|it| it.contains("[talos]"));
        if !of_talos && ((firmware_starts && (in_kernel || self.gave_up)) || kernel_starts) {
            self.reboot();
        }
        if self.recent.len() == RECENT {
            self.recent.pop_front();
        }
        self.recent.push_back(line.to_owned());
        self.steps += u64::from(!of_talos);
        if of_talos || (is_kernels(line) && !firmware_starts) {
            self.rung = Some(Rung::Kernel);
            self.fault.take_if(|fault| [Sign::NothingToBoot, Sign::SecureBoot].contains(&fault.sign));
            if of_talos {
                self.read_talos(line);
            } else if line.contains("Kernel panic - not syncing") {
                self.found(Sign::KernelPanic, &["Kernel panic", "Out of memory", "Initramfs unpacking failed"]);
            } else if line.contains("running Talos installer") {
                self.pulls.clear();
            } else if line.contains("] Error: ") {
                self.installer_error = Some(quote(line));
            }
        } else if self.rung != Some(Rung::Kernel) {
            self.rung = Some(Rung::Firmware);
            self.read_firmware(line);
        }
    }

    fn reboot(&mut self) {
        let outlasts = |fault: &Fault| fault.sign == Sign::KernelPanic || fault.sign.is_failed_sequence();
        let fault = self.fault.take().filter(outlasts).map(|fault| Fault { is_past: true, ..fault });
        *self = Self { fault, steps: self.steps, boots: self.boots + 1, ..Self::default() };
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
        let failures = [BOOT_FAILED, &["): failed: ", "sequence: failed", "failed to pull image"]].concat();
        // A reboot that is asked for during a boot cancels it, which Talos also logs as a failure.
        let is_cancelled = || self.recent.iter().rev().take(4).any(|it| it.contains("context canceled"));
        if line.contains("install sequence: failed") && !is_cancelled() {
            match self.installer_error.take() {
                Some(error) => self.found_with(Sign::InstallerFailed, vec![error, quote(line)]),
                None => self.found(Sign::InstallFailed, &failures),
            }
        } else if says(line, BOOT_FAILED) && !is_cancelled() {
            self.found(Sign::TalosFailed, &failures);
        } else if line.contains("Talos is already installed to disk") {
            self.found(Sign::OnTheIso, &["Talos is already installed to disk"]);
        } else if line.contains("or higher is required, halting") {
            self.found(Sign::OldCpu, &["microarchitecture level"]);
        } else if pull::is_about_a_pull(line) {
            if self.pulls.len() == PULL_LINES {
                self.pulls.pop_front();
            }
            self.pulls.push_back(line.to_owned());
        } else if says(line, &["installing Talos to disk", "boot sequence: "]) && !line.contains("failed") {
            (self.fault, self.has_booted) = (None, line.contains("boot sequence: done"));
            self.pulls.clear();
        } else if line.contains("this machine is reachable at") {
            self.fault.take_if(|fault| fault.sign == Sign::KernelPanic);
        }
    }

    /// The evidence is the last of the recent lines that hold any of these texts.
    fn found(&mut self, sign: Sign, quoting: &[&str]) {
        let lines: Vec<&String> = self.recent.iter().filter(|line| says(line, quoting)).collect();
        let evidence = lines.iter().skip(lines.len().saturating_sub(4)).map(quote).collect();
        self.found_with(sign, evidence);
    }

    /// The first fault of a boot is the cause of the later ones.
    fn found_with(&mut self, sign: Sign, evidence: Vec<String>) {
        if self.fault.as_ref().is_none_or(|fault| fault.is_past) {
            self.fault = Some(Fault { sign, evidence, is_past: false });
        }
    }
}

/// A console's log as text to print or to keep.
pub fn readable(log: &[u8]) -> String {
    scrub(&plain(log))
}

/// What follows the firmware's last start, for a log that is not emptied at power-on.
pub fn since_last_start(log: &[u8]) -> &[u8] {
    let (mut console, mut start, mut offset) = (Console::default(), 0, 0);
    for line in log.split_inclusive(|byte| *byte == b'\n') {
        let boots = console.boots;
        console.feed(line);
        if console.boots > boots && console.rung == Some(Rung::Firmware) {
            start = offset;
        }
        offset += line.len();
    }
    &log[start..]
}
