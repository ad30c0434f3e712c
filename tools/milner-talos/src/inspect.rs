//! `milner-talos inspect`: checks from inside each node what milner assumes of Talos.

use milner_cli::{Input, Output};
use milner_factory::{Memory, Schematic};
use milner_model::cluster::Facts;
use milner_model::document::json::Header;
use milner_model::names::SYSTEM_SERIAL;
use milner_model::{Document, Node, Result, Role, Size, readiness};
use milner_talos_api::talos::Client;
use milner_talos_api::{Live, Observer};
use serde::Serialize;

use crate::stored_secrets;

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
    #[serde(flatten)]
    header: Header,
    checks: Vec<Check>,
}

pub fn run(input: &Input, options: Options) -> Result<Output> {
    let checks = milner_talos_api::block_on(inspect(&input.read()?))?;
    let has_failed = checks.iter().any(|check| !check.holds);
    let output = if options.table {
        Output::for_people(milner_cli::text::table(checks.iter().map(row)))
    } else {
        let header = Header::of("Inspection");
        Output::json(&Inspection { header, checks })?
    };
    Ok(output.check(has_failed))
}

fn row(check: &Check) -> String {
    let verdict = if check.holds { "ok" } else { "FAILED" };
    format!("{verdict}\t{}\t{}\t{}", check.node, check.check, check.seen)
}

async fn inspect(doc: &Document) -> Result<Vec<Check>> {
    let observer = Observer::new(Some(stored_secrets::require(&doc.spec)?))?;
    let live = observer
        .look(doc.scope(), |name| doc.is_selected(name))
        .await?;
    let mut checks = Vec::new();
    for node in doc.selected() {
        let mut list = Checklist {
            node,
            checks: &mut checks,
        };
        let Some((facts, client)) = live.cluster.facts(&node.name).zip(live.client(&node.name))
        else {
            list.add(
                "it answers",
                false,
                readiness::silence(&live.cluster, &node.name),
            );
            continue;
        };
        let schematic = Schematic::of(&doc.spec.image)?.id(&Memory::of(&doc.spec.image)?);
        list.check_facts(&live, facts, &schematic);
        list.check_memory(client).await;
        list.check_disks(client).await;
        if node.role == Role::ControlPlane {
            let has_data = client.has_etcd_data().await.unwrap_or_default();
            list.expect_yes("etcd's data can be listed", has_data);
        }
    }
    Ok(checks)
}

/// Adds the checks of one node.
struct Checklist<'a> {
    node: &'a Node,
    checks: &'a mut Vec<Check>,
}

impl Checklist<'_> {
    fn add(&mut self, check: impl ToString, holds: bool, seen: impl ToString) {
        self.checks.push(Check {
            node: self.node.name.clone(),
            check: check.to_string(),
            holds,
            seen: seen.to_string(),
        });
    }

    fn expect(&mut self, check: &str, seen: Option<&str>, wanted: &str) {
        self.add(check, seen == Some(wanted), seen.unwrap_or("nothing"));
    }

    fn expect_yes(&mut self, check: &str, seen: Option<bool>) {
        self.expect(check, seen.map(|yes| if yes { "yes" } else { "no" }), "yes");
    }

    fn check_facts(&mut self, live: &Live, facts: &Facts, schematic: &str) {
        self.expect(
            "its hostname",
            facts.hostname.as_deref(),
            self.node.hostname(),
        );
        self.expect("its schematic", facts.schematic.as_deref(), schematic);
        let kube_node = live.cluster.kube_node(&self.node.name);
        self.expect(
            "its Node has its boot id",
            kube_node.and_then(|node| node.boot_id.as_deref()),
            facts.boot_id.as_deref().unwrap_or_default(),
        );
        self.expect_yes("its kubelet's certificate can be listed", facts.has_joined);
    }

    async fn check_memory(&mut self, client: &Client) {
        let wanted = self.node.memory;
        let meminfo = client.read_file("/proc/meminfo").await.unwrap_or_default();
        let kib = meminfo.lines().find_map(|line| {
            line.strip_prefix("MemTotal:")?
                .trim_end_matches("kB")
                .trim()
                .parse()
                .ok()
        });
        let total = Size(kib.unwrap_or(0u64).saturating_mul(1024));
        // The kernel and the firmware keep some.
        let has_most = total.0 >= wanted.0 / 10 * 8;
        self.add(
            format!("it has most of its {wanted}"),
            has_most,
            total.rounded(),
        );
    }

    async fn check_disks(&mut self, client: &Client) {
        let volumes = self.node.mounted_volumes();
        let links = client.names_in(BY_ID).await.unwrap_or_default();
        let mut serials = vec![SYSTEM_SERIAL.to_owned()];
        serials.extend(
            self.node
                .volumes
                .keys()
                .map(|name| self.node.serial_of(name)),
        );
        let whole_disks: Vec<_> = links
            .iter()
            .filter(|link| !link.contains("-part"))
            .cloned()
            .collect();
        for serial in serials {
            let link = format!("virtio-{serial}");
            self.add(
                format!("{BY_ID}/{link} exists"),
                links.contains(&link),
                whole_disks.join(" "),
            );
        }

        let mounts = client.read_file("/proc/mounts").await.unwrap_or_default();
        for name in volumes {
            let point = format!("/var/mnt/{name}");
            let line = mounts
                .lines()
                .find(|line| line.split(' ').nth(1) == Some(&point));
            self.add(
                format!("{point} is mounted"),
                line.is_some(),
                line.unwrap_or("nothing"),
            );
        }
    }
}
