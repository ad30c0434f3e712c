//! `milner-state doctor`, and the same checks of the host for `up`.

use std::collections::BTreeMap;

use milner_client::{Live, Observer};
use milner_core::document::API_VERSION;
use milner_core::pipe::{Input, Output};
use milner_core::{Document, Error, Finding, Result, Severity, config};
use milner_doctor::{Code, Sight, System};
use milner_machine::Secrets;
use serde::Serialize;

use crate::plan::{Aim, plan_on};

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
    /// A node's evidence quotes its logs.
    pub fn without_evidence(mut self, is_withheld: impl Fn(&str) -> bool) -> Self {
        for finding in self.findings.iter_mut().filter(|it| it.node.as_deref().is_some_and(&is_withheld)) {
            finding.evidence.clear();
        }
        self
    }
}

pub struct Examination {
    pub report: Report,
    pub sight: Result<Sight>,
    pub live: Result<Live>,
}

/// Reads a config that was refused, if it was only for what the doctor has findings for.
pub fn read_despite(refusal: Error, input: &Input) -> Result<Document> {
    let doc = config::load_unvalidated(input.config.as_deref(), &input.set).ok();
    let mut doc = doc.filter(|doc| milner_doctor::stand_in_for_refusals(doc).validate().is_ok()).ok_or(refusal)?;
    doc.narrow(input.role, &input.node)?;
    Ok(doc)
}

/// A plan that the host has been checked for. The plan's own refusals come first, and keep their codes.
pub fn plan(mut doc: Document, aim: &Aim) -> Result<Document> {
    let system = System::read();
    let with_fix =
        |doc: &Document, error: Error| Error { hint: milner_doctor::explain(doc, &system, &error).fix, ..error };
    let sight = milner_doctor::reach(&mut doc).map_err(|error| with_fix(&doc, error))?;
    let plan = plan_on(doc.clone(), &sight.host, aim).map_err(|error| {
        let findings = milner_doctor::examine(&doc, &system, Some(&sight));
        let same = findings.into_iter().find(|it| it.code == error.code && it.message == error.message);
        Error { hint: same.map_or(error.hint, |it| it.fix), ..error }
    })?;
    if !plan.teardown {
        milner_doctor::preflight(&plan, &system, &sight)?;
    }
    Ok(plan)
}

fn unseen(reason: &str, fix: &str) -> Error {
    Error::failed(Code::NodesUnchecked.name(), reason, fix)
}

async fn look(doc: &Document) -> Result<Live> {
    Observer::new(Secrets::load(&doc.cluster.secrets_dir)?)?.look(doc, |_| true).await
}

pub fn run(mut doc: Document, table: bool) -> Result<Output> {
    if doc.teardown {
        return Err(Error::input("usage", "a teardown has nothing to check", "run `just doctor`"));
    }
    let report = milner_client::block_on(async { Ok(examine(&mut doc).await.report) })?;
    let found = report.findings.iter().any(|finding| finding.severity != Severity::Unchecked);
    Ok(if table { Output::text(show(&doc, &report)) } else { Output::json(&report)? }.check(found))
}

pub async fn examine(doc: &mut Document) -> Examination {
    let system = System::read();
    let sight = milner_doctor::reach(doc);
    let mut findings = Vec::from_iter(sight.as_ref().err().map(|error| milner_doctor::explain(doc, &system, error)));
    findings.extend(milner_doctor::examine(doc, &system, sight.as_ref().ok()));
    let live = match &sight {
        Ok(_) => look(doc).await,
        Err(_) => Err(unseen("libvirt does not answer", "see to libvirt, then run `just doctor`")),
    };
    match (&sight, &live) {
        (Ok(sight), Ok(live)) => findings.extend(crate::diagnose::nodes(doc, &sight.libvirt, &sight.host, live).await),
        (_, Err(error)) | (Err(error), _) => findings.push(Code::NodesUnchecked.unchecked(&error.message, &error.hint)),
    }
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    let (cluster, distribution) = (doc.cluster.name.clone(), system.name);
    Examination {
        report: Report { api_version: API_VERSION, kind: "Findings", cluster, distribution, findings },
        sight,
        live,
    }
}

fn show(doc: &Document, report: &Report) -> String {
    let of = |severity| report.findings.iter().filter(move |finding| finding.severity == severity);
    let mut blocks = vec![format!("The cluster {} on {}, from {}", report.cluster, doc.host.uri, report.distribution)];
    blocks.extend(of(Severity::Error).chain(of(Severity::Warning)).map(milner_doctor::describe));
    let mut reasons = BTreeMap::<_, Vec<&str>>::new();
    for finding in of(Severity::Unchecked) {
        reasons.entry((&finding.message, &finding.fix)).or_default().push(&finding.code);
    }
    blocks.extend(reasons.into_iter().map(|((reason, fix), codes)| {
        format!("not checked: {}\n           {reason}\n         fix: {fix}", codes.join(", "))
    }));
    let [errors, warnings, unchecked] =
        [Severity::Error, Severity::Warning, Severity::Unchecked].map(|it| of(it).count());
    blocks.push(format!("Errors: {errors}. Warnings: {warnings}. Not checked: {unchecked}.\n"));
    blocks.join("\n\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_in_the_docs_has_every_code_once_and_no_other() {
        let rows = include_str!("../../../docs/findings.md").lines().skip_while(|line| !line.starts_with("| Code |"));
        let rows = rows.skip(2).take_while(|line| line.starts_with('|'));
        let mut documented: Vec<&str> = rows.map(|row| row.split('`').nth(1).unwrap()).collect();
        let of_nodes = milner_ladder::CODES.iter().copied();
        let mut real: Vec<&str> = Code::ALL.iter().map(|code| code.name()).chain(of_nodes).collect();
        documented.sort_unstable();
        real.sort_unstable();
        assert_eq!(documented, real);
    }

    #[test]
    fn only_a_withheld_node_loses_its_evidence() {
        let found = milner_core::Finding::new(milner_core::Severity::Error, "talos-failed", "", "").seen(["a line"]);
        let findings = vec![found.clone().on("a"), found.clone().on("b"), found];
        let report =
            super::Report { api_version: "", kind: "", cluster: String::new(), distribution: String::new(), findings };
        let left = report.without_evidence(|node| node == "a").findings;
        assert_eq!(left.iter().map(|it| it.evidence.len()).collect::<Vec<_>>(), [0, 1, 1]);
    }
}
