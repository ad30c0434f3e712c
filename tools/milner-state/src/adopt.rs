//! `milner-state adopt`.

use milner_client::Observer;
use milner_core::pipe::{Input, Output};
use milner_core::{Document, Node, Result, Role, Vm, VmState, names, progress};
use milner_host::Libvirt;
use milner_plan::Host;
use milner_plan::adopt;
use milner_plan::cluster::Talos;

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
        progress::say(show::plan(&doc));
        if !doc.changes.is_empty() && !approve::said_yes(input.yes) {
            approve::confirm("claims all of that for milner", "MILNER_YES=1")?;
        }
        doc.approved = std::mem::take(&mut doc.changes);
        return Output::json(&doc);
    }
    let host = Libvirt::connect(&doc)?.observe_all(&mut doc)?;
    if options.leftovers {
        check_none_is_configured(&doc, &host)?;
    } else if adopt::domains(&doc, &host).next().is_some() || host.own_domains().next().is_none() {
        doc = adopt::describe(&doc, &host)?;
    }
    doc.changes = adopt::changes(&doc, &host)?;
    doc.notes = match (doc.changes.is_empty(), options.leftovers) {
        (true, _) => vec![format!("nothing with the names of cluster {} is left to adopt", doc.cluster.name)],
        (false, true) => vec!["`just down` then removes all of this".into()],
        (false, false) => vec!["nothing restarts; retire any script that deletes these by name".into()],
    };
    if table { Ok(Output::text(show::plan(&doc))) } else { Output::json(&doc) }
}

/// A node that runs with a config is part of somebody's cluster, and no leftover.
fn check_none_is_configured(doc: &Document, host: &Host) -> Result<()> {
    let running = adopt::domains(doc, host).filter(|domain| domain.state == VmState::Running);
    let as_node = |domain: &milner_plan::host::Domain| {
        let ip = adopt::address(host, domain)?.addr();
        let vm = Some(Vm { state: Some(VmState::Running), ..Vm::default() });
        Some(Node { name: domain.name.clone(), ip, vm, ..doc.nodes.first()?.clone() })
    };
    let found = Document { nodes: running.filter_map(as_node).collect(), ..doc.clone() };
    let asked: Vec<(&str, Role)> =
        found.nodes.iter().map(|node| (node.name.as_str(), names::role_of(&doc.cluster.name, &node.name))).collect();
    let live = milner_client::block_on(async { Ok(Observer::new(None)?.ask_talos(&found, &asked).await) })?;
    match live.cluster.nodes.iter().find(|(_, talos)| **talos == Talos::Foreign) {
        None => Ok(()),
        Some((name, _)) => Err(adopt::refusal(
            format!("{name} is running Talos with a config, so it is no leftover"),
            format!(
                "take the cluster over with `just adopt FILE`, where FILE holds its secrets; to throw it away, first \
                 stop it with {}",
                doc.virsh(format!("destroy {name}"))
            ),
        )),
    }
}
