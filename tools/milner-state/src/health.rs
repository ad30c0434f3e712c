//! `milner-state health`. Whatever keeps it from seeing the cluster is a reason too, and never a failure.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::time::{Duration, Instant};

use milner_cli::{Input, Output, progress};
use milner_libvirt::Hosts;
use milner_model::cluster::{Cluster, Member, Stage};
use milner_model::document::json::Header;
use milner_model::host::Folder;
use milner_model::{
    Code, Document, Error, HostStatus, Layer, Node, Result, Size, readiness, settings,
};
use milner_plan::quorum;
use milner_talos_api::kubernetes::Api;
use milner_talos_api::{Live, Observer};
use milner_talos_config::{SECRETS_FILE, Secrets};
use serde::Serialize;

use crate::backups::Last;
use crate::look::vms;

/// sshd shuts out a source that connects more often and never logs in.
const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
const CALL_LIMIT: Duration = Duration::from_secs(4);
/// Or a twentieth of the file system, where that is less.
const LEAST_FREE: Size = Size::gib(1);

#[derive(clap::Args)]
pub struct Options {
    /// Look again until the cluster is healthy or --timeout has passed
    #[arg(long)]
    wait: bool,
}

#[derive(Serialize)]
pub struct Health {
    #[serde(flatten)]
    header: Header,
    cluster: String,
    pub healthy: bool,
    /// All the reasons in one line, for a monitor that shows only that.
    reason: Option<String>,
    reasons: Vec<Reason>,
}

impl Health {
    /// Looks once.
    pub fn of(doc: &Document) -> Self {
        Self::with(
            doc,
            examine(doc.clone()).unwrap_or_else(|error| vec![error.into()]),
        )
    }

    fn with(doc: &Document, reasons: Vec<Reason>) -> Self {
        let messages: Vec<&str> = reasons
            .iter()
            .map(|reason| reason.message.as_str())
            .collect();
        Self {
            header: Header::of("Health"),
            cluster: doc.spec.cluster.name.clone(),
            healthy: reasons.is_empty(),
            reason: (!reasons.is_empty()).then(|| messages.join("; ")),
            reasons,
        }
    }

    /// Looks until the cluster is healthy, or the time is up.
    pub fn awaited(doc: &Document, limit: Duration) -> Self {
        let (began, mut told) = (Instant::now(), BTreeSet::new());
        loop {
            let health = Self::of(doc);
            if health.healthy || began.elapsed() > limit {
                return health;
            }
            for Reason {
                code,
                node,
                message,
            } in health.reasons
            {
                if told.insert((code, node)) {
                    progress::say(format!("waiting: {message}"));
                }
            }
            std::thread::sleep(BETWEEN_LOOKS);
        }
    }

    pub fn show(&self) -> String {
        let verdict = if self.healthy {
            "is healthy."
        } else {
            "is not healthy:"
        };
        let mut text = format!("The cluster {} {verdict}\n", self.cluster);
        for reason in &self.reasons {
            text += &format!("  {}\n", reason.message);
        }
        text
    }
}

#[derive(Debug, Serialize)]
struct Reason {
    code: Code,
    node: Option<String>,
    message: String,
}

impl Reason {
    fn new(code: Code, message: impl Display) -> Self {
        Self {
            code,
            node: None,
            message: message.to_string(),
        }
    }

    fn on(code: Code, node: &str, message: impl Display) -> Self {
        Self {
            node: Some(node.to_owned()),
            ..Self::new(code, format!("{node}: {message}"))
        }
    }
}

impl From<Error> for Reason {
    fn from(error: Error) -> Self {
        Self::new(error.code, error.message)
    }
}

pub fn run(doc: &Document, input: &Input, options: &Options, table: bool) -> Result<Output> {
    let mut health = if options.wait {
        Health::awaited(doc, input.timeout)
    } else {
        Health::of(doc)
    };
    // No wait mends this, and it does not hold up `just start`.
    if let Some(message) = Last::staleness(&doc.spec) {
        health.reasons.push(Reason::new(Code::BackupStale, message));
        health = Health::with(doc, health.reasons);
    }
    let output = if table {
        Output::for_people(health.show())
    } else {
        Output::report(&health)?
    };
    Ok(output.check(!health.healthy))
}

fn examine(mut doc: Document) -> Result<Vec<Reason>> {
    Hosts::look(&mut doc)?;
    let mut reasons = Vec::from_iter(doc.status.host_errors().map(Reason::from));
    for (here, host) in doc.scope().each_host() {
        for reason in of_drives(host) {
            reasons.push(Reason {
                message: here.about_host(reason.message),
                ..reason
            });
        }
    }

    vms::dial(&mut doc);
    for vm in doc
        .scope()
        .selected_vms()
        .filter(|vm| !doc.status.answers_ssh(&vm.name))
    {
        reasons.push(of_vm(&doc, vm).unwrap_or(Reason::on(
            Code::NoSsh,
            &vm.name,
            "it does not answer on SSH",
        )));
    }
    if doc.selected().next().is_none() {
        return Ok(reasons);
    }
    let Some(secrets) = Secrets::load(&doc.spec.cluster.secrets_dir)? else {
        let file = doc.spec.cluster.secrets_dir.join(SECRETS_FILE);
        reasons.extend(doc.selected().filter_map(|node| of_vm(&doc, node)));
        reasons.push(Reason::new(
            Code::NoSecrets,
            format!("{} is missing", file.display()),
        ));
        return Ok(reasons);
    };
    reasons.extend(milner_talos_api::block_on(of_cluster(&doc, &secrets))?);
    Ok(reasons)
}

async fn of_cluster(doc: &Document, secrets: &Secrets) -> Result<Vec<Reason>> {
    let observer = Observer::new(Some(secrets.clone()))?;
    let live = observer
        .look(doc.scope(), |name| doc.is_selected(name))
        .await?;
    let mut reasons = Vec::new();
    for node in doc.selected() {
        reasons.extend(of_vm(doc, node).or(of_node(&live.cluster, node)));
        reasons.extend(of_volumes(&live.cluster, node));
    }
    reasons.extend(of_members(doc, &live.cluster));
    reasons.extend(of_alarms(&live).await);
    reasons.extend(of_vip(doc, &live, secrets).await?);
    Ok(reasons)
}

fn of_drives(host: &HostStatus) -> Vec<Reason> {
    let mut reasons = Vec::new();
    for folder in host.record.pools.keys() {
        reasons.extend(host.check_drive(folder).err().map(Reason::from));
    }
    // On a full drive a guest runs on until its next write, and libvirt then pauses it.
    let mut seen_mounts = BTreeSet::new();
    for path in host.record.folders() {
        if let Some(Folder {
            file_system: Some(system),
            free: Some(free),
            unmounted: None,
            ..
        }) = host.folders.get(path)
            && free.0 < LEAST_FREE.0.min(system.size.0 / 20)
            && seen_mounts.insert(&system.mount)
        {
            let mount = system.mount.display();
            let message = format!(
                "the disks' file system at {mount} has only {} free",
                free.rounded()
            );
            reasons.push(Reason::new(Code::NoSpace, message));
        }
    }
    reasons
}

fn of_volumes(cluster: &Cluster, node: &Node) -> Vec<Reason> {
    let mut reasons = Vec::new();
    for (volume, error) in cluster
        .facts(&node.name)
        .iter()
        .flat_map(|facts| &facts.unmounted)
    {
        let mut message = format!("its volume {volume} is not mounted");
        if let Some(error) = error {
            message += &format!(": {}", milner_diagnose::scrub(error));
        }
        reasons.push(Reason::on(Code::VolumeNotMounted, &node.name, message));
    }
    reasons
}

fn of_vm(doc: &Document, node: &Node) -> Option<Reason> {
    let state = doc.status.not_running(&node.name)?;
    Some(Reason::on(
        Code::VmNotRunning,
        &node.name,
        format!("its VM is {state}"),
    ))
}

/// The lowest layer that is not well. While Talos boots, the layers above it are bound not to be.
fn of_node(cluster: &Cluster, node: &Node) -> Option<Reason> {
    let ailment = match cluster.facts(&node.name) {
        Some(facts) if facts.stage != Stage::Running => {
            Layer::Stage(facts.stage).on(cluster, &node.name)
        }
        _ => readiness::ailment(cluster, node)?,
    };
    Some(Reason::on(ailment.layer.code(), &node.name, ailment))
}

fn of_members(doc: &Document, cluster: &Cluster) -> Vec<Reason> {
    let Some(members) = cluster.members() else {
        return vec![Reason::new(
            Code::NoQuorum,
            "no control plane has an etcd with a leader",
        )];
    };
    let mut reasons = Vec::new();
    for Member { id, name, .. } in members {
        // A member that the config names has a reason of its own, if it is selected.
        if doc.spec.node(name).is_none() && !cluster.is_healthy_member(name) {
            let message = format!("the etcd member {id:016x} ({name:?}) does not answer");
            reasons.push(Reason::new(Code::EtcdUnhealthy, message));
        }
    }
    reasons.extend(quorum::check_one_cluster(cluster).err().map(Reason::from));
    reasons
}

/// An etcd that is out of space passes every other check, and takes no write.
async fn of_alarms(live: &Live) -> Option<Reason> {
    let (name, _) = live.cluster.member_lists().next()?;
    let errors = live.client(name)?.etcd_status().await.ok()?.errors;
    (!errors.is_empty()).then(|| {
        Reason::new(
            Code::EtcdAlarm,
            format!("etcd reports: {}", errors.join("; ")),
        )
    })
}

/// An endpoint outside the subnet is the user's to provide, and is not dialled.
async fn of_vip(doc: &Document, live: &Live, secrets: &Secrets) -> Result<Option<Reason>> {
    let Some(current) = live
        .cluster
        .settings
        .as_ref()
        .filter(|_| live.api.is_some())
    else {
        return Ok(None);
    };
    let server = settings::server(doc.scope(), current);
    if server.ip().is_none() || server.ip() != current.vip {
        return Ok(None);
    }
    let outcome = Api::new(&server.to_string(), secrets)?
        .with_timeout(CALL_LIMIT)
        .ready()
        .await;
    Ok(outcome.err().map(|error| {
        Reason::new(
            Code::VipUnreachable,
            format!("the VIP does not answer: {error}"),
        )
    }))
}

#[cfg(test)]
mod tests {
    use milner_model::cluster::{Condition, Etcd, Facts, KubeNode, Kubernetes, Talos};

    use super::*;

    const CP: &str = "milner-cp-1";

    fn member(name: &str) -> Member {
        Member {
            id: 1,
            name: name.into(),
            ip: None,
            learner: false,
        }
    }

    fn codes(spoil: fn(&mut Facts, &mut KubeNode)) -> Vec<String> {
        let doc =
            Document::from(milner_config::from_text("workers.count = 0", "/".as_ref()).unwrap());
        let (boot_id, members) = (Some("boot".to_owned()), Some(vec![member(CP)]));
        let etcd = Some(Etcd {
            members,
            ..Etcd::default()
        });
        let mut facts = Facts {
            stage: Stage::Running,
            boot_id: boot_id.clone(),
            etcd,
            ..Facts::default()
        };
        let mut node = KubeNode {
            boot_id,
            ..KubeNode::default()
        };
        spoil(&mut facts, &mut node);
        let cluster = Cluster {
            has_secrets: true,
            nodes: [(CP.into(), Talos::Ours(facts))].into(),
            kubernetes: Ok(Kubernetes {
                nodes: [(CP.into(), node)].into(),
                ..Kubernetes::default()
            }),
            settings: None,
        };
        let reasons = of_node(&cluster, &doc.spec.nodes[0])
            .into_iter()
            .chain(of_members(&doc, &cluster));
        reasons.map(|reason| reason.code.to_string()).collect()
    }

    #[test]
    fn each_layer_has_its_own_code() {
        assert_eq!(codes(|_, _| {}), [""; 0]);
        assert_eq!(
            codes(|facts, _| facts.stage = Stage::Booting),
            ["talos-not-running"]
        );
        assert_eq!(
            codes(|facts, _| facts.unmet.push(Condition {
                name: "time".into(),
                reason: "not in sync".into()
            })),
            ["talos-not-ready"]
        );
        assert_eq!(
            codes(|facts, _| drop(facts.waiting.insert("cri".into(), "failed".into()))),
            ["talos-not-ready"]
        );
        assert_eq!(
            codes(|facts, _| facts.etcd = Some(Etcd::default())),
            ["etcd-unhealthy", "no-quorum"]
        );
        assert_eq!(
            codes(|facts, _| facts.api_trouble = Some("refused".into())),
            ["api-not-ready"]
        );
        assert_eq!(
            codes(|_, node| node.trouble = Some("cni plugin not initialized".into())),
            ["node-not-ready"]
        );
        assert_eq!(
            codes(|_, node| node.cordoned_by_talos = true),
            ["node-not-ready"]
        );
        let with_a_ghost = |facts: &mut Facts, _: &mut KubeNode| {
            facts.etcd = Some(Etcd {
                members: Some(vec![member(CP), member("gone")]),
                ..Etcd::default()
            });
        };
        assert_eq!(codes(with_a_ghost), ["etcd-unhealthy"]);
    }
}
