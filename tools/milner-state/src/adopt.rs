//! `milner-state adopt`: lists what an adoption would claim, and what it would then change on the host.

use milner_libvirt::Libvirt;
use milner_model::cluster::Talos;
use milner_model::host::Domain;
use milner_model::{
    Change, Document, HostStatus, Machine, Node, Observed, Plan, Result, Role, Spec, Status, Vm,
};
use milner_plan::adopt;
use milner_talos_api::Observer;

pub fn plan(mut doc: Document, leftovers: bool) -> Result<Document> {
    adopt::check_one_host(&doc.spec)?;
    let host = Libvirt::connect(&doc.spec.host)?.observe_all(doc.scope())?;
    let host = doc.see(host);
    let is_all_milners = adopt::domains(doc.scope(), &host).next().is_none()
        && host.own_domains().next().is_some()
        && host
            .own_domains()
            .filter_map(Domain::hardware)
            .all(|hardware| !hardware.adopted);
    let mut notes = Vec::new();
    if leftovers {
        notes = check_none_is_configured(&doc, &host)?;
        notes.push("`just down` then removes all of this".into());
    } else if !is_all_milners {
        let (spec, status) = adopt::describe(doc.scope(), &host)?;
        (doc.spec, doc.status) = (spec.into(), status.into());
        doc.select_the_configs_nodes();
        notes.push("nothing restarts; retire any script that deletes these by name".into());
    }
    doc.plan = Plan::of(adopt::changes(doc.scope(), &host)?, notes).into();
    Ok(doc)
}

/// What follows the claims. It hangs on the Talos and the image that the survey has found.
pub fn finishing(surveyed: &Document) -> Result<Vec<Change>> {
    let mut doc = surveyed.clone();
    let host = Libvirt::connect(&doc.spec.host)?.observe_all(doc.scope())?;
    let claimed = doc.see(adopt::as_claimed(doc.scope(), &host));
    doc.spec = adopt::without_additions(&doc.spec, &claimed).into();
    adopt::finishing(doc.scope(), &claimed)
}

/// A node that runs with a config is part of somebody's cluster, and no leftover. Returns a note for each that may be.
fn check_none_is_configured(doc: &Document, host: &HostStatus) -> Result<Vec<String>> {
    let on: Vec<&Domain> = adopt::domains(doc.scope(), host)
        .filter(|domain| domain.live.is_some())
        .collect();
    let mut spec = Spec {
        nodes: Vec::new(),
        ..Spec::clone(&doc.spec)
    };
    let mut status = Status::default();
    for domain in &on {
        let name = domain.name.clone();
        let configured = doc.spec.node(&name).map(|node| node.ip);
        let ip = adopt::address(host, domain)
            .map(|it| it.addr())
            .or(configured);
        if let (Some(ip), Some(like)) = (ip, doc.spec.nodes.first()) {
            let vm = Observed::Present(Vm::new(domain.state));
            status.machines.insert(
                name.clone(),
                Machine {
                    vm,
                    ..Machine::default()
                },
            );
            spec.nodes.push(Node {
                name,
                ip,
                ..like.clone()
            });
        }
    }
    let found = Document {
        status: status.into(),
        ..spec.into()
    };
    let asked: Vec<(&str, Role)> = found.known().collect();
    let live = milner_talos_api::block_on(async {
        Ok(Observer::new(None)?.ask_talos(found.scope(), &asked).await)
    })?;
    let judge = |Domain { name, state, .. }: &Domain| match live.cluster.nodes.get(name) {
        Some(Talos::Maintenance(_)) => None,
        Some(Talos::Foreign) => Some(Err(adopt::refusal(
            format!("{name} is running Talos with a config, so it is no leftover"),
            format!(
                "take the cluster over with `just adopt FILE`, where FILE holds its secrets; to throw it away, first \
                 stop it with {}",
                doc.spec.host.virsh(format!("destroy {name}"))
            ),
        ))),
        _ => Some(Ok(format!(
            "{name} is {state} and does not answer, so there is no telling whether it is in use"
        ))),
    };
    on.into_iter().filter_map(judge).collect()
}
