//! `milner-state doctor`, and the same checks of the host for `up`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use milner_cli::{Input, Output, progress};
use milner_doctor::{Preflight, Purpose, System, describe, explain};
use milner_libvirt::Hosts;
use milner_model::document::API_VERSION;
use milner_model::{Code, Document, Error, Finding, Request, Result, Severity};
use milner_talos_api::{Live, Observer};
use milner_talos_config::Secrets;
use serde::Serialize;

use crate::diagnose;
use crate::look::{plan_on, vms};

#[derive(Serialize)]
pub struct Report {
    #[serde(rename = "apiVersion")]
    api_version: &'static str,
    kind: &'static str,
    cluster: String,
    distribution: String,
    /// The worst first.
    findings: Vec<Finding>,
}

impl Report {
    fn count(&self, severity: Severity) -> usize {
        self.findings
            .iter()
            .filter(|finding| finding.severity == severity)
            .count()
    }

    /// A node's evidence quotes its logs.
    pub fn without_evidence(mut self, is_withheld: impl Fn(&str) -> bool) -> Self {
        for finding in &mut self.findings {
            if finding.node.as_deref().is_some_and(&is_withheld) {
                finding.evidence.clear();
            }
        }
        self
    }
}

/// The report, and the looks at the host and at the nodes that it was made from.
pub struct Examination {
    pub report: Report,
    pub hosts: Result<Hosts>,
    pub live: Result<Live>,
}

pub fn run(mut doc: Document, table: bool) -> Result<Output> {
    if doc.spec.teardown {
        return Err(Error::input(
            Code::Usage,
            "a teardown has nothing to check",
            "run `just doctor`",
        ));
    }
    let report = milner_talos_api::block_on(async { Ok(examine(&mut doc).await.report) })?;
    let output = if table {
        Output::for_people(show(&crate::show::hosts(&doc.spec), &report))
    } else {
        Output::report(&report)?
    };
    let is_fault = |finding: &Finding| finding.severity != Severity::Unchecked;
    Ok(output.check(report.findings.iter().any(is_fault)))
}

/// Reads a config that was refused, if it was only for what the doctor has findings for.
pub fn read_despite(refusal: Error, input: &Input) -> Result<Document> {
    let mut doc = match milner_config::load_unvalidated(input.config.as_deref(), &input.set) {
        Ok(spec)
            if milner_doctor::stand_in_for_refusals(&spec)
                .validate()
                .is_ok() =>
        {
            Document::from(spec)
        }
        _ => return Err(refusal),
    };
    doc.narrow(input.role, &input.node)?;
    Ok(doc)
}

/// A plan that the host has been checked for. The plan's own refusals come first, and keep their
/// codes. They get the doctor's hints, which fit this distribution.
pub fn checked_plan(mut doc: Document, mut hosts: Hosts, request: &Request) -> Result<Document> {
    let system = System::read();
    milner_doctor::reach(&mut hosts, &mut doc).map_err(|error| {
        let Finding { code, fix, .. } = explain(&doc.spec.host, &system, &error);
        Error {
            code,
            hint: fix,
            ..error
        }
    })?;
    let findings =
        |doc: &Document| milner_doctor::examine(Purpose::Preflight, doc.scope(), &system, &hosts);
    let planned =
        plan_on(doc.clone(), &hosts, request).map_err(|error| with_fix(error, findings(&doc)))?;
    if !planned.spec.teardown {
        heed(milner_doctor::preflight(findings(&planned), &planned.plan))?;
    }
    Ok(planned)
}

/// A refusal with the fix of the finding that says the same, if there is one.
fn with_fix(refusal: Error, findings: Vec<Finding>) -> Error {
    for finding in findings {
        if finding.code == refusal.code && finding.message == refusal.message {
            return Error {
                hint: finding.fix,
                ..refusal
            };
        }
    }
    refusal
}

/// Warns on stderr, and fails if the plan is certain to.
fn heed(preflight: Preflight) -> Result<()> {
    for warning in &preflight.warnings {
        progress::say(describe(warning));
    }
    if !preflight.unchecked.is_empty() {
        let codes = list(&preflight.unchecked);
        progress::say(format!("not checked: {codes}; `just doctor` says why"));
    }
    Error::gather(preflight.errors)
}

async fn look_at_nodes(doc: &Document) -> Result<Live> {
    let secrets = Secrets::load(&doc.spec.cluster.secrets_dir)?;
    Observer::new(secrets)?.look(doc.scope(), |_| true).await
}

/// Checks the host, and then the nodes.
pub async fn examine(doc: &mut Document) -> Examination {
    let system = System::read();
    let mut hosts = Hosts::default();
    let reached = milner_doctor::reach(&mut hosts, doc);
    let mut findings = milner_doctor::examine(Purpose::Doctor, doc.scope(), &system, &hosts);
    let live = match &reached {
        Ok(()) => {
            for host in doc.spec.hosts() {
                findings.extend(
                    hosts
                        .failures
                        .get(&host.name)
                        .map(|error| explain(host, &system, error)),
                );
            }
            vms::dial(doc);
            let live = look_at_nodes(doc).await;
            if let Ok(live) = &live {
                findings.extend(diagnose::nodes(doc.scope(), &hosts, live).await);
            }
            live
        }
        Err(error) => {
            findings.insert(0, explain(&doc.spec.host, &system, error));
            Err(Error::failed(
                Code::NodesUnchecked,
                "libvirt does not answer",
                "see to libvirt, then run `just doctor`",
            ))
        }
    };
    if let Err(error) = &live {
        findings.push(Code::NodesUnchecked.unchecked(&error.message, &error.hint));
    }
    findings.sort_by_key(|finding| Reverse(finding.severity));
    let report = Report {
        api_version: API_VERSION,
        kind: "Findings",
        cluster: doc.spec.cluster.name.clone(),
        distribution: system.name,
        findings,
    };
    Examination {
        report,
        hosts: reached.map(|()| hosts),
        live,
    }
}

/// The report for people. What is unchecked for the same reason is shown together.
fn show(uri: &str, report: &Report) -> String {
    let mut blocks = vec![format!(
        "The cluster {} on {uri}, from {}",
        report.cluster, report.distribution
    )];
    let mut unchecked = BTreeMap::<_, Vec<Code>>::new();
    for finding in &report.findings {
        if finding.severity == Severity::Unchecked {
            let reason = (&finding.message, &finding.fix);
            unchecked.entry(reason).or_default().push(finding.code);
        } else {
            blocks.push(describe(finding));
        }
    }
    for ((reason, fix), codes) in unchecked {
        let codes = list(&codes);
        blocks.push(format!(
            "not checked: {codes}\n           {reason}\n         fix: {fix}"
        ));
    }
    blocks.push(format!(
        "Errors: {}. Warnings: {}. Not checked: {}.\n",
        report.count(Severity::Error),
        report.count(Severity::Warning),
        report.count(Severity::Unchecked)
    ));
    blocks.join("\n\n")
}

fn list(codes: &[Code]) -> String {
    let names: Vec<_> = codes.iter().map(Code::to_string).collect();
    names.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_withheld_node_loses_its_evidence() {
        let found = Finding::new(Severity::Error, Code::TalosFailed, "", "").seen(["a line"]);
        let findings = vec![found.clone().on("a"), found.clone().on("b"), found];
        let report = Report {
            api_version: "",
            kind: "",
            cluster: String::new(),
            distribution: String::new(),
            findings,
        };
        let left = report.without_evidence(|node| node == "a").findings;
        assert_eq!(
            left.iter().map(|it| it.evidence.len()).collect::<Vec<_>>(),
            [0, 1, 1]
        );
    }
}
