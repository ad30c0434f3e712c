//! The live state. What cannot be reached is `null` with a reason, and never a failure.

use std::collections::BTreeMap;
use std::path::PathBuf;

use milner_client::Observer;
use milner_core::document::Extra;
use milner_core::{Document, Error, Result, Size, TalosVersion, Vm};
use milner_host::Libvirt;
use milner_machine::Secrets;
use milner_plan::cluster::{Cluster, Talos};
use milner_plan::record::Class;
use milner_plan::{Host, nodes, pools, teardown};
use serde::Serialize;

#[derive(Clone)]
pub struct State {
    pub doc: Document,
    pub nodes: BTreeMap<String, NodeState>,
    pub network: NetworkState,
    pub rest: Rest,
}

#[derive(Clone, Serialize)]
pub struct NodeState {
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
}

#[derive(Clone, Default, Serialize)]
pub struct KubernetesState {
    pub ready: Option<bool>,
    pub version: Option<String>,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Activity {
    Absent,
    Stopped,
    Running,
}

milner_core::display_as_serialized!(Activity);

#[derive(Clone, Serialize)]
pub struct NetworkState {
    pub state: Option<Activity>,
    pub reason: Option<String>,
}

#[derive(Clone, Serialize)]
pub struct Rest {
    pub pools: Option<Vec<PoolState>>,
    pub volumes: Option<Vec<VolumeState>>,
    pub etcd: EtcdState,
}

#[derive(Clone, Serialize)]
pub struct PoolState {
    pub name: String,
    pub path: PathBuf,
    pub class: Class,
    pub state: Activity,
    pub free: Option<Size>,
    pub reason: Option<String>,
}

#[derive(Clone, Serialize)]
pub struct VolumeState {
    pub name: String,
    pub path: PathBuf,
    pub size: Option<Size>,
    pub used: Option<Size>,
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

/// Asks libvirt. If that fails the VMs' state is unknown, and so no address is dialled.
pub fn host(doc: &mut Document) -> Result<Host> {
    Libvirt::connect(doc).and_then(|libvirt| libvirt.observe(doc)).inspect_err(|error| {
        let unknown = Vm { reason: Some(error.message.clone()), ..Vm::default() };
        doc.nodes.iter_mut().for_each(|node| node.vm = Some(unknown.clone()));
        doc.retired.clear();
    })
}

pub fn observe(mut doc: Document) -> Result<State> {
    let host = host(&mut doc);
    let secrets = Secrets::load(&doc.cluster.secrets_dir);
    let observer = Observer::new(secrets.clone().unwrap_or_default())?;
    let cluster = milner_client::block_on(observer.look(&doc, |_| true))?.cluster;
    doc.cluster.live.clone_from(&cluster.settings);

    let activity = |running: Option<bool>| {
        running.map_or(Activity::Absent, |it| if it { Activity::Running } else { Activity::Stopped })
    };
    let network =
        |host: &Host| activity(host.own_networks().find(|it| it.name == doc.network.name).map(|it| it.live.is_some()));
    let pools = |host: &Host| {
        let pools = host.record.pools.iter().map(|(path, pool)| {
            let reason = pools::check_drive(host, path).err().map(|error| error.message);
            PoolState {
                name: pool.name.clone(),
                path: path.clone(),
                class: pool.class,
                state: activity(host.pool_at(path).map(|pool| pool.volumes.is_some())),
                free: host.folders.get(path).and_then(|folder| folder.free).filter(|_| reason.is_none()),
                reason,
            }
        });
        pools.collect()
    };
    Ok(State {
        nodes: doc
            .known()
            .map(|(name, _)| (name.to_owned(), node(&doc, &cluster, secrets.as_ref().err(), name)))
            .collect(),
        network: NetworkState {
            state: host.as_ref().ok().map(network),
            reason: host.as_ref().err().map(|it| it.message.clone()),
        },
        rest: Rest {
            pools: host.as_ref().ok().map(pools),
            volumes: host.as_ref().ok().map(volumes),
            etcd: etcd(&cluster),
        },
        doc,
    })
}

fn node(doc: &Document, cluster: &Cluster, bad_secrets: Option<&Error>, name: &str) -> NodeState {
    let unknown = |reason: &str| TalosState { reason: Some(reason.to_owned()), ..TalosState::default() };
    let talos = match cluster.nodes.get(name) {
        Some(Talos::Ours(facts)) => TalosState {
            stage: Some(facts.stage.clone()),
            version: Some(facts.version.clone()),
            boot_id: facts.boot_id.clone(),
            reason: doc.node(name).and_then(|node| nodes::ailment(cluster, node)),
        },
        Some(Talos::Maintenance(version)) => {
            TalosState { stage: Some("maintenance".into()), version: version.clone(), ..TalosState::default() }
        }
        Some(Talos::Silent(reason)) => unknown(reason),
        _ => unknown(&bad_secrets.unwrap_or(&nodes::untrusted(doc, cluster.has_secrets, &[name])).message),
    };
    let kubernetes = match (&cluster.kubernetes, cluster.kube_node(name)) {
        (Err(reason), _) => KubernetesState { reason: Some(reason.clone()), ..KubernetesState::default() },
        (_, None) => KubernetesState { ready: Some(false), version: None, reason: Some("it has no Node".into()) },
        (_, Some(live)) => KubernetesState {
            ready: Some(live.trouble.is_none()),
            version: live.version.clone(),
            reason: live.trouble.clone(),
        },
    };
    NodeState { talos, kubernetes }
}

fn volumes(host: &Host) -> Vec<VolumeState> {
    let state = |file: milner_plan::record::File| VolumeState {
        name: file.label().to_owned(),
        path: file.path(),
        size: host.volume(&file).map(|volume| volume.capacity),
        used: host.volume(&file).map(|volume| volume.allocation),
        attached: host.user_of(&file).is_some(),
        node: host.user_of(&file).map(|domain| domain.name.clone()),
    };
    teardown::kept_volumes(host).into_iter().map(state).collect()
}

fn etcd(cluster: &Cluster) -> EtcdState {
    let member = |it: &milner_plan::cluster::Member| MemberState {
        id: format!("{:016x}", it.id),
        name: it.name.clone(),
        learner: it.learner,
    };
    let members: Option<Vec<_>> = cluster.members().map(|members| members.iter().map(member).collect());
    EtcdState { reason: members.is_none().then(|| "no control plane has a healthy etcd".into()), members }
}

/// Adds a struct's fields to an object of the document.
fn add(extra: &mut Extra, fields: &impl Serialize) -> Result<()> {
    let fields: Extra = serde_json::to_value(fields)
        .and_then(serde_json::from_value)
        .map_err(|cause| Error::input("bad-output", format!("cannot write JSON: {cause}"), "use UTF-8 paths"))?;
    extra.extend(fields);
    Ok(())
}

impl State {
    /// The live state is still a document, so it can start a pipe.
    pub fn into_document(self) -> Result<Document> {
        let mut doc = self.doc;
        let wanted = doc.nodes.iter_mut().map(|node| (&node.name, &mut node.extra));
        for (name, extra) in wanted.chain(doc.retired.iter_mut().map(|node| (&node.name, &mut node.extra))) {
            self.nodes.get(name).map(|state| add(extra, state)).transpose()?;
        }
        add(&mut doc.network.extra, &self.network)?;
        add(&mut doc.extra, &self.rest)?;
        Ok(doc)
    }
}
