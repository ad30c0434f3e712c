//! `milner-state adopt`.

use milner_client::Observer;
use milner_core::pipe::{Input, Output};
use milner_core::{Document, Node, Result, Role, Vm, progress};
use milner_host::Libvirt;
use milner_plan::Host;
use milner_plan::adopt;
use milner_plan::cluster::Talos;
use milner_plan::host::Domain;

use crate::{approve, show};

#[derive(clap::Args)]
pub struct Options {
    /// List the leftovers of a cluster that does not run, for `just down` to clear
    #[arg(long)]
    leftovers: bool,
    /// Show the adoption that the document lists, get consent for it, and print it approved
    #[arg(long, conflicts_with = "leftovers")]
    approve: bool,
}

pub fn run(mut doc: Document, input: &Input, options: &Options, table: bool) -> Result<Output> {
    if options.approve {
        if doc.changes.is_empty() {
            doc.notes = vec![format!("nothing with the names of cluster {} is left to adopt", doc.cluster.name)];
        }
        progress::say(show::plan(&doc));
        if !doc.changes.is_empty() && !approve::said_yes(input.yes) {
            approve::confirm("claims all of that for milner", "MILNER_YES=1")?;
        }
        doc.approved = std::mem::take(&mut doc.changes);
        return Output::json(&doc);
    }
    let host = Libvirt::connect(&doc)?.observe_all(&mut doc)?;
    let is_all_milners = adopt::domains(&doc, &host).next().is_none()
        && host.own_domains().next().is_some()
        && host.own_domains().filter_map(Domain::hardware).all(|hardware| !hardware.adopted);
    if options.leftovers {
        doc.notes = check_none_is_configured(&doc, &host)?;
        doc.notes.push("`just down` then removes all of this".into());
    } else if !is_all_milners {
        doc = adopt::describe(&doc, &host)?;
        doc.notes = vec!["nothing restarts; retire any script that deletes these by name".into()];
    }
    doc.changes = adopt::changes(&doc, &host)?;
    if table { Ok(Output::text(show::plan(&doc))) } else { Output::json(&doc) }
}

/// A node that runs with a config is part of somebody's cluster, and no leftover. Returns a note for each that may be.
fn check_none_is_configured(doc: &Document, host: &Host) -> Result<Vec<String>> {
    let on: Vec<&Domain> = adopt::domains(doc, host).filter(|domain| domain.live.is_some()).collect();
    let as_node = |domain: &&Domain| {
        let ip = adopt::address(host, domain).map(|it| it.addr()).or_else(|| Some(doc.node(&domain.name)?.ip))?;
        let vm = Some(Vm { state: Some(domain.state), ..Vm::default() });
        Some(Node { name: domain.name.clone(), ip, vm, ..doc.nodes.first()?.clone() })
    };
    let found = Document { nodes: on.iter().filter_map(as_node).collect(), retired: Vec::new(), ..doc.clone() };
    let asked: Vec<(&str, Role)> = found.known().collect();
    let live = milner_client::block_on(async { Ok(Observer::new(None)?.ask_talos(&found, &asked).await) })?;
    let judge = |Domain { name, state, .. }: &Domain| match live.cluster.nodes.get(name) {
        Some(Talos::Maintenance(_)) => None,
        Some(Talos::Foreign) => Some(Err(adopt::refusal(
            format!("{name} is running Talos with a config, so it is no leftover"),
            format!(
                "take the cluster over with `just adopt FILE`, where FILE holds its secrets; to throw it away, first \
                 stop it with {}",
                doc.virsh(format!("destroy {name}"))
            ),
        ))),
        _ => Some(Ok(format!("{name} is {state} and does not answer, so there is no telling whether it is in use"))),
    };
    on.into_iter().filter_map(judge).collect()
}
