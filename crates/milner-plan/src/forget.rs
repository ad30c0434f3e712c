//! The plan of `just forget-host`.

use milner_model::spec::Host;
use milner_model::{Action, Change, Code, Error, Impact, Resource, Result, Scope, Step, StepKind};

use crate::losses::{self, Doomed};
use crate::op::{Draft, Op};
use crate::{rebuild, seen};

/// The host of this name, if it may be given up.
pub fn host<'a>(scope: Scope<'a>, name: &str) -> Result<&'a Host> {
    let Some(host) = scope.spec.host_named(name) else {
        let names = Vec::from_iter(scope.spec.hosts().map(|host| host.name.as_str()));
        let message = format!("cluster {} has no host {name:?}", scope.spec.cluster.name);
        return Err(Error::input(
            Code::Usage,
            message,
            format!("its hosts are {}", names.join(", ")),
        ));
    };
    if scope.status.host(name).is_some() {
        return Err(Error::input(
            Code::Usage,
            format!("the host {name} answers, so its nodes would run on"),
            "move or remove its nodes, take its table out of the config, and run `just up`",
        ));
    }
    Ok(host)
}

pub fn change(host: &Host) -> Change {
    Change::new(Action::Forget, Resource::Host, &host.name).impact(Impact::Destroy)
}

fn nodes_of(scope: Scope, host: &Host) -> Vec<String> {
    let roster = scope.status.roster();
    let listed = roster
        .member(host.number)
        .map(|it| it.nodes.keys().cloned());
    let mut nodes = Vec::from_iter(listed.into_iter().flatten());
    nodes.retain(|node| scope.home_of(node).name == host.name);
    nodes
}

/// Whether the other hosts' control planes are too few for etcd.
pub fn takes_the_quorum(scope: Scope, host: &Host) -> bool {
    let nodes = nodes_of(scope, host);
    let all = scope.control_planes().count();
    let lost = scope
        .control_planes()
        .filter(|it| nodes.iter().any(|node| node == it))
        .count();
    lost > 0 && all - lost <= all / 2
}

/// Its one step takes the host's nodes out of the cluster, if that can go on without them.
pub fn draft(scope: Scope, name: &str) -> Result<Draft> {
    let (host, cluster) = (host(scope, name)?, seen::cluster(scope)?);
    let roster = scope.status.roster();
    let mut nodes = nodes_of(scope, host);

    let mut draft = Draft::default();
    draft.planned.push(Op::Lose.makes(change(host)));
    for node in &nodes {
        let removal = rebuild::removal(scope, node)
            .note("it is given up, and leaves etcd and Kubernetes if it is in them");
        draft.planned.push(Op::Remove.on(node, removal));
    }
    let doomed = nodes.iter().map(|node| Doomed {
        node: node.clone(),
        volumes: Vec::new(),
    });
    let losses = losses::in_kubernetes(cluster, &Vec::from_iter(doomed));
    draft.planned.extend(Op::Lose.makes_each(losses.changes));
    for (file, _) in roster
        .volumes
        .iter()
        .filter(|(_, number)| **number == host.number)
    {
        let volume = file.trim_end_matches(".qcow2");
        draft.notes.push(format!("only a backup has the volume {volume} now; `just restore-volume {volume}` brings it back"));
    }

    nodes.retain(|node| scope.spec.has_talos() && !scope.is_a_vm(node));
    if cluster.members().is_some() {
        draft.steps.push(Step {
            kind: StepKind::Remove,
            select: nodes,
        });
    } else if takes_the_quorum(scope, host) {
        draft.notes.push("etcd has lost its quorum with this host; `just restore latest` brings the cluster back".into());
    } else if !nodes.is_empty() {
        return Err(Error::failed(
            Code::NoQuorum,
            format!("etcd does not answer, and is needed to take the nodes of {name} out"),
            "`just start` or `just up` brings the other control planes up",
        ));
    }
    Ok(draft)
}
