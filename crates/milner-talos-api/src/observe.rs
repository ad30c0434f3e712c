//! Asks the nodes, etcd and Kubernetes how they are. Whatever does not answer is recorded with the
//! reason.

mod facts;
mod names;
mod settings;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use futures::future::join_all;
use milner_model::cluster::{Cluster, Facts, Member, Talos};
use milner_model::{Endpoint, Observed, Result, Role, Scope, TalosVersion, Unseen};
use milner_shell::tunnel;
use milner_talos_config::{Identity, Secrets};

use crate::kubernetes::Api;
use crate::live::{Live, Seen};
use crate::pace::Pace;
use crate::talos::{Client, EtcdMember, MaintenanceClient, Probe, probe};

/// A node that is unpacking images can take seconds to answer, and must not pass for a dead one.
const CALL_LIMIT: Duration = Duration::from_secs(10);

pub struct Observer {
    pub secrets: Option<Secrets>,
    identity: Option<Identity>,
    pace: Pace,
}

/// What a node's Talos says.
enum Answer {
    Silent(String),
    Foreign,
    Maintenance(MaintenanceClient, Option<TalosVersion>),
    Ours(Box<(Seen, Facts)>),
}

/// What a control plane says whose etcd is a healthy voter.
struct ControlPlane {
    members: Vec<Member>,
    /// Its API server, or why that is not ready.
    api: Result<Api, String>,
}

impl Observer {
    pub fn new(secrets: Option<Secrets>) -> Result<Self> {
        Ok(Self {
            identity: secrets.as_ref().map(Secrets::talos_admin).transpose()?,
            secrets,
            pace: Pace::new(),
        })
    }

    /// Looks at every control plane, and at the workers that `include` picks.
    pub async fn look(&self, scope: Scope<'_>, include: impl Fn(&str) -> bool) -> Result<Live> {
        let mut nodes = Vec::from_iter(scope.known());
        nodes.retain(|(name, role)| *role == Role::ControlPlane || include(name));
        let mut live = self.ask_talos(scope, &nodes).await;
        // Only now, so that a member which held data a moment ago is certain to be in the list.
        self.ask_control_planes(scope, &mut live).await?;
        if let Some(api) = &live.api {
            live.cluster.kubernetes = match api.clone().with_timeout(CALL_LIMIT).nodes().await {
                Ok(nodes) => Ok(names::kubernetes(scope, &live.cluster, nodes)),
                Err(error) => Err(error.to_string()),
            };
        }
        live.cluster.settings = settings::of_cluster(scope, &live)?;
        tunnel::follow(scope, live.cluster.settings.as_ref().and_then(|it| it.vip));
        Ok(live)
    }

    /// Looks at the Talos of these nodes, and at nothing else.
    pub async fn ask_talos(&self, scope: Scope<'_>, nodes: &[(&str, Role)]) -> Live {
        self.pace.rest().await;
        tunnel::follow(scope, None);
        let mut live = Live {
            cluster: Cluster {
                has_secrets: self.secrets.is_some(),
                nodes: BTreeMap::new(),
                kubernetes: Err("no control plane has a healthy etcd".into()),
                settings: None,
            },
            maintenance: BTreeMap::new(),
            api: None,
            seen: BTreeMap::new(),
        };
        let questions = nodes
            .iter()
            .map(|(name, role)| self.ask_node(scope, name, *role));
        for (&(name, _), answer) in nodes.iter().zip(join_all(questions).await) {
            let talos = match answer {
                Answer::Silent(reason) => Talos::Silent(reason),
                Answer::Foreign => Talos::Foreign,
                Answer::Maintenance(client, version) => {
                    live.maintenance.insert(name.into(), client);
                    Talos::Maintenance(version)
                }
                Answer::Ours(ours) => {
                    let (seen, facts) = *ours;
                    live.seen.insert(name.into(), seen);
                    Talos::Ours(facts)
                }
            };
            live.cluster.nodes.insert(name.into(), talos);
        }
        live
    }

    async fn ask_node(&self, scope: Scope<'_>, name: &str, role: Role) -> Answer {
        let ip = match address(scope, name) {
            Ok(ip) => ip,
            Err(reason) => return Answer::Silent(reason),
        };
        match probe(ip, self.identity.as_ref(), CALL_LIMIT).await {
            Probe::Silent(reason) | Probe::Broken(reason) => Answer::Silent(reason),
            Probe::Foreign => Answer::Foreign,
            Probe::Maintenance(client) => {
                let version = match client.version().await {
                    Ok(Some(tag)) => tag.parse().ok(),
                    _ => None,
                };
                Answer::Maintenance(client, version)
            }
            Probe::Ours(client) => {
                let mut volumes = Vec::new();
                if let Some(node) = scope.spec.node(name) {
                    volumes.extend(node.mounted_volumes().map(String::as_str));
                }
                let asked = Instant::now();
                let answer = facts::gather(client.with_timeout(CALL_LIMIT), role, &volumes).await;
                self.pace.note_answer(asked.elapsed());
                match answer {
                    Ok((seen, mut facts)) => {
                        facts.has_manifests &= !scope.spec.may_supply_cni();
                        Answer::Ours(Box::new((seen, facts)))
                    }
                    Err(error) => Answer::Silent(error.message),
                }
            }
        }
    }

    /// Adds etcd's members and the state of each API server.
    async fn ask_control_planes(&self, scope: Scope<'_>, live: &mut Live) -> Result<()> {
        let questions = scope
            .control_planes()
            .map(|name| self.ask_control_plane(scope, live, name));
        let answers = join_all(questions).await;
        for (name, answer) in scope.control_planes().zip(answers) {
            let Some(ControlPlane { members, api }) = answer? else {
                continue;
            };
            let Some(Talos::Ours(facts)) = live.cluster.nodes.get_mut(name) else {
                continue;
            };
            facts.etcd.get_or_insert_default().members = Some(members);
            match api {
                Ok(api) => {
                    live.api.get_or_insert(api);
                }
                Err(trouble) => {
                    live.cluster.kubernetes = Err(trouble.clone());
                    facts.api_trouble = Some(trouble);
                }
            }
        }
        Ok(())
    }

    async fn ask_control_plane(
        &self,
        scope: Scope<'_>,
        live: &Live,
        name: &str,
    ) -> Result<Option<ControlPlane>> {
        let (Some(seen), Some(secrets), Ok(ip)) =
            (live.seen.get(name), &self.secrets, address(scope, name))
        else {
            return Ok(None);
        };
        // etcd calls hang while the service is not running.
        if !seen.etcd_running {
            return Ok(None);
        }
        let api = Api::new(&Endpoint::at(ip).to_string(), secrets)?;
        let impatient = api.clone().with_timeout(CALL_LIMIT);
        // Without a healthy etcd, the API server's answer is not waited for.
        let answers = tokio::try_join!(
            async { members_of_voter(&seen.client).await.ok_or(()) },
            async { Ok(impatient.ready().await) }
        );
        let Ok((members, ready)) = answers else {
            return Ok(None);
        };
        let members = members
            .into_iter()
            .map(|member| names::member(scope, &live.cluster, member));
        Ok(Some(ControlPlane {
            members: members.collect(),
            api: ready.and(Ok(api)).map_err(|error| error.detail),
        }))
    }
}

/// `None` unless this node's etcd votes and has a leader. The listing would hang otherwise, and is dropped.
async fn members_of_voter(client: &Client) -> Option<Vec<EtcdMember>> {
    let votes = async {
        match client.etcd_status().await {
            Ok(status) if status.has_leader && !status.learner => Ok(()),
            _ => Err(()),
        }
    };
    let members = async { client.etcd_members().await.map_err(drop) };
    let ((), members) = tokio::try_join!(votes, members).ok()?;
    Some(members)
}

/// The address at which a node may answer. One whose VM is known to be off is never dialled.
fn address(scope: Scope<'_>, name: &str) -> Result<Ipv4Addr, String> {
    if matches!(scope.status.vm(name), Observed::Unknown(Unseen::Failed(_))) {
        if scope.spec.has_several_hosts() {
            return Err(format!(
                "its host {} does not answer",
                scope.home_of(name).name
            ));
        }
        return Err("the state of its VM is unknown".into());
    }
    if let Some(state) = scope.status.not_running(name) {
        return Err(format!("its VM is {state}"));
    }
    if let Some(node) = scope.spec.node(name) {
        return Ok(scope.status.address_of(node));
    }
    let retired = scope.status.retired(name).and_then(|node| node.ip);
    retired.ok_or("it has no address".into())
}
