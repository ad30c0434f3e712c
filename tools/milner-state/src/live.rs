//! The live state. What cannot be reached is `null` with a reason, and never a failure.

use std::path::PathBuf;

use milner_libvirt::Hosts;
use milner_model::cluster::Talos;
use milner_model::document::json::Extended;
use milner_model::record::Class;
use milner_model::{
    Cluster, Document, Error, HostStatus, Layer, Observed, Obstacle, Result, Scope, Size,
    TalosVersion, Unseen, readiness,
};
use milner_plan::{nodes, teardown};
use milner_talos_api::Observer;
use milner_talos_config::Secrets;
use serde::Serialize;

use crate::backups::Last;
use crate::look::vms;

/// It is still a document, so it can start a pipe.
#[derive(Clone)]
pub struct State {
    pub doc: Document,
    pub live: LiveFields,
}

/// What the live state adds to a document.
#[derive(Clone, Serialize)]
pub struct LiveFields {
    pub nodes: Vec<NodeState>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub vms: Vec<VmState>,
    pub retired: Vec<NodeState>,
    pub network: NetworkState,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub host_states: Vec<HostState>,
    pub pools: Option<Vec<PoolState>>,
    pub volumes: Option<Vec<VolumeState>>,
    pub etcd: EtcdState,
    pub last_backup: Last,
}

#[derive(Clone, Serialize)]
pub struct HostState {
    pub name: String,
    pub answers: bool,
    pub network: NetworkState,
    pub link: Option<String>,
}

#[derive(Clone, Serialize)]
pub struct VmState {
    pub name: String,
    pub answers_ssh: bool,
}

#[derive(Clone, Serialize)]
pub struct NodeState {
    pub name: String,
    pub talos: TalosState,
    pub kubernetes: KubernetesState,
}

#[derive(Clone, Default, Serialize)]
pub struct TalosState {
    pub stage: Option<String>,
    pub version: Option<TalosVersion>,
    /// The kernel's, which is new after each boot.
    pub boot_id: Option<String>,
    pub reason: Option<String>,
    /// The part of the reason that does not change by itself.
    #[serde(skip)]
    pub layer: Option<Layer>,
}

#[derive(Clone, Serialize)]
pub struct KubernetesState {
    /// Its Node's, or else the hostname that the config gives it.
    pub name: Option<String>,
    pub ready: Option<bool>,
    pub version: Option<String>,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Activity {
    Absent,
    Stopped,
    Running,
}

#[derive(Clone, Serialize)]
pub struct NetworkState {
    pub state: Option<Activity>,
    pub reason: Option<String>,
}

#[derive(Clone, Serialize)]
pub struct PoolState {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    pub name: String,
    pub path: PathBuf,
    pub class: Class,
    pub state: Activity,
    pub free: Option<Size>,
    pub free_bytes: Option<u64>,
    pub reason: Option<String>,
}

#[derive(Clone, Serialize)]
pub struct VolumeState {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    pub name: String,
    pub path: PathBuf,
    pub size: Option<Size>,
    pub size_bytes: Option<u64>,
    pub used: Option<Size>,
    pub used_bytes: Option<u64>,
    pub attached: bool,
    pub node: Option<String>,
}

#[derive(Clone, Serialize)]
pub struct EtcdState {
    pub members: Option<Vec<MemberState>>,
    pub reason: Option<String>,
}

#[derive(Clone, Serialize)]
pub struct MemberState {
    /// In hex, as talosctl shows it. JSON's numbers would round it.
    pub id: String,
    pub name: String,
    pub learner: bool,
}

impl Serialize for State {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        Extended {
            doc: &self.doc,
            additions: &self.live,
        }
        .serialize(to)
    }
}

pub fn observe(mut doc: Document) -> Result<State> {
    let failure = Hosts::look(&mut doc).err();
    if let Some(error) = &failure {
        let mut unseen = Vec::from_iter(doc.spec.hosts().map(|host| host.name.clone()));
        unseen.retain(|name| !doc.status.hosts.contains_key(name));
        let unknown = Observed::Unknown(Unseen::Failed(error.message.clone()));
        doc.see_hosts(unseen.into_iter().map(|name| (name, unknown.clone())));
    }
    vms::dial(&mut doc);
    let secrets = Secrets::load(&doc.spec.cluster.secrets_dir);
    let observer = Observer::new(secrets.clone().unwrap_or_default())?;
    let cluster = milner_talos_api::block_on(observer.look(doc.scope(), |_| true))?.cluster;
    doc.status = doc.status.with_cluster(cluster.clone()).into();

    let node = |name: &String| NodeState {
        name: name.clone(),
        talos: talos(&doc, &cluster, secrets.as_ref().err(), name),
        kubernetes: kubernetes(&doc, &cluster, name),
    };
    let scope = doc.scope();
    let has_seen_any = failure.is_none();
    let live = LiveFields {
        nodes: doc
            .spec
            .nodes
            .iter()
            .map(|wanted| node(&wanted.name))
            .collect(),
        retired: doc
            .status
            .retired
            .iter()
            .map(|retired| node(&retired.name))
            .collect(),
        vms: scope
            .selected_vms()
            .map(|vm| VmState {
                name: vm.name.clone(),
                answers_ssh: doc.status.answers_ssh(&vm.name),
            })
            .collect(),
        network: network(scope),
        host_states: doc
            .spec
            .hosts()
            .filter_map(|host| host_state(scope.on(host)))
            .collect(),
        pools: has_seen_any.then(|| scope.each_host().flat_map(pools).collect()),
        volumes: has_seen_any.then(|| scope.each_host().flat_map(volumes).collect()),
        etcd: etcd(&cluster),
        last_backup: Last::of(&doc.spec),
    };
    Ok(State { doc, live })
}

fn talos(doc: &Document, cluster: &Cluster, bad_secrets: Option<&Error>, name: &str) -> TalosState {
    let reason = match cluster.nodes.get(name) {
        Some(Talos::Ours(facts)) => {
            let ailment = doc
                .spec
                .node(name)
                .and_then(|node| readiness::ailment(cluster, node));
            return TalosState {
                stage: Some(facts.stage.to_string()),
                version: Some(facts.version.clone()),
                boot_id: facts.boot_id.clone(),
                reason: ailment.as_ref().map(Obstacle::to_string),
                layer: ailment.map(|ailment| ailment.layer),
            };
        }
        Some(Talos::Maintenance(version)) => {
            return TalosState {
                stage: Some("maintenance".into()),
                version: version.clone(),
                ..TalosState::default()
            };
        }
        Some(Talos::Silent(reason)) => reason.clone(),
        Some(Talos::Foreign) | None => match bad_secrets {
            Some(error) => error.message.clone(),
            None => nodes::untrusted(doc.scope(), cluster.has_secrets, &[name]).message,
        },
    };
    TalosState {
        reason: Some(reason),
        ..TalosState::default()
    }
}

fn kubernetes(doc: &Document, cluster: &Cluster, name: &str) -> KubernetesState {
    let hostname = doc.spec.node(name).map(|node| node.hostname().to_owned());
    match (&cluster.kubernetes, cluster.kube_node(name)) {
        (Err(reason), _) => KubernetesState {
            name: hostname,
            ready: None,
            version: None,
            reason: Some(reason.clone()),
        },
        (_, None) => KubernetesState {
            name: hostname,
            ready: Some(false),
            version: None,
            reason: Some("it has no Node".into()),
        },
        (_, Some(node)) => KubernetesState {
            name: Some(node.name.clone()),
            ready: Some(node.trouble.is_none()),
            version: node.version.clone(),
            reason: node.trouble.clone(),
        },
    }
}

/// `None` in a cluster on one host.
fn host_state(scope: Scope) -> Option<HostState> {
    let seen = scope.status.host(&scope.host.name);
    Some(HostState {
        name: host_name(scope)?,
        answers: seen.is_some(),
        link: seen.and_then(HostStatus::link).map(ToString::to_string),
        network: network(scope),
    })
}

fn host_name(scope: Scope) -> Option<String> {
    scope
        .spec
        .has_several_hosts()
        .then(|| scope.host.name.clone())
}

fn network(scope: Scope) -> NetworkState {
    let Some(host) = scope.status.host(&scope.host.name) else {
        let silence = scope
            .status
            .silent_hosts()
            .find(|(name, _)| *name == scope.host.name);
        return NetworkState {
            state: None,
            reason: silence.map(|(_, reason)| reason.into()),
        };
    };
    let name = scope.spec.network.name.as_str();
    let state = match host.own_networks().find(|network| network.name == name) {
        None => Activity::Absent,
        Some(network) if network.live.is_none() => Activity::Stopped,
        Some(_) => Activity::Running,
    };
    NetworkState {
        state: Some(state),
        reason: None,
    }
}

fn pools((scope, host): (Scope, &HostStatus)) -> Vec<PoolState> {
    let mut pools = Vec::new();
    for (path, recorded) in &host.record.pools {
        let state = match host.pool_at(path) {
            None => Activity::Absent,
            Some(pool) if pool.volumes.is_none() => Activity::Stopped,
            Some(_) => Activity::Running,
        };
        let reason = host.check_drive(path).err().map(|error| error.message);
        let free = host
            .folders
            .get(path)
            .and_then(|folder| folder.free)
            .filter(|_| reason.is_none());
        pools.push(PoolState {
            host: host_name(scope),
            name: recorded.name.clone(),
            path: path.clone(),
            class: recorded.class,
            state,
            free,
            free_bytes: free.map(|size| size.0),
            reason,
        });
    }
    pools
}

fn volumes((scope, host): (Scope, &HostStatus)) -> Vec<VolumeState> {
    let mut volumes = Vec::new();
    for file in teardown::kept_volumes(host) {
        let (size, used) = host
            .volume(&file)
            .map(|volume| (volume.capacity, volume.allocation))
            .unzip();
        let node = host.user_of(&file).map(|domain| domain.name.clone());
        volumes.push(VolumeState {
            host: host_name(scope),
            name: file.label().to_owned(),
            path: file.path(),
            size,
            size_bytes: size.map(|size| size.0),
            used,
            used_bytes: used.map(|size| size.0),
            attached: node.is_some(),
            node,
        });
    }
    volumes
}

fn etcd(cluster: &Cluster) -> EtcdState {
    let Some(members) = cluster.members() else {
        return EtcdState {
            members: None,
            reason: Some("no control plane has a healthy etcd".into()),
        };
    };
    let members = members.iter().map(|member| MemberState {
        id: format!("{:016x}", member.id),
        name: member.name.clone(),
        learner: member.learner,
    });
    EtcdState {
        members: Some(members.collect()),
        reason: None,
    }
}
