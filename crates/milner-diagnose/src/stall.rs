//! What a node waits for. Its services say that it waits; its log, which also holds what has passed, says why.

use milner_model::cluster::{Cluster, Facts};
use milner_model::{Code, Finding, Layer, Node, Obstacle, readiness};

use crate::console::console_hint;
use crate::lines::{quote_last, says};
use crate::pull::lasting_errors;
use crate::scrub::quote;

const QUOTED: usize = 3;
/// A service is in this state while Talos pulls its image. etcd also is while it waits to join.
const PREPARING: &str = "Running pre state";
const ETCD_WAITS: &str = "etcd is waiting to join the cluster";

enum Cause {
    Dns,
    TimeSync,
    ImagePull,
    Quorum,
    Learner,
    Cni,
    Extension(String),
    Unknown,
}

pub(crate) struct Stall<'a> {
    cause: Cause,
    lines: Vec<&'a str>,
}

/// The lowest cause that the facts and the log show.
pub(crate) fn of<'a>(cluster: &'a Cluster, node: &Node, log: &'a str) -> Stall<'a> {
    let Some(facts) = cluster.facts(&node.name) else {
        return Stall::quoting(Cause::Unknown, log, &[]);
    };
    time_sync(facts, log)
        .or_else(|| talos_image(facts, log))
        .or_else(|| etcd(cluster, node, facts, log))
        .or_else(|| kubernetes(cluster, node, facts, log))
        .unwrap_or_else(|| Stall::quoting(Cause::Unknown, log, &["[talos]"]))
}

pub(crate) fn pull(errors: Vec<&str>) -> Option<Stall<'_>> {
    if errors.is_empty() {
        return None;
    }
    Some(Stall::new(Cause::ImagePull, errors).or_dns())
}

fn time_sync<'a>(facts: &Facts, log: &'a str) -> Option<Stall<'a>> {
    let mut messages = facts.waiting.values();
    let is_awaited = messages.any(|message| message.contains("time sync"));
    if !is_awaited && facts.unmet.iter().all(|condition| condition.name != "time") {
        return None;
    }
    let errors = ["time query error", "failed looking up"];
    Some(Stall::quoting(Cause::TimeSync, log, &errors).or_dns())
}

/// Talos itself pulls the installer, the kubelet and etcd.
fn talos_image<'a>(facts: &Facts, log: &'a str) -> Option<Stall<'a>> {
    let errors = lasting_errors(log.lines());
    if facts.stage.is_installing() {
        pull(errors)
    } else if is_preparing(facts, "kubelet") {
        Some(Stall::new(Cause::ImagePull, errors).or_dns())
    } else if is_preparing(facts, "etcd") && !log.contains(ETCD_WAITS) {
        // etcd has its image by the time it says that it waits.
        pull(errors)
    } else {
        None
    }
}

fn is_preparing(facts: &Facts, service: &str) -> bool {
    let message = facts.waiting.get(service);
    message.is_some_and(|message| says(message, &[PREPARING, "failed to pull image"]))
}

fn etcd<'a>(cluster: &Cluster, node: &Node, facts: &Facts, log: &'a str) -> Option<Stall<'a>> {
    let is_joining = facts.etcd.is_some() && !cluster.is_healthy_member(&node.name);
    let cause = match cluster.members() {
        _ if !facts.stage.is_up() => return None,
        None => Cause::Quorum,
        Some(_) if cluster.is_learner(node) => Cause::Learner,
        Some(_) if is_joining => Cause::Unknown,
        Some(_) => return None,
    };
    Some(Stall::quoting(
        cause,
        log,
        &[ETCD_WAITS, "service[etcd]", "etcd: "],
    ))
}

fn kubernetes<'a>(
    cluster: &'a Cluster,
    node: &Node,
    facts: &Facts,
    log: &'a str,
) -> Option<Stall<'a>> {
    // What the Node says matters only once all below it is well.
    let is_well_below = facts.stage.is_up() && facts.api_trouble.is_none();
    let kube_node = cluster
        .kube_node(&node.name)
        .filter(|kube_node| is_well_below && kube_node.boot_id == facts.boot_id);
    let is_troubled = kube_node.is_some_and(|kube_node| kube_node.trouble.is_some());
    let lacks_a_pod = facts.api_trouble.is_some() || is_troubled || facts.lacks_a_component();
    if lacks_a_pod && let Some(stall) = pod_image(log) {
        return Some(stall);
    }
    match &kube_node?.trouble {
        Some(trouble) if readiness::is_about_cni(trouble) => {
            Some(Stall::new(Cause::Cni, vec![trouble]))
        }
        Some(_) => None,
        None => extension(facts, log),
    }
}

/// The kubelet pulls the images of the API server and the CNI.
fn pod_image(log: &str) -> Option<Stall<'_>> {
    let is_error = |line: &&str| {
        says(line, &["ErrImagePull", "ImagePullBackOff"]) && line.contains("kube-system")
    };
    pull(log.lines().filter(is_error).collect())
}

fn extension<'a>(facts: &Facts, log: &'a str) -> Option<Stall<'a>> {
    let service = facts.waiting.keys().find(|id| id.starts_with("ext-"))?;
    let cause = Cause::Extension(service.clone());
    Some(Stall::quoting(
        cause,
        log,
        &[&format!("service[{service}]")],
    ))
}

impl<'a> Stall<'a> {
    fn new(cause: Cause, lines: Vec<&'a str>) -> Self {
        Self { cause, lines }
    }

    /// With the lines of `log` that hold any of these texts.
    fn quoting(cause: Cause, log: &'a str, texts: &[&str]) -> Self {
        let lines = log.lines().filter(|line| says(line, texts));
        Self::new(cause, lines.collect())
    }

    /// Lookups fail in every boot until the lease is there, so only the latest line counts.
    fn or_dns(mut self) -> Self {
        if let Some(line) = self.lines.last()
            && says(line, &["failed looking up", ": lookup "])
        {
            self.cause = Cause::Dns;
        }
        self
    }

    pub fn finding(&self, name: &str, symptom: &Obstacle) -> Finding {
        const FORWARDING: &str = "`just doctor` checks that the host forwards the node's traffic";
        let layer = quote(symptom.layer.to_string());
        let waits_for = |awaited: &str| format!("{name} waits for {awaited}: {layer}");
        let finding = match &self.cause {
            Cause::Dns => Code::NoDns.warning(
                waits_for("DNS"),
                "the node asks the host, so check the host's resolver, or patch in other \
                 nameservers",
            ),
            Cause::TimeSync => Code::NoTimeSync.warning(
                waits_for("time sync"),
                format!(
                    "Talos needs NTP: let UDP port 123 out, or patch machine.time.servers; \
                     {FORWARDING}"
                ),
            ),
            Cause::ImagePull => Code::ImagePull.warning(
                waits_for("an image pull"),
                format!("check the image's name, the registry and any mirror; {FORWARDING}"),
            ),
            Cause::Quorum => Code::NoQuorum.warning(
                waits_for("etcd's quorum"),
                "most control planes must run: `just up` starts them, and `just restore ARCHIVE` \
                 replaces lost ones",
            ),
            Cause::Learner => Code::EtcdUnhealthy.warning(
                waits_for("its promotion from learner to voter"),
                format!(
                    "Talos promotes a learner only in the ten minutes after it has joined, and \
                     never after a restart; `just rebuild {name}` has it join anew"
                ),
            ),
            Cause::Cni => Code::NoCni.warning(
                waits_for("a CNI"),
                "`kubectl -n kube-system get pods` shows its pods; if there are none, add a CNI \
                 under [charts] or to cluster.manifests",
            ),
            Cause::Extension(service) => Code::ExtensionWaiting.warning(
                waits_for(&format!("the extension service {service}")),
                format!(
                    "give it what it waits for, or drop it from image.extensions; \
                     `just logs {name} {service}` shows its log"
                ),
            ),
            Cause::Unknown => Code::NotReady.warning(
                format!("{name} is not ready: {}", quote(symptom.to_string())),
                advice(name, symptom),
            ),
        };
        finding.on(name).seen(quote_last(QUOTED, &self.lines))
    }
}

/// Where to look, when only the symptom is known.
pub fn advice(name: &str, symptom: &Obstacle) -> String {
    match symptom.layer {
        Layer::Answer => format!(
            "`just doctor` says how far it got, and {}; `just replace {name}` restarts a hung node",
            console_hint(name)
        ),
        Layer::Label(_) => "a kubelet may not set every label, and one refusal fails them all: \
                            move it from the patch to `labels`"
            .into(),
        _ => format!(
            "`just logs {name}` shows its log, and `just logs {name} kubelet` the kubelet's"
        ),
    }
}
