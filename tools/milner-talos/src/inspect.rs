//! `milner-talos inspect`: checks from inside each node what milner assumes of Talos.

use milner_client::Live;
use milner_client::talos::Client;
use milner_core::names::{SYSTEM_SERIAL, volume_serial};
use milner_core::pipe::{Input, Output};
use milner_core::{Document, Node, Result, Role, Size, progress};
use milner_machine::Secrets;
use milner_plan::cluster::Facts;
use milner_schematic::{Memory, Schematic};
use serde::Serialize;

use crate::offline::no_secrets;
use crate::run::silence;

const BY_ID: &str = "/dev/disk/by-id";

#[derive(clap::Args)]
pub struct Options {
    /// Print a table instead of JSON
    #[arg(long)]
    table: bool,
}

#[derive(Serialize)]
struct Check {
    node: String,
    check: String,
    holds: bool,
    seen: String,
}

#[derive(Serialize)]
struct Inspection {
    #[serde(rename = "apiVersion")]
    api_version: &'static str,
    kind: &'static str,
    checks: Vec<Check>,
}

pub fn run(input: &Input, options: &Options) -> Result<Output> {
    let doc = input.read()?;
    let secrets = Secrets::load(&doc.cluster.secrets_dir)?.ok_or_else(|| no_secrets(&doc))?;
    let checks = milner_client::block_on(async {
        let live = milner_client::Observer::new(Some(secrets))?.look(&doc, |name| doc.is_selected(name)).await?;
        let mut checks = Vec::new();
        for node in doc.selected() {
            let found = match live.cluster.facts(&node.name).zip(live.client(&node.name)) {
                Some((facts, client)) => [reported(&doc, &live, node, facts)?, inside(node, client).await].concat(),
                None => vec![("it answers".to_owned(), false, silence(&live, &node.name))],
            };
            checks.extend(found.into_iter().map(|(check, holds, seen)| Check {
                node: node.name.clone(),
                check,
                holds,
                seen,
            }));
        }
        Ok(checks)
    })?;
    let failed = checks.iter().any(|check| !check.holds);
    let row =
        |it: &Check| format!("{}\t{}\t{}\t{}", if it.holds { "ok" } else { "FAILED" }, it.node, it.check, it.seen);
    let output = match options.table {
        true => Output::text(progress::table(checks.iter().map(row))),
        false => {
            Output::json(&Inspection { api_version: milner_core::document::API_VERSION, kind: "Inspection", checks })?
        }
    };
    Ok(output.check(failed))
}

/// What is checked, whether it holds, and what was seen.
type Found = (String, bool, String);

fn equals(check: &str, seen: Option<&str>, wanted: &str) -> Found {
    (check.to_owned(), seen == Some(wanted), seen.unwrap_or("nothing").to_owned())
}

fn told(known: Option<bool>) -> Option<&'static str> {
    known.map(|it| if it { "yes" } else { "no" })
}

fn reported(doc: &Document, live: &Live, node: &Node, facts: &Facts) -> Result<Vec<Found>> {
    let schematic = Schematic::of(&doc.image)?.id(&Memory::of(&doc.image)?);
    let in_kubernetes = live.cluster.kube_node(&node.name).and_then(|it| it.boot_id.as_deref());
    Ok(vec![
        equals("its hostname", facts.hostname.as_deref(), node.hostname()),
        equals("its schematic", facts.schematic.as_deref(), &schematic),
        equals("its Node has its boot id", in_kubernetes, facts.boot_id.as_deref().unwrap_or_default()),
        equals("its kubelet's certificate can be listed", told(facts.has_joined), "yes"),
    ])
}

async fn inside(node: &Node, client: &Client) -> Vec<Found> {
    let read = async |path| client.read_file(path).await.unwrap_or_else(|error| error.detail);
    let (memory, mounts, links) = tokio::join!(read("/proc/meminfo"), read("/proc/mounts"), client.names_in(BY_ID));
    let links = links.unwrap_or_default();
    let total =
        memory.lines().find_map(|line| line.strip_prefix("MemTotal:")?.trim_end_matches("kB").trim().parse().ok());
    let total = Size(total.unwrap_or(0u64).saturating_mul(1024));
    // The kernel and the firmware keep some.
    let mut found =
        vec![(format!("it has most of its {}", node.memory), total.0 >= node.memory.0 / 10 * 8, total.rounded())];
    for serial in [SYSTEM_SERIAL.to_owned()].into_iter().chain(node.volumes.keys().map(|name| volume_serial(name))) {
        let link = format!("virtio-{serial}");
        let virtio: Vec<&str> = links.iter().map(String::as_str).filter(|it| !it.contains("-part")).collect();
        found.push((format!("{BY_ID}/{link} exists"), links.contains(&link), virtio.join(" ")));
    }
    for point in node.volumes.keys().map(|name| format!("/var/mnt/{name}")) {
        let line = mounts.lines().find(|line| line.split(' ').nth(1) == Some(&point));
        found.push((format!("{point} is mounted"), line.is_some(), line.unwrap_or("nothing").to_owned()));
    }
    if node.role == Role::ControlPlane {
        let has_data = client.has_etcd_data().await.ok().flatten();
        found.push(equals("etcd's data can be listed", told(has_data), "yes"));
    }
    found
}
