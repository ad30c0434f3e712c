//! What a node waits for. Its services say that it waits; its log, which also holds what has passed, says why.

use milner_core::{Finding, Node, Severity};
use milner_plan::cluster::{Cluster, Facts};
use milner_plan::nodes;

use crate::code;
use crate::pull::lasting_errors;
use crate::scrub::quote;

const QUOTED: usize = 3;
/// A service is in this state while Talos pulls its image. etcd also is while it waits to join.
const PREPARING: &str = "Running pre state";
const ETCD_WAITS: &str = "etcd is waiting to join the cluster";

#[derive(Clone, Debug, PartialEq)]
enum Cause {
    Dns,
    TimeSync,
    ImagePull,
    Quorum,
    Cni,
    Extension(String),
    Unknown,
}

pub(crate) struct Stall<'a> {
    cause: Cause,
    lines: Vec<&'a str>,
}

fn matching<'a>(log: &'a str, texts: &[&str]) -> Vec<&'a str> {
    log.lines().filter(|line| texts.iter().any(|text| line.contains(text))).collect()
}

/// Lookups fail in every boot until the lease is there, so only the latest line counts.
fn or_dns(cause: Cause, lines: Vec<&str>) -> Stall<'_> {
    let is_lookup = |line: &&str| line.contains("failed looking up") || line.contains(": lookup ");
    Stall { cause: if lines.last().is_some_and(is_lookup) { Cause::Dns } else { cause }, lines }
}

pub(crate) fn pull(errors: Vec<&str>) -> Option<Stall<'_>> {
    (!errors.is_empty()).then(|| or_dns(Cause::ImagePull, errors))
}

fn time<'a>(facts: &Facts, log: &'a str) -> Option<Stall<'a>> {
    let waits = facts.waiting.values().any(|message| message.contains("time sync"))
        || facts.unmet.iter().any(|condition| condition.starts_with("time:"));
    waits.then(|| or_dns(Cause::TimeSync, matching(log, &["time query error", "failed looking up"])))
}

fn talos_image<'a>(facts: &Facts, log: &'a str) -> Option<Stall<'a>> {
    let prepares = |service: &str| {
        facts.waiting.get(service).is_some_and(|it| it.contains(PREPARING) || it.contains("failed to pull image"))
    };
    let errors = lasting_errors(log.lines());
    if ["installing", "upgrading"].contains(&facts.stage.as_str()) {
        pull(errors)
    } else if prepares("kubelet") {
        Some(or_dns(Cause::ImagePull, errors))
    } else {
        // etcd has its image by the time it says that it waits.
        pull(errors).filter(|_| prepares("etcd") && !log.contains(ETCD_WAITS))
    }
}

/// The kubelet pulls the images of the API server and the CNI.
fn pod_image(log: &str) -> Option<Stall<'_>> {
    let errors = matching(log, &["ErrImagePull", "ImagePullBackOff"]);
    pull(errors.into_iter().filter(|line| line.contains("kube-system")).collect())
}

pub(crate) fn of<'a>(cluster: &'a Cluster, node: &Node, log: &'a str) -> Stall<'a> {
    let stall = |cause, texts: &[&str]| Stall { cause, lines: matching(log, texts) };
    let Some(facts) = cluster.facts(&node.name) else {
        return stall(Cause::Unknown, &[]);
    };
    let has_quorum = cluster.members().is_some();
    let is_up = ["booting", "running"].contains(&facts.stage.as_str());
    let is_joining = facts.etcd.is_some() && !cluster.is_healthy_member(&node.name);
    let quorum = || {
        let cause = if has_quorum { Cause::Unknown } else { Cause::Quorum };
        (is_up && (is_joining || !has_quorum)).then(|| stall(cause, &[ETCD_WAITS, "service[etcd]", "etcd: "]))
    };
    // What the Node says matters only once all below it is well.
    let kube_node =
        cluster.kube_node(&node.name).filter(|it| is_up && facts.api_trouble.is_none() && it.boot_id == facts.boot_id);
    let trouble = kube_node.map(|it| it.trouble.as_deref());
    let lacks_a_pod = facts.api_trouble.is_some() || trouble.flatten().is_some() || nodes::lacks_a_component(facts);
    let pods = || pod_image(log).filter(|_| lacks_a_pod);
    let cni = || {
        trouble.flatten().filter(|it| nodes::is_about_cni(it)).map(|it| Stall { cause: Cause::Cni, lines: vec![it] })
    };
    let extension = || {
        let service = facts.waiting.keys().find(|service| service.starts_with("ext-") && trouble == Some(None))?;
        Some(stall(Cause::Extension(service.clone()), &[&format!("service[{service}]")]))
    };
    (time(facts, log).or_else(|| talos_image(facts, log)).or_else(quorum).or_else(pods).or_else(cni))
        .or_else(extension)
        .unwrap_or_else(|| stall(Cause::Unknown, &["[talos]"]))
}

impl Stall<'_> {
    pub fn finding(&self, name: &str, symptom: &str) -> Finding {
        let outside = "`just doctor` checks that the host forwards the node's traffic";
        let (code, awaited, fix) = match &self.cause {
            Cause::Dns => (
                code::NO_DNS,
                "DNS".to_owned(),
                "the node asks the host, so check the host's resolver, or patch in other nameservers".into(),
            ),
            Cause::TimeSync => (
                code::NO_TIME_SYNC,
                "time sync".into(),
                format!("Talos needs NTP: let UDP port 123 out, or patch machine.time.servers; {outside}"),
            ),
            Cause::ImagePull => (
                code::IMAGE_PULL,
                "an image pull".into(),
                format!("check the image's name, the registry and any mirror; {outside}"),
            ),
            Cause::Quorum => (
                code::NO_QUORUM,
                "etcd's quorum".into(),
                "most control planes must run: `just up` starts them, and `just restore ARCHIVE` replaces lost ones"
                    .into(),
            ),
            Cause::Cni => (
                code::NO_CNI,
                "a CNI".into(),
                "`kubectl -n kube-system get pods` shows its pods; if there are none, add a CNI to cluster.manifests"
                    .into(),
            ),
            Cause::Extension(service) => (
                code::EXTENSION_WAITING,
                format!("the extension service {service}"),
                format!(
                    "give it what it waits for, or drop it from image.extensions; `just logs {name} {service}` shows its log"
                ),
            ),
            Cause::Unknown => (code::NOT_READY, String::new(), advice(name, symptom)),
        };
        let symptom = quote(symptom);
        let message = match self.cause {
            Cause::Unknown => format!("{name} is not ready: {symptom}"),
            _ => format!("{name} waits for {awaited}: {symptom}"),
        };
        let latest = self.lines.iter().skip(self.lines.len().saturating_sub(QUOTED));
        Finding::new(Severity::Warning, code, message, fix).on(name).seen(latest.map(quote))
    }
}

/// Where to look, when only the symptom is known.
pub fn advice(name: &str, symptom: &str) -> String {
    if symptom.contains("Talos does not answer") {
        let console = crate::vm::console_hint(name);
        format!("`just doctor` says how far it got, and {console}; `just replace {name}` restarts a hung node")
    } else if symptom.contains("has not set the label") {
        "a kubelet may not set every label, and one refusal fails them all: move it from the patch to `labels`".into()
    } else {
        format!("`just logs {name}` shows its log, and `just logs {name} kubelet` the kubelet's")
    }
}
