//! Asks the nodes, etcd and Kubernetes how they are. Whatever does not answer is recorded with the reason.

mod names;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use futures::future::join_all;
use milner_core::{Document, Endpoint, Result, Role, Settings, VmState};
use milner_machine::{Identity, MachineConfig, Secrets};
use milner_plan::cluster::{Cluster, Etcd, Facts, Member, Talos};
use milner_plan::{quorum, rebuild};

use crate::kubernetes::Api;
use crate::pace::Pace;
use crate::talos::{self, Client, MaintenanceClient, Probe, Service, ServiceState, Stage};

/// A node that is unpacking images can take seconds to answer, and must not pass for a dead one.
const CALL_LIMIT: Duration = Duration::from_secs(10);

pub struct Observer {
    pub secrets: Option<Secrets>,
    identity: Option<Identity>,
    pace: Pace,
}

/// One look at the cluster, with the connections that it made.
pub struct Live {
    pub cluster: Cluster,
    pub maintenance: BTreeMap<String, MaintenanceClient>,
    /// The first API server that is ready, with wanted control planes before retired ones.
    pub api: Option<Api>,
    pub(crate) seen: BTreeMap<String, Seen>,
}

pub(crate) struct Seen {
    client: Client,
    pub config: MachineConfig,
    /// The config for the next boot, where that is another.
    pub staged: Option<MachineConfig>,
    etcd_running: bool,
}

enum Answer {
    Other(Talos),
    Maintenance(MaintenanceClient, Talos),
    Ours(Box<(Seen, Facts)>),
}

/// The address at which a node may answer. One whose VM is known to be off is never dialled.
fn address(doc: &Document, name: &str) -> Result<Ipv4Addr, String> {
    let vm = rebuild::vm_of(doc, name);
    match vm.map(|vm| vm.state) {
        Some(None) => return Err("the state of its VM is unknown".into()),
        Some(Some(state)) if state != VmState::Running => return Err(format!("its VM is {state}")),
        _ => {}
    }
    let wanted = doc.node(name).map(|node| vm.and_then(|vm| vm.address).unwrap_or(node.ip));
    wanted.or_else(|| doc.retired.iter().find(|node| node.name == name)?.ip).ok_or_else(|| "it has no address".into())
}

impl Observer {
    pub fn new(secrets: Option<Secrets>) -> Result<Self> {
        Ok(Self { identity: secrets.as_ref().map(Secrets::talos_admin).transpose()?, secrets, pace: Pace::new() })
    }

    /// Looks at every control plane, and at the workers that `include` picks.
    pub async fn look(&self, doc: &Document, include: impl Fn(&str) -> bool) -> Result<Live> {
        let names: Vec<_> = doc.known().filter(|(name, role)| *role == Role::ControlPlane || include(name)).collect();
        let mut live = self.ask_talos(doc, &names).await;
        // Only now, so that a member which held data a moment ago is certain to be in the list.
        let control_planes: Vec<&str> = quorum::control_planes(doc).collect();
        let answers = join_all(control_planes.iter().map(|name| self.ask_control_plane(doc, &live, name))).await;
        for (name, answer) in control_planes.into_iter().zip(answers) {
            let (Some(Talos::Ours(facts)), Some((members, api))) = (live.cluster.nodes.get_mut(name), answer?) else {
                continue;
            };
            facts.etcd.get_or_insert_default().members = Some(members);
            match api {
                Ok(api) => drop(live.api.get_or_insert(api)),
                Err(trouble) => {
                    live.cluster.kubernetes = Err(trouble.clone());
                    facts.api_trouble = Some(trouble);
                }
            }
        }
        if let Some(api) = &live.api {
            live.cluster.kubernetes =
                names::kubernetes(doc, &live.cluster, api).await.map_err(|error| error.to_string());
        }
        live.cluster.settings = settings(doc, &live)?;
        Ok(live)
    }

    /// Looks at the Talos of these nodes, and at nothing else.
    pub async fn ask_talos(&self, doc: &Document, nodes: &[(&str, Role)]) -> Live {
        self.pace.rest().await;
        let kubernetes = Err("no control plane has a healthy etcd".to_owned());
        let cluster =
            Cluster { has_secrets: self.secrets.is_some(), nodes: BTreeMap::new(), kubernetes, settings: None };
        let mut live = Live { cluster, maintenance: BTreeMap::new(), api: None, seen: BTreeMap::new() };
        let answers = join_all(nodes.iter().map(|(name, role)| self.ask(doc, name, *role))).await;
        for (name, answer) in nodes.iter().map(|(name, _)| (*name).to_owned()).zip(answers) {
            let talos = match answer {
                Answer::Other(talos) => talos,
                Answer::Maintenance(client, talos) => {
                    live.maintenance.insert(name.clone(), client);
                    talos
                }
                Answer::Ours(ours) => {
                    live.seen.insert(name.clone(), ours.0);
                    Talos::Ours(ours.1)
                }
            };
            live.cluster.nodes.insert(name, talos);
        }
        live
    }

    async fn ask(&self, doc: &Document, name: &str, role: Role) -> Answer {
        let silent = |reason| Answer::Other(Talos::Silent(reason));
        let ip = match address(doc, name) {
            Ok(ip) => ip,
            Err(reason) => return silent(reason),
        };
        match talos::probe(ip, self.identity.as_ref(), CALL_LIMIT).await {
            Probe::Silent(reason) | Probe::Broken(reason) => silent(reason),
            Probe::Foreign => Answer::Other(Talos::Foreign),
            Probe::Maintenance(client) => {
                let version = client.version().await.ok().flatten().and_then(|tag| tag.parse().ok());
                Answer::Maintenance(client, Talos::Maintenance(version))
            }
            Probe::Ours(client) => {
                let asked = Instant::now();
                let volumes = doc.node(name).into_iter().flat_map(|node| node.volumes.keys());
                let volumes: Vec<&str> = volumes.map(String::as_str).collect();
                let answer = facts(client.with_timeout(CALL_LIMIT), role, &volumes).await;
                self.pace.note_answer(asked.elapsed());
                match answer {
                    Ok(ours) => Answer::Ours(Box::new(ours)),
                    Err(error) => silent(error.message),
                }
            }
        }
    }

    /// The members as a healthy voter sees them, and its API server or what ails that.
    async fn ask_control_plane(
        &self,
        doc: &Document,
        live: &Live,
        name: &str,
    ) -> Result<Option<(Vec<Member>, Result<Api, String>)>> {
        // etcd calls hang while the service is not running.
        let seen = live.seen.get(name).filter(|seen| seen.etcd_running);
        let (Some(Seen { client, .. }), Some(secrets), Ok(ip)) = (seen, &self.secrets, address(doc, name)) else {
            return Ok(None);
        };
        if !client.etcd_status().await.is_ok_and(|status| status.leader.is_some() && !status.learner) {
            return Ok(None);
        }
        let api = Api::new(&Endpoint::at(ip).to_string(), secrets)?;
        let impatient = api.clone().with_timeout(CALL_LIMIT);
        let (members, ready) = tokio::join!(client.etcd_members(), impatient.ready());
        let api = ready.map(|()| api).map_err(|error| error.detail);
        let ours = |it| names::member(doc, &live.cluster, it);
        Ok(members.ok().map(|members| (members.into_iter().map(ours).collect(), api)))
    }
}

impl Live {
    pub fn client(&self, node: &str) -> Option<&Client> {
        self.seen.get(node).map(|seen| &seen.client)
    }

    /// Adds the PersistentVolumes, which only a plan that wipes a disk needs.
    pub async fn with_volumes(mut self) -> Self {
        if let (Some(api), Ok(kubernetes)) = (&self.api, &mut self.cluster.kubernetes) {
            kubernetes.volumes = api.persistent_volumes().await.ok();
            for name in kubernetes.volumes.iter_mut().flatten().flat_map(|volume| &mut volume.nodes) {
                if let Some((ours, _)) = kubernetes.nodes.iter().find(|(_, node)| node.name == *name) {
                    name.clone_from(ours);
                }
            }
        }
        self
    }
}

async fn facts(client: Client, role: Role, volumes: &[&str]) -> Result<(Seen, Facts)> {
    let (version, schematic, status, services, config, saved) = tokio::try_join!(
        client.version(),
        client.schematic(),
        client.status(),
        client.services(),
        client.active_config(),
        client.persistent_config()
    )?;
    let state = |id: &str| services.iter().find(|service| service.id == id).map(|service| service.state);
    let etcd_running = state("etcd") == Some(ServiceState::Running);
    let has_data = async {
        match role {
            Role::ControlPlane if etcd_running => Some(true),
            Role::ControlPlane => client.has_etcd_data().await.ok().flatten(),
            Role::Worker => None,
        }
    };
    let unmounted = client.unmounted(if status.stage == Stage::Running { volumes } else { &[] });
    let (boot_id, hostname, has_joined, has_data, unmounted) =
        tokio::join!(client.boot_id(), client.hostname(), client.kubelet_has_joined(), has_data, unmounted);
    let is_waiting = |service: &&Service| match service.state {
        ServiceState::Running => service.healthy == Some(false),
        state => ![ServiceState::Finished, ServiceState::Skipped].contains(&state),
    };
    let staged = (saved != config).then(|| MachineConfig::parse(&saved)).transpose()?;
    let config = MachineConfig::parse(&config)?;
    let facts = Facts {
        version: version
            .parse()
            .map_err(|cause| milner_core::Error::failed("talos-failed", cause, "install a release of Talos"))?,
        schematic,
        images: config.images(),
        // Early in a boot it has a generated name, until the config's takes over.
        hostname: config.hostname().map(str::to_owned).or(hostname.ok().filter(|_| status.stage == Stage::Running)),
        lacks_cni: config.lacks_cni(),
        has_manifests: config.has_manifests(),
        stage: status.stage.to_string(),
        boot_id: boot_id.ok(),
        waiting: services
            .iter()
            .filter(is_waiting)
            .map(|service| (service.id.clone(), service.message.clone()))
            .collect(),
        // The services and the Node speak for themselves.
        unmet: (status.unmet.into_iter().filter(|it| !["services", "nodeReady"].contains(&it.name.as_str())))
            .map(|it| format!("{}: {}", it.name, it.reason))
            .collect(),
        unmounted: unmounted?,
        labels: config.node_labels(),
        kubelet_running: state("kubelet") == Some(ServiceState::Running),
        has_joined: has_joined.ok().flatten(),
        etcd: (role == Role::ControlPlane).then(|| Etcd {
            has_data,
            ended: matches!(state("etcd"), Some(ServiceState::Finished | ServiceState::Failed)),
            members: None,
        }),
        api_trouble: None,
    };
    Ok((Seen { client, config, staged, etcd_running }, facts))
}

/// A control plane's settings. A worker's count only where no control plane is left that could have any.
fn settings(doc: &Document, live: &Live) -> Result<Option<Settings>> {
    let of = |name: &str| {
        let (seen, facts) = live.seen.get(name).zip(live.cluster.facts(name))?;
        Some(seen.config.settings(facts.version.minor()))
    };
    if quorum::control_planes(doc).any(|name| !quorum::is_blank(doc, &live.cluster, name)) {
        let Some(first) = quorum::control_planes(doc).find_map(of).transpose()? else {
            return Ok(None);
        };
        // In the middle of an upgrade, a new node must not be ahead of any API server.
        let others = quorum::control_planes(doc).filter_map(|name| Some(of(name)?.ok()?.kubernetes_version));
        let kubernetes_version = others.fold(first.kubernetes_version.clone(), Ord::min);
        return Ok(Some(Settings { kubernetes_version, ..first }));
    }
    let is_vip = |ip: &Ipv4Addr| {
        doc.network.cidr.contains(ip) && *ip != doc.network.gateway() && doc.nodes.iter().all(|node| node.ip != *ip)
    };
    let settings = doc.known().find_map(|(name, _)| of(name)).transpose()?;
    Ok(settings.map(|settings| Settings { vip: settings.endpoint.ip().filter(is_vip), ..settings }))
}
