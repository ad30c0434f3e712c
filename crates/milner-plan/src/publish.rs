//! The published ports: where each leads, and what the host's forwarders lack.

pub mod services;

use std::net::{Ipv4Addr, SocketAddrV4};

use milner_model::publishing::{Forwarder, Service};
use milner_model::spec::{Destination, Published};
use milner_model::{Action, Change, Resource, Role, Spec, shown};

/// Where a port's connections go. `None` while its Service has no node port.
///
/// The proxy takes one address, so where any of several nodes would do, it gets the first.
pub fn target(
    spec: &Spec,
    port: &Published,
    vip: Option<Ipv4Addr>,
    services: &[Service],
) -> Option<SocketAddrV4> {
    let control_plane = spec.control_planes().next()?.ip;
    let (address, number) = match &port.to {
        Destination::KubernetesApi => (vip.unwrap_or(control_plane), Published::KUBERNETES_PORT),
        // The VIP follows etcd's health, so it would vanish just when Talos's API is needed most.
        Destination::TalosApi => (control_plane, Published::TALOS_PORT),
        Destination::Node { name, port } => (spec.node(name)?.ip, *port),
        // kube-proxy serves a node port on a node's own address, and not on the VIP.
        Destination::Service(wanted) => {
            let worker = spec.nodes.iter().find(|node| node.role == Role::Worker);
            let number = services::node_port(&port.name, wanted, services)?;
            (worker.map_or(control_plane, |node| node.ip), number)
        }
    };
    Some(SocketAddrV4::new(address, number))
}

/// What a port's forwarder lacks, but for a target that is not known yet.
pub fn change(
    port: &Published,
    target: Option<SocketAddrV4>,
    found: &[Forwarder],
) -> Option<Change> {
    let Some(own) = found.iter().find(|own| own.name == port.name) else {
        let route = format!("{} to {}", port.listen, port.to);
        return Some(Change::new(Action::Create, Resource::Port, &port.name).note(route));
    };
    let update = Change::new(Action::Update, Resource::Port, &port.name);
    if own.listen != Some(port.listen) {
        Some(update.field("listen", shown(own.listen), port.listen))
    } else if target.is_some() && own.target != target {
        Some(update.field("target", shown(own.target), shown(target)))
    } else if !own.is_intact {
        Some(update.note("its units were edited or disabled"))
    } else if !own.is_listening {
        Some(Change::new(Action::Start, Resource::Port, &port.name))
    } else {
        None
    }
}

/// Of the forwarders that the config no longer names.
pub fn removals(spec: &Spec, found: &[Forwarder]) -> Vec<Change> {
    let mut changes = Vec::new();
    for own in found {
        if spec.publish.iter().all(|port| port.name != own.name) {
            changes.push(removal(own));
        }
    }
    changes
}

pub fn removal(own: &Forwarder) -> Change {
    Change::new(Action::Delete, Resource::Port, &own.name).note(shown(own.listen))
}
