//! The live state. What cannot be reached is `null` with a reason, and never a failure.

use std::path::PathBuf;

use milner_model::cluster::Talos;
use milner_model::document::json::Extended;
use milner_model::record::Class;
use milner_model::{
    Cluster, Document, Error, HostStatus, Layer, Obstacle, Result, Size, TalosVersion, readiness,
};
use milner_plan::{nodes, teardown};
use milner_talos_api::Observer;
use milner_talos_config::Secrets;
use serde::Serialize;

use crate::backups::Last;
use crate::look::look_at_host;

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
    pub retired: Vec<NodeState>,
    pub network: NetworkState,
    pub pools: Option<Vec<PoolState>>,
    pub volumes: Option<Vec<VolumeState>>,
    pub etcd: EtcdState,
    pub last_backup: Last,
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
    let host = look_at_host(&mut doc);
    if let Err(error) = &host {
        doc.status = doc.scope().status_without_host(&error.message).into();
    }
    let secrets = Secrets::load(&doc.spec.cluster.secrets_dir);
    let observer = Observer::new(secrets.clone().unwrap_or_default())?;
    let cluster = milner_talos_api::block_on(observer.look(doc.scope(), |_| true))?.cluster;
    doc.status = doc.status.with_cluster(cluster.clone()).into();

    let node = |name: &String| NodeState {
        name: name.clone(),
        talos: talos(&doc, &cluster, secrets.as_ref().err(), name),
        kubernetes: kubernetes(&doc, &cluster, name),
    };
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
        network: network(&host, &doc.spec.network.name),
        pools: host.as_ref().ok().map(pools),
        volumes: host.as_ref().ok().map(volumes),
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

fn network(host: &Result<HostStatus>, name: &str) -> NetworkState {
    let host = match host {
        Ok(host) => host,
        Err(error) => {
            return NetworkState {
                state: None,
                reason: Some(error.message.clone()),
            };
        }
    };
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

fn pools(host: &HostStatus) -> Vec<PoolState> {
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

fn volumes(host: &HostStatus) -> Vec<VolumeState> {
    let mut volumes = Vec::new();
    for file in teardown::kept_volumes(host) {
        let (size, used) = host
            .volume(&file)
            .map(|volume| (volume.capacity, volume.allocation))
            .unzip();
        let node = host.user_of(&file).map(|domain| domain.name.clone());
        volumes.push(VolumeState {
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
