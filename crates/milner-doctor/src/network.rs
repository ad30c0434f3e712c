//! The subnet, the bridge and the nodes' addresses.

pub(crate) mod dns_port;
pub(crate) mod docker;
pub(crate) mod link;
mod routes;

use milner_model::{Code, Finding, Severity, names};
use milner_plan::network;

use crate::context::{CannotCheck, Checked, Context};

pub(crate) fn bridge_length(context: &Context) -> Checked {
    let bridge = &context.scope.spec.network.bridge;
    if bridge.len() <= names::BRIDGE_MAX {
        return Ok(Vec::new());
    }
    let finding = Code::BadConfig.error(
        format!("Linux cannot name a bridge {bridge}"),
        format!(
            "set a network.bridge of at most {} characters",
            names::BRIDGE_MAX
        ),
    );
    Ok(vec![finding.seen([format!("it has {}", bridge.len())])])
}

/// With libvirt's other networks, running or not.
pub(crate) fn clashes(context: &Context) -> Checked {
    let mut findings = Vec::new();
    for error in network::clashes(context.scope, context.host()?) {
        if !crate::names::is_clash(&error) {
            findings.push(error.into());
        }
    }
    Ok(findings)
}

/// With the host's interfaces and routes, other than those of libvirt's networks.
pub(crate) fn interfaces(context: &Context) -> Checked {
    let scope = context.scope;
    let mut host = context.local_host()?.clone();
    let mut bridges = Vec::new();
    let mut runs = false;
    for network in &host.networks {
        if let Some(live) = &network.live {
            runs |= host.owns(&network.owner) && live.bridge == scope.spec.network.bridge;
            host.interfaces.remove(&live.bridge);
            bridges.push(live.bridge.clone());
        }
    }

    let mut findings = Vec::new();
    let mut plan_refuses_subnet = false;
    for error in network::obstacles(scope, &host) {
        match error.code {
            Code::SubnetInUse => plan_refuses_subnet = !runs,
            _ => findings.push(Finding::from(error)),
        }
    }
    if context.local_system().is_err() {
        let obstacles = network::obstacles(scope, &host)
            .into_iter()
            .filter(|_| !runs);
        return Ok(obstacles.map(Finding::from).collect());
    }
    match routes::check(scope, &bridges, runs) {
        Ok(None) => {}
        Ok(Some(mut finding)) => {
            if plan_refuses_subnet {
                finding.severity = Severity::Error;
            }
            findings.push(finding);
        }
        Err(error) => findings.push(CannotCheck::from(error).about(Code::SubnetInUse)),
    }
    Ok(findings)
}

pub(crate) fn leases(context: &Context) -> Checked {
    let mut findings = Vec::new();
    for own in context.host()?.own_networks() {
        for node in context.scope.selected_here() {
            let Some(holder) = network::stale_lease(own, node) else {
                continue;
            };
            let finding = Code::StaleLease.warning(
                format!(
                    "{} cannot get {} while another MAC has a lease on it",
                    node.name, node.ip
                ),
                "`just up` drops the lease, by making the network anew",
            );
            let seen = format!(
                "{} has leased it to {holder}, and the node has {}",
                own.name, node.mac
            );
            findings.push(finding.on(&node.name).seen([seen]));
        }
    }
    Ok(findings)
}
