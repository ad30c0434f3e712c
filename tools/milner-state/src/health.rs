//! `milner-state health`. Whatever keeps it from seeing the cluster is a reason too, and never a failure.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::{Duration, Instant};

use milner_client::kubernetes::Api;
use milner_client::{Live, Observer};
use milner_core::document::API_VERSION;
use milner_core::pipe::{Input, Output};
use milner_core::{Document, Error, Node, Result, Role, Size, VmState, progress};
use milner_ladder::code;
use milner_machine::{SECRETS_FILE, Secrets};
use milner_plan::cluster::{Cluster, RUNNING, Talos};
use milner_plan::{Host, nodes, pools, quorum, settings};
use serde::Serialize;

use crate::live;

const BETWEEN_LOOKS: Duration = Duration::from_millis(500);
const CALL_LIMIT: Duration = Duration::from_secs(4);
/// Or a twentieth of the file system, where that is less.
const LEAST_FREE: Size = Size::gib(1);
const CORE_SERVICES: [&str; 7] = ["apid", "containerd", "cri", "etcd", "kubelet", "machined", "trustd"];

#[derive(clap::Args)]
pub struct Options {
    /// Look again until the cluster is healthy or --timeout has passed
    #[arg(long)]
    wait: bool,
}

#[derive(Serialize)]
struct Health<'a> {
    #[serde(rename = "apiVersion")]
    api_version: &'a str,
    kind: &'a str,
    cluster: &'a str,
    healthy: bool,
    /// All the reasons in one line, for a monitor that shows only that.
    reason: Option<String>,
    reasons: &'a [Reason],
}

#[derive(Debug, Serialize)]
struct Reason {
    code: String,
    node: Option<String>,
    message: String,
}

impl Reason {
    fn new(code: &str, message: impl Display) -> Self {
        Self { code: code.to_owned(), node: None, message: message.to_string() }
    }

    fn on(code: &str, node: &str, message: impl Display) -> Self {
        Self { node: Some(node.to_owned()), ..Self::new(code, format!("{node}: {message}")) }
    }
}

impl From<Error> for Reason {
    fn from(error: Error) -> Self {
        Self::new(&error.code, error.message)
    }
}

pub fn run(doc: Document, input: &Input, options: &Options, table: bool) -> Result<Output> {
    let (began, mut told) = (Instant::now(), Vec::new());
    let reasons = loop {
        let reasons = examine(doc.clone()).unwrap_or_else(|error| vec![error.into()]);
        if reasons.is_empty() || !options.wait || began.elapsed() > input.timeout {
            break reasons;
        }
        for Reason { code, node, message } in reasons {
            let news = (code, node);
            if !told.contains(&news) {
                progress::say(format!("waiting: {message}"));
                told.push(news);
            }
        }
        std::thread::sleep(BETWEEN_LOOKS);
    };
    let (cluster, healthy) = (doc.cluster.name.as_str(), reasons.is_empty());
    let messages: Vec<&str> = reasons.iter().map(|reason| reason.message.as_str()).collect();
    let output = match (table, healthy) {
        (true, true) => Output::text(format!("The cluster {cluster} is healthy.\n")),
        (true, false) => Output::text(format!("The cluster {cluster} is not healthy:\n  {}\n", messages.join("\n  "))),
        (false, _) => {
            let reason = (!healthy).then(|| messages.join("; "));
            Output::json(&Health {
                api_version: API_VERSION,
                kind: "Health",
                cluster,
                healthy,
                reason,
                reasons: &reasons,
            })?
        }
    };
    Ok(output.check(!healthy))
}

fn examine(mut doc: Document) -> Result<Vec<Reason>> {
    let host = live::host(&mut doc)?;
    let drives = host.record.pools.keys().filter_map(|folder| pools::check_drive(&host, folder).err());
    let mut reasons: Vec<Reason> = drives.map(Reason::from).collect();
    reasons.extend(full_drives(&host));
    let Some(secrets) = Secrets::load(&doc.cluster.secrets_dir)? else {
        let file = doc.cluster.secrets_dir.join(SECRETS_FILE);
        reasons.extend(doc.selected().filter_map(of_vm));
        reasons.push(Reason::new("no-secrets", format!("{} is missing", file.display())));
        return Ok(reasons);
    };
    milner_client::block_on(async {
        let live = Observer::new(Some(secrets.clone()))?.look(&doc, |name| doc.is_selected(name)).await?;
        reasons.extend(doc.selected().filter_map(|node| of_vm(node).or_else(|| of_node(&live.cluster, node))));
        reasons.extend(doc.selected().flat_map(|node| of_volumes(&live.cluster, node)));
        reasons.extend(of_members(&doc, &live.cluster));
        reasons.extend(alarms(&live).await);
        reasons.extend(of_vip(&doc, &live, &secrets).await?);
        Ok(reasons)
    })
}

/// A guest runs on until its next write, and libvirt then pauses it.
fn full_drives(host: &Host) -> impl Iterator<Item = Reason> {
    let mut full = BTreeMap::new();
    for folder in host.record.folders().filter_map(|folder| host.folders.get(folder)) {
        if let (Some(system), Some(free), None) = (&folder.file_system, folder.free, &folder.unmounted)
            && free.0 < LEAST_FREE.0.min(system.size.0 / 20)
        {
            full.insert(system.mount.clone(), free.rounded());
        }
    }
    full.into_iter().map(|(mount, free)| {
        Reason::new("no-space", format!("the disks' file system at {} has only {free} free", mount.display()))
    })
}

fn of_volumes(cluster: &Cluster, node: &Node) -> Vec<Reason> {
    let reason = |(volume, error): (&String, &Option<String>)| {
        let cause = error.as_ref().map(|error| format!(": {}", milner_ladder::scrub(error))).unwrap_or_default();
        Reason::on(code::VOLUME_NOT_MOUNTED, &node.name, format!("its volume {volume} is not mounted{cause}"))
    };
    cluster.facts(&node.name).into_iter().flat_map(|facts| &facts.unmounted).map(reason).collect()
}

fn of_vm(node: &Node) -> Option<Reason> {
    let state = node.vm.as_ref()?.state.filter(|state| *state != VmState::Running)?;
    Some(Reason::on("vm-not-running", &node.name, format!("its VM is {state}")))
}

/// The lowest layer that is not well.
fn of_node(cluster: &Cluster, node: &Node) -> Option<Reason> {
    let name = node.name.as_str();
    let ailment = nodes::ailment(cluster, node);
    let code = match cluster.nodes.get(name) {
        Some(Talos::Ours(facts)) if facts.stage == RUNNING && ailment.is_none() => {
            if cluster.kube_node(name).is_some_and(|it| it.cordoned_by_talos) {
                return Some(Reason::on(
                    "node-not-ready",
                    name,
                    "Talos has not lifted the cordon of its last shutdown",
                ));
            }
            let is_core = |service: &String| CORE_SERVICES.contains(&service.as_str());
            let is_unwell = facts.waiting.keys().any(is_core) || !facts.unmet.is_empty();
            let message = nodes::with_causes("Talos is not ready", cluster, name);
            return is_unwell.then(|| Reason::on("talos-not-ready", name, message));
        }
        Some(Talos::Ours(facts)) if facts.stage != RUNNING => {
            let message = nodes::with_causes(&format!("Talos is {}", facts.stage), cluster, name);
            return Some(Reason::on("talos-not-running", name, message));
        }
        Some(Talos::Ours(_)) if node.role == Role::ControlPlane && !cluster.is_healthy_member(name) => "etcd-unhealthy",
        Some(Talos::Ours(facts)) if facts.api_trouble.is_some() || cluster.kubernetes.is_err() => "api-not-ready",
        Some(Talos::Ours(_)) => "node-not-ready",
        Some(Talos::Maintenance(_)) => "talos-not-running",
        Some(Talos::Silent(_)) => "talos-unreachable",
        Some(Talos::Foreign) | None => "wrong-secrets",
    };
    Some(Reason::on(code, name, ailment?))
}

fn of_members(doc: &Document, cluster: &Cluster) -> Vec<Reason> {
    let Some(members) = cluster.members() else {
        return vec![Reason::new("no-quorum", "no control plane has an etcd with a leader")];
    };
    // A member that the config names has a reason of its own, if it is selected.
    let strays = members.iter().filter(|it| doc.node(&it.name).is_none() && !cluster.is_healthy_member(&it.name));
    let strays = strays.map(|it| {
        Reason::new("etcd-unhealthy", format!("the etcd member {:016x} ({:?}) does not answer", it.id, it.name))
    });
    strays.chain(quorum::check_one_cluster(cluster).err().map(Reason::from)).collect()
}

/// An etcd that is out of space passes every other check, and takes no write.
async fn alarms(live: &Live) -> Option<Reason> {
    let (name, _) = live.cluster.member_lists().next()?;
    let errors = live.client(name)?.etcd_status().await.ok()?.errors;
    (!errors.is_empty()).then(|| Reason::new("etcd-alarm", format!("etcd reports: {}", errors.join("; "))))
}

/// An endpoint outside the subnet is the user's to provide, and is not dialled.
async fn of_vip(doc: &Document, live: &Live, secrets: &Secrets) -> Result<Option<Reason>> {
    let Some(current) = live.cluster.settings.as_ref().filter(|_| live.api.is_some()) else {
        return Ok(None);
    };
    let server = settings::server(doc, current);
    if server.ip().is_none() || server.ip() != current.vip {
        return Ok(None);
    }
    let outcome = Api::new(&server.to_string(), secrets)?.with_timeout(CALL_LIMIT).ready().await;
    Ok(outcome.err().map(|error| Reason::new("vip-unreachable", format!("the VIP does not answer: {error}"))))
}

#[cfg(test)]
mod tests {
    use milner_plan::cluster::{Etcd, Facts, KubeNode, Kubernetes, Member};

    use super::*;

    const CP: &str = "milner-cp-1";

    fn member(name: &str) -> Member {
        Member { id: 1, name: name.into(), ip: None, learner: false }
    }

    fn codes(spoil: fn(&mut Facts, &mut KubeNode)) -> Vec<String> {
        let doc = milner_core::config::from_text("workers.count = 0", "/".as_ref()).unwrap();
        let (boot_id, members) = (Some("boot".to_owned()), Some(vec![member(CP)]));
        let etcd = Some(Etcd { members, ..Etcd::default() });
        let mut facts = Facts { stage: RUNNING.into(), boot_id: boot_id.clone(), etcd, ..Facts::default() };
        let mut node = KubeNode { boot_id, ..KubeNode::default() };
        spoil(&mut facts, &mut node);
        let cluster = Cluster {
            has_secrets: true,
            nodes: [(CP.into(), Talos::Ours(facts))].into(),
            kubernetes: Ok(Kubernetes { nodes: [(CP.into(), node)].into(), ..Kubernetes::default() }),
            settings: None,
        };
        let reasons = of_node(&cluster, &doc.nodes[0]).into_iter().chain(of_members(&doc, &cluster));
        reasons.map(|reason| reason.code).collect()
    }

    #[test]
    fn each_layer_has_its_own_code() {
        assert_eq!(codes(|_, _| {}), [""; 0]);
        assert_eq!(codes(|facts, _| facts.stage = "booting".into()), ["talos-not-running"]);
        assert_eq!(codes(|facts, _| facts.unmet.push("time: not in sync".into())), ["talos-not-ready"]);
        assert_eq!(codes(|facts, _| drop(facts.waiting.insert("cri".into(), "failed".into()))), ["talos-not-ready"]);
        assert_eq!(codes(|facts, _| facts.etcd = Some(Etcd::default())), ["etcd-unhealthy", "no-quorum"]);
        assert_eq!(codes(|facts, _| facts.api_trouble = Some("refused".into())), ["api-not-ready"]);
        assert_eq!(codes(|_, node| node.trouble = Some("cni plugin not initialized".into())), ["node-not-ready"]);
        assert_eq!(codes(|_, node| node.cordoned_by_talos = true), ["node-not-ready"]);
        let with_a_ghost = |facts: &mut Facts, _: &mut KubeNode| {
            facts.etcd = Some(Etcd { members: Some(vec![member(CP), member("gone")]), ..Etcd::default() });
        };
        assert_eq!(codes(with_a_ghost), ["etcd-unhealthy"]);
    }
}
