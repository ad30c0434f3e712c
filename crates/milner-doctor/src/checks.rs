//! The list of checks, and their findings in words.

use milner_model::{Code, Finding, Scope};

use crate::connection::Observation;
use crate::context::{Checked, Context, Purpose};
use crate::system::System;
use crate::{
    access, budget, certificates, data_root, firmware, names, network, processor, secrets, shutdown,
};

type Check = fn(&Context) -> Checked;

/// Each check, with the codes that are unchecked when it cannot be made.
const CHECKS: &[(Check, &[Code])] = &[
    (names::check, &[Code::NotOurs]),
    (processor::accelerator, &[Code::NoQemu, Code::NoKvm]),
    (processor::level, &[Code::CpuTooOld]),
    (firmware::check, &[Code::NoFirmware]),
    (budget::minimum, &[Code::BelowMinimum]),
    (budget::memory, &[Code::NoMemory]),
    (budget::disk, &[Code::NoSpace]),
    (data_root::drives, &[Code::DriveMissing]),
    (data_root::check, data_root::CODES),
    (network::bridge_length, &[Code::BadConfig]),
    (network::clashes, &[Code::BridgeTaken, Code::SubnetInUse]),
    (network::interfaces, &[Code::BridgeTaken, Code::SubnetInUse]),
    (network::leases, &[Code::StaleLease]),
    (network::dns_port::check, &[Code::PortTaken]),
    (network::docker::check, &[Code::DockerForwarding]),
    (certificates::check, &[Code::CertificateExpiring]),
    (
        secrets::check,
        &[Code::SecretsNotKept, Code::SecretsMissing],
    ),
    (access::log_daemon, &[Code::LibvirtDaemonMissing]),
    (
        shutdown::check,
        &[Code::UncleanShutdown, Code::NoStartAtBoot],
    ),
];

/// Makes every check. `observation` is `None` where libvirt could not be reached.
pub fn examine(
    purpose: Purpose,
    scope: Scope,
    system: &System,
    observation: Option<&Observation>,
) -> Vec<Finding> {
    let context = Context {
        purpose,
        scope,
        system,
        observation,
    };
    let mut findings = Vec::new();
    for (check, codes) in CHECKS {
        let found = match check(&context) {
            Ok(found) => found,
            Err(cannot) => codes.iter().map(|code| cannot.about(*code)).collect(),
        };
        for finding in found {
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
    let mut text = format!("{:8} ", format!("{}:", finding.severity));
    if let Some(node) = &finding.node
        && !finding.message.contains(node)
    {
        text += &format!("{node}: ");
    }
    text += &format!("{} [{}]", finding.message, finding.code);
    for line in &finding.evidence {
        text += &format!("\n  {line}");
    }
    text += &format!("\nfix: {}", finding.fix);
    text.replace('\n', "\n         ")
}
