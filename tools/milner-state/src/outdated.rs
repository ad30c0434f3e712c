//! `milner-state outdated`: what runs, what is newer, and the next safe step.
//!
//! It has no rules of its own. A step is safe if the config, with that one edit, gets a plan that makes the upgrade.

use std::collections::BTreeSet;
use std::fmt::Display;

use milner_cli::text;
use milner_model::document::json::Header;
use milner_model::images::{ImageRef, Published, Releases};
use milner_model::{
    Code, Document, Error, KubernetesVersion, Request, Result, Spec, StepKind, TalosVersion,
};
use serde::Serialize;

use crate::{live, look};

#[derive(Serialize)]
pub struct Outdated {
    #[serde(flatten)]
    header: Header,
    talos: Report<TalosVersion>,
    kubernetes: Report<KubernetesVersion>,
}

#[derive(Serialize)]
struct Report<V> {
    /// The oldest first; `None` if no node answers.
    runs: Option<BTreeSet<V>>,
    /// The newest patch of each minor release, the oldest first; `None` if there is no telling.
    newer: Option<BTreeSet<V>>,
    next: Option<Next<V>>,
    /// Why something is unknown, or why there is no next step although something is newer.
    reasons: Vec<String>,
}

#[derive(Serialize)]
struct Next<V> {
    version: V,
    /// `None` if the config has it already.
    edit: Option<Edit>,
}

#[derive(Serialize)]
struct Edit {
    /// `FILE:LINE` of the key, or else of its table; or the file, if it has neither.
    place: String,
    line: String,
    /// The line is to be added under `[cluster]`, and replaces none.
    add: bool,
}

/// What differs between Talos and Kubernetes.
trait Version: Clone + Ord + Display {
    const KEY: &str;
    const STEP: StepKind;

    fn configured(spec: &Spec) -> Option<Self>;
    fn configure(self, spec: &mut Spec);
}

impl Version for TalosVersion {
    const KEY: &str = "talos_version";
    const STEP: StepKind = StepKind::Upgrade;

    fn configured(spec: &Spec) -> Option<Self> {
        (!spec.cluster.talos_version_is_default).then(|| spec.cluster.talos_version.clone())
    }

    fn configure(self, spec: &mut Spec) {
        spec.cluster.talos_version = self;
        spec.cluster.talos_version_is_default = false;
    }
}

impl Version for KubernetesVersion {
    const KEY: &str = "kubernetes_version";
    const STEP: StepKind = StepKind::UpgradeKubernetes;

    fn configured(spec: &Spec) -> Option<Self> {
        spec.cluster.kubernetes_version.clone()
    }

    fn configure(self, spec: &mut Spec) {
        spec.cluster.kubernetes_version = Some(self);
    }
}

pub fn find(doc: &Document) -> Result<Outdated> {
    let Some(Releases { talos, kubernetes }) = &doc.status.releases else {
        return Err(Error::input(
            Code::Usage,
            "the document lists no releases",
            "run `just outdated`, or `milner-image releases | milner-state outdated -`",
        ));
    };
    let (mut talos_runs, mut kubernetes_runs) = (BTreeSet::new(), BTreeSet::new());
    let status = live::observe(doc.clone())?.doc.status;
    if let Some(cluster) = status.cluster.as_ref().present() {
        for facts in doc.selected().filter_map(|node| cluster.facts(&node.name)) {
            let components = facts.images.components.values();
            talos_runs.insert(facts.version.clone());
            kubernetes_runs.extend(components.filter_map(ImageRef::kubernetes_version));
        }
    }
    let default = &doc.spec.cluster.talos_version;
    Ok(Outdated {
        header: Header::of("Outdated"),
        talos: report(doc, talos_runs, talos, default),
        kubernetes: report(
            doc,
            kubernetes_runs,
            kubernetes,
            &default.default_kubernetes(),
        ),
    })
}

/// `default` is what a new cluster gets where the config names no version.
fn report<V: Version>(
    doc: &Document,
    runs: BTreeSet<V>,
    published: &Published<V>,
    default: &V,
) -> Report<V> {
    let configured = V::configured(&doc.spec);
    let oldest = runs.first().or(configured.as_ref()).unwrap_or(default);
    let mut report = Report {
        runs: None,
        newer: None,
        next: None,
        reasons: Vec::new(),
    };
    match published {
        Published::Stable(all) => {
            report.newer = Some(all.iter().filter(|it| *it > oldest).cloned().collect());
        }
        Published::Unknown(reason) => report.reasons.push(reason.clone()),
    }
    if runs.is_empty() {
        let reason = format!(
            "no node answers, so this compares with {oldest}, which a new cluster would get"
        );
        report.reasons.push(reason);
        return report;
    }

    // An upgrade that is asked for, or half done, comes before another. Then come the patches of
    // the release that runs, as both projects advise, and only then the next minor release.
    let mut newer = report.newer.iter().flatten();
    let nearest = newer.find(|version| Some(*version) > runs.last());
    let mut refusal = None;
    for version in [configured.as_ref(), runs.last(), nearest]
        .into_iter()
        .flatten()
    {
        if version <= oldest {
            continue;
        }
        match check_is_planned(doc, version) {
            Ok(()) => {
                let is_configured = configured.as_ref() == Some(version);
                report.next = Some(Next {
                    version: version.clone(),
                    edit: (!is_configured).then(|| edit(&doc.spec, version)),
                });
                refusal = None;
                break;
            }
            Err(why) => refusal = Some(format!("not yet {version}: {why}")),
        }
    }
    report.reasons.extend(refusal);
    report.runs = Some(runs);
    report
}

/// Says why `just up` would not upgrade to this version, if it would not.
fn check_is_planned<V: Version>(doc: &Document, version: &V) -> Result<(), String> {
    let mut edited = Spec::clone(&doc.spec);
    version.clone().configure(&mut edited);
    let plan = match look::plan(edited.into(), &Request::Up) {
        Ok(planned) => planned.plan,
        Err(error) => return Err(format!("{}; {}", error.message, error.hint)),
    };
    if let Some(unmet) = plan.unmet.first() {
        return Err(format!("{}; {}", unmet.message, unmet.fix));
    }
    if plan.steps.iter().any(|step| step.kind == V::STEP) {
        return Ok(());
    }
    let mut why = vec!["`just up` would not upgrade".to_owned()];
    why.extend(plan.notes.clone());
    Err(why.join("; "))
}

fn edit<V: Version>(spec: &Spec, version: &V) -> Edit {
    let of_key = milner_config::place_of(spec, &format!("cluster.{}", V::KEY));
    let file = spec.files.first().map(|file| file.display().to_string());
    Edit {
        add: of_key.is_none(),
        place: of_key
            .or_else(|| milner_config::place_of(spec, "cluster"))
            .or(file)
            .unwrap_or(milner_config::DEFAULT_FILE.into()),
        line: format!("{} = \"{version}\"", V::KEY),
    }
}

pub fn show(outdated: &Outdated) -> String {
    let Outdated {
        talos, kubernetes, ..
    } = outdated;
    let mut shown = text::table([
        "\tRUNS\tNEWER\tNEXT STEP".to_owned(),
        row("Talos", talos),
        row("Kubernetes", kubernetes),
    ]);
    let mut below = Vec::new();
    below.extend(talos.reasons.iter().map(|why| format!("Talos: {why}.")));
    below.extend(
        kubernetes
            .reasons
            .iter()
            .map(|why| format!("Kubernetes: {why}.")),
    );
    if talos.next.is_some() || kubernetes.next.is_some() {
        below.push("Take one step at a time, and run `just up` after each.".into());
    }
    if !below.is_empty() {
        shown += &format!("\n{}\n", below.join("\n"));
    }
    shown
}

fn row<V: Version>(name: &str, report: &Report<V>) -> String {
    let step = match &report.next {
        None => "-".to_owned(),
        Some(Next { version, edit }) => match edit {
            None => format!("`just up`, as the config has {version}"),
            Some(edit) if edit.add => {
                format!("{}: add `{}` under [cluster]", edit.place, edit.line)
            }
            Some(edit) => format!("{}: set `{}`", edit.place, edit.line),
        },
    };
    format!(
        "{name}\t{}\t{}\t{step}",
        list(&report.runs),
        list(&report.newer)
    )
}

fn list<V: Version>(versions: &Option<BTreeSet<V>>) -> String {
    match versions {
        None => "unknown".into(),
        Some(versions) if versions.is_empty() => "none".into(),
        Some(versions) => Vec::from_iter(versions.iter().map(V::to_string)).join(", "),
    }
}
