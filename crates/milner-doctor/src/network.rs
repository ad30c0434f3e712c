//! The subnet, the bridge and the nodes' addresses.

pub(crate) mod docker;
mod routes;

use milner_core::{Finding, Severity, names};
use milner_plan::network::{self, Clash};

use crate::{Blind, Checked, Code, Subject};

pub(crate) fn bridge_length(subject: &Subject) -> Checked {
    let (bridge, most) = (&subject.doc.network.bridge, names::BRIDGE_MAX);
    let finding = Code::BridgeTooLong
        .error(
            format!("Linux cannot name a bridge {bridge}"),
            format!("set a network.bridge of at most {most} characters"),
        )
        .seen([format!("it has {}", bridge.len())]);
    Ok((bridge.len() > most).then_some(finding).into_iter().collect())
}

/// With libvirt's other networks, running or not.
pub(crate) fn clashes(subject: &Subject) -> Checked {
    let finding = |(clash, error)| match clash {
        Clash::Name => None,
        Clash::Subnet => Some(Code::SubnetInUse.refusal(error)),
        Clash::Bridge => Some(Code::BridgeTaken.refusal(error)),
    };
    Ok(network::clashes(subject.doc, &subject.sight()?.host).into_iter().filter_map(finding).collect())
}

/// With the host's interfaces and routes, other than those of libvirt's networks.
pub(crate) fn interfaces(subject: &Subject) -> Checked {
    let (doc, mut host) = (subject.doc, subject.local_sight()?.host.clone());
    let bridges: Vec<String> = host.networks.iter().filter_map(|it| Some(it.live.as_ref()?.bridge.clone())).collect();
    host.interfaces.retain(|name, _| !bridges.contains(name));
    let (subnets, taken): (Vec<_>, Vec<_>) =
        network::obstacles(doc, &host).into_iter().partition(|(clash, _)| *clash == Clash::Subnet);
    let mut findings: Vec<Finding> = taken.into_iter().map(|(_, error)| Code::BridgeTaken.refusal(error)).collect();

    let runs = host.own_networks().any(|it| it.live.as_ref().is_some_and(|live| live.bridge == doc.network.bridge));
    match routes::gather() {
        Ok(routing) => {
            findings.extend(routes::judge(doc, &routing, &bridges, runs).map(|found| {
                match subnets.is_empty() || runs {
                    true => found,
                    false => Finding { severity: Severity::Error, ..found },
                }
            }))
        }
        Err(cause) => {
            let blind = Blind::new(format!("cannot read the routes: {cause}"), "see `ip route show table all`");
            findings.extend(blind.about(&[Code::SubnetInUse]));
        }
    }
    Ok(findings)
}

pub(crate) fn leases(subject: &Subject) -> Checked {
    let mut findings = Vec::new();
    for (own, node) in
        subject.sight()?.host.own_networks().flat_map(|it| subject.doc.selected().map(move |node| (it, node)))
    {
        findings.extend(network::stale_lease(own, node).map(|holder| {
            let message = format!("{} cannot get {} while another MAC has a lease on it", node.name, node.ip);
            Code::StaleLease
                .warning(message, "`just up` drops the lease, by making the network anew")
                .on(&node.name)
                .seen([format!("{} has leased it to {holder}, and the node has {}", own.name, node.mac)])
        }));
    }
    Ok(findings)
}
