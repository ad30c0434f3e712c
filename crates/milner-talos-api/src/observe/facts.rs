//! All that one look asks of a node of ours.

use std::collections::BTreeMap;

use milner_model::cluster::{Etcd, Facts, Stage};
use milner_model::{Code, Error, Result, Role};
use milner_talos_config::MachineConfig;

use crate::call::CallResult;
use crate::live::Seen;
use crate::talos::{Client, Service, ServiceState, Status};

/// The calls run together, but for those that go by another's answer.
pub async fn gather(client: Client, role: Role, volumes: &[&str]) -> Result<(Seen, Facts)> {
    let (version, schematic, mut boot, (services, etcd), active, saved, has_joined) = tokio::try_join!(
        client.version(),
        client.schematic(),
        boot(&client, volumes),
        services_and_etcd(&client, role),
        client.active_config(),
        client.saved_config(),
        async { Ok(client.kubelet_has_joined().await.unwrap_or(None)) }
    )?;
    let staged = match saved {
        Some(saved) if saved != active => Some(MachineConfig::parse(&saved)?),
        _ => None,
    };
    let config = MachineConfig::parse(&active)?;
    let version = version
        .parse()
        .map_err(|cause| Error::failed(Code::TalosFailed, cause, "install a release of Talos"))?;
    // The services and the Node speak for themselves.
    let unmet = &mut boot.status.unmet;
    unmet.retain(|condition| !["services", "nodeReady"].contains(&condition.name.as_str()));
    let facts = Facts {
        version,
        schematic,
        images: config.images(),
        hostname: config.hostname().map(str::to_owned).or(boot.hostname),
        lacks_cni: config.lacks_cni(),
        has_manifests: config.has_manifests(),
        stage: boot.status.stage,
        boot_id: boot.id,
        waiting: waiting(&services),
        unmet: boot.status.unmet,
        unmounted: boot.unmounted,
        labels: config.node_labels(),
        kubelet_running: state_of(&services, "kubelet") == ServiceState::Running,
        has_joined,
        etcd,
        api_trouble: None,
    };
    let etcd_running = state_of(&services, "etcd") == ServiceState::Running;
    Ok((
        Seen {
            client,
            config,
            staged,
            etcd_running,
        },
        facts,
    ))
}

/// How far this boot has come.
struct Boot {
    status: Status,
    id: Option<String>,
    hostname: Option<String>,
    unmounted: BTreeMap<String, Option<String>>,
}

async fn boot(client: &Client, volumes: &[&str]) -> CallResult<Boot> {
    let status = client.status().await?;
    // Early in a boot a node has a generated name, and has mounted none of its volumes.
    let is_running = status.stage == Stage::Running;
    let volumes = if is_running { volumes } else { &[] };
    let (id, hostname, unmounted) = tokio::join!(
        client.boot_id(),
        client.hostname(),
        client.unmounted(volumes)
    );
    Ok(Boot {
        status,
        id: id.ok(),
        hostname: if is_running { hostname.ok() } else { None },
        unmounted: unmounted?,
    })
}

async fn services_and_etcd(
    client: &Client,
    role: Role,
) -> CallResult<(Vec<Service>, Option<Etcd>)> {
    let services = client.services().await?;
    if role == Role::Worker {
        return Ok((services, None));
    }
    let state = state_of(&services, "etcd");
    let has_data = match state {
        ServiceState::Running => Some(true),
        _ => client.has_etcd_data().await.unwrap_or(None),
    };
    let etcd = Etcd {
        has_data,
        ended: matches!(state, ServiceState::Finished | ServiceState::Failed),
        members: None,
    };
    Ok((services, Some(etcd)))
}

fn state_of(services: &[Service], id: &str) -> ServiceState {
    match services.iter().find(|service| service.id == id) {
        Some(service) => service.state,
        None => ServiceState::Unknown,
    }
}

/// The latest event of each service that is neither healthy nor done.
fn waiting(services: &[Service]) -> BTreeMap<String, String> {
    let mut waiting = BTreeMap::new();
    for service in services {
        let is_waiting = match service.state {
            ServiceState::Running => service.healthy == Some(false),
            ServiceState::Finished | ServiceState::Skipped => false,
            _ => true,
        };
        if is_waiting {
            waiting.insert(service.id.clone(), service.message.clone());
        }
    }
    waiting
}
