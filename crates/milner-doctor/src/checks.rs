//! The list of checks, and their findings in words.

use milner_libvirt::Hosts;
use milner_model::{Code, Finding, Scope, Severity};
use milner_shell::in_parallel;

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
    (network::link::check, &[Code::LinkBlocked, Code::LinkMtu]),
    (network::leases, &[Code::StaleLease]),
    (network::dns_port::check, &[Code::PortTaken]),
    (network::docker::check, &[Code::DockerForwarding]),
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

/// Makes every check, on all hosts at the same time. Of several, one that does not answer is passed over.
pub fn examine(purpose: Purpose, scope: Scope, system: &System, hosts: &Hosts) -> Vec<Finding> {
    let mut contexts = Vec::new();
    for host in scope.spec.hosts().filter(|host| !host.is_retired) {
        let seen = hosts.get(&host.name).zip(scope.status.host(&host.name));
        let observation = seen.map(|(libvirt, host)| Observation { libvirt, host });
        if observation.is_some() || !scope.spec.has_several_hosts() {
            contexts.push(Context {
                purpose,
                scope: scope.on(host),
                system,
                observation,
            });
        }
    }
    let mut findings = in_parallel(&contexts, examine_host).concat();
    findings.extend(or_unchecked(
        certificates::check(scope.spec, purpose),
        &[Code::CertificateExpiring],
    ));
    findings
}

fn examine_host(context: &Context) -> Vec<Finding> {
    let Scope { spec, host, .. } = context.scope;
    let mut findings = Vec::new();
    for (check, codes) in CHECKS {
        for finding in or_unchecked(check(context), codes) {
            // The two pools' folders mostly share their faults.
            if !findings.contains(&finding) {
                findings.push(finding);
            }
        }
    }
    // They would be listed at every run, with nothing to be done about it.
    if context.purpose == Purpose::Preflight && host.remote().is_some() {
        findings.retain(|finding| finding.severity != Severity::Unchecked);
    }
    findings
        .into_iter()
        .map(|it| it.on_host(spec, &host.name))
        .collect()
}

fn or_unchecked(checked: Checked, codes: &[Code]) -> Vec<Finding> {
    checked.unwrap_or_else(|cannot| codes.iter().map(|code| cannot.about(*code)).collect())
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
