//! Checks the host.
//!
//! Each module gathers its facts (I/O), judges them (pure), and words a fix for this distribution. What the plan
//! refuses is asked of the plan, so the two cannot disagree.

mod access;
mod budget;
mod certificates;
mod code;
mod data_root;
mod firmware;
mod network;
mod preflight;
mod processor;
mod secrets;
mod system;
#[cfg(test)]
mod testing;

use milner_core::{Document, Finding};

pub use access::{Sight, explain, is_session, reach, stand_in_for_refusals};
pub use code::Code;
pub use preflight::preflight;
pub use system::System;

/// Why a check cannot be made, and what would let it.
#[derive(Clone, Debug)]
struct Blind {
    reason: String,
    fix: String,
}

impl Blind {
    fn new(reason: impl ToString, fix: impl ToString) -> Self {
        Self { reason: reason.to_string(), fix: fix.to_string() }
    }

    fn about(&self, codes: &[Code]) -> Vec<Finding> {
        codes.iter().map(|code| code.unchecked(&self.reason, &self.fix)).collect()
    }
}

/// What the checks can look at.
struct Subject<'a> {
    doc: &'a Document,
    /// This machine, if it is the libvirt host.
    system: Result<&'a System, Blind>,
    sight: Result<&'a Sight, Blind>,
}

impl<'a> Subject<'a> {
    fn system(&self) -> Result<&'a System, Blind> {
        self.system.clone()
    }

    fn sight(&self) -> Result<&'a Sight, Blind> {
        self.sight.clone()
    }

    /// What was observed, where its folders and interfaces are those of the libvirt host.
    fn local_sight(&self) -> Result<&'a Sight, Blind> {
        self.system().and_then(|_| self.sight())
    }
}

type Checked = Result<Vec<Finding>, Blind>;
type Check = fn(&Subject) -> Checked;

/// Each check, with the codes that are unchecked when it is blind.
const CHECKS: &[(Check, &[Code])] = &[
    (access::names, &[Code::NameTaken]),
    (processor::accelerator, &[Code::NoQemu, Code::NoKvm]),
    (processor::level, &[Code::CpuTooOld]),
    (firmware::check, &[Code::NoFirmware]),
    (budget::minimum, &[Code::BelowMinimum]),
    (budget::memory, &[Code::NoMemory]),
    (budget::disk, &[Code::NoSpace]),
    (data_root::drives, &[Code::DriveMissing]),
    (data_root::check, data_root::CODES),
    (network::bridge_length, &[Code::BridgeTooLong]),
    (network::clashes, &[Code::BridgeTaken, Code::SubnetInUse]),
    (network::interfaces, &[Code::BridgeTaken, Code::SubnetInUse]),
    (network::leases, &[Code::StaleLease]),
    (network::docker::check, &[Code::DockerForwarding]),
    (certificates::check, &[Code::CertificateExpiring]),
    (secrets::check, &[Code::SecretsNotKept, Code::SecretsMissing]),
    (access::log_daemon, &[Code::LibvirtDaemonMissing]),
];

/// Makes every check. `sight` is `None` where [`reach`] has failed.
pub fn examine(doc: &Document, system: &System, sight: Option<&Sight>) -> Vec<Finding> {
    let local = match system.is_container_without_libvirt && sight.is_some() {
        true => Err(Blind::new("libvirt is outside this container", "run `just doctor` on the host")),
        false => Ok(system),
    };
    let subject = Subject {
        doc,
        system: local,
        sight: sight.ok_or_else(|| Blind::new("libvirt does not answer", "see to libvirt, then run `just doctor`")),
    };
    let mut findings = Vec::new();
    for (check, codes) in CHECKS {
        for finding in check(&subject).unwrap_or_else(|blind| blind.about(codes)) {
            // The two pools' folders mostly share their faults.
            if !findings.contains(&finding) {
                findings.push(finding);
            }
        }
    }
    findings
}

/// A finding for people.
pub fn describe(finding: &Finding) -> String {
    let label = format!("{}:", finding.severity);
    let node = finding.node.iter().filter(|node| !finding.message.contains(*node)).map(|node| format!("{node}: "));
    let head = format!("{label:8} {}{} [{}]", node.collect::<String>(), finding.message, finding.code);
    let evidence = finding.evidence.iter().map(|line| format!("  {line}"));
    let lines: Vec<String> = [head].into_iter().chain(evidence).chain([format!("fix: {}", finding.fix)]).collect();
    lines.join("\n").replace('\n', "\n         ")
}
