//! The spec, the plan and the live state, for people.

use milner_core::progress::table;
use milner_core::{Change, Document, Impact, Node, Size, Step, StepKind, VmState};
use milner_plan::rebuild::vm_of;

use crate::live::State;

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

fn headed(head: &str, rows: impl Iterator<Item = String>) -> String {
    table(std::iter::once(head.to_owned()).chain(rows))
}

fn title(doc: &Document) -> String {
    let files: Vec<String> = doc.files.iter().map(|file| file.display().to_string()).collect();
    let from = if files.is_empty() { String::new() } else { format!(", from {}", files.join(", ")) };
    format!("cluster {} on {}{from}", doc.cluster.name, doc.host.uri)
}

pub fn spec(doc: &Document) -> String {
    let row = |node: &Node| {
        let Node { name, role, ip, mac, memory, vcpus, disk, .. } = node;
        let volumes: Vec<String> = node.volumes.iter().map(|(name, size)| format!("{name}={size}")).collect();
        format!("{name}\t{role}\t{ip}\t{mac}\t{memory}\t{vcpus}\t{disk}\t{}", volumes.join(" "))
    };
    let nodes = headed("NODE\tROLE\tIP\tMAC\tMEMORY\tVCPUS\tDISK\tVOLUMES", doc.selected().map(row));
    format!("The {}\n\n{nodes}", title(doc))
}

pub fn plan(doc: &Document) -> String {
    let mut text = format!("Plan for {}\n\n", title(doc));
    if doc.changes.is_empty() {
        text.push_str("No changes.\n");
    } else {
        let row = |it: &Change| format!("{}\t{} {}\t{}\t{}", it.impact, it.action, it.resource, it.name, it.detail());
        let count = |impact| format!("{} {impact}", doc.changes.iter().filter(|it| it.impact == impact).count());
        text.push_str(&headed("IMPACT\tCHANGE\tNAME\tDETAIL", doc.changes.iter().map(row)));
        text.push_str(&format!(
            "\nChanges: {}.\n",
            [Impact::Safe, Impact::Restart, Impact::Destroy].map(count).join(", ")
        ));
    }
    let stays_up = |name: &String| {
        let is_stopped = |step: &Step| {
            ![StepKind::Apply, StepKind::Upgrade, StepKind::UpgradeKubernetes].contains(&step.kind)
                && step.select.contains(name)
        };
        vm_of(doc, name).is_some_and(|vm| vm.state == Some(VmState::Running)) && !doc.steps.iter().any(is_stopped)
    };
    let steps = doc.steps.iter().map(|step| {
        let verb = match step.kind {
            StepKind::Prepare => "prepare the storage",
            StepKind::Apply if step.select.is_empty() => "update what the nodes share",
            StepKind::Apply if doc.changes.is_empty() => "wait for",
            StepKind::Apply if step.select.iter().all(stays_up) => "update",
            StepKind::Apply => "bring up",
            StepKind::Restart => "restart",
            StepKind::Replace => "replace",
            StepKind::Remove => "take out",
            StepKind::Wipe => "wipe",
            StepKind::Wait => "wait for",
            StepKind::Backup => "back up",
            StepKind::Upgrade => "upgrade",
            StepKind::UpgradeKubernetes => return "upgrade Kubernetes".to_owned(),
            StepKind::Tidy => "tidy the storage",
            StepKind::Safekeep => "keep the secrets and the VMs' UUIDs with the disks",
        };
        format!("{verb} {}", step.select.join(", ")).trim_end().to_owned()
    });
    if let Some(steps) = steps.reduce(|all, step| format!("{all}; {step}")) {
        text.push_str(&format!("Steps: {steps}.\n"));
    }
    text.extend(doc.notes.iter().map(|note| format!("Note: {note}.\n")));
    text.extend(doc.unmet.iter().map(|it| format!("No step can mend this: {}; {}.\n", it.message, it.fix)));
    text
}

pub fn state(state: &State) -> String {
    let State { doc, nodes, network, rest } = state;
    let row = |(name, role)| {
        let (vm, node) = (vm_of(doc, name)?, nodes.get(name)?);
        let (ip, retired) = match doc.node(name) {
            Some(wanted) => (Some(vm.address.unwrap_or(wanted.ip)), None),
            None => (doc.retired.iter().find(|it| it.name == name)?.ip, Some("no longer in the config".to_owned())),
        };
        let ready = node.kubernetes.ready.map(|ready| if ready { "Ready" } else { "NotReady" });
        let why = retired.or(node.talos.reason.clone()).unwrap_or_default();
        let talos = format!("{}\t{}", or_dash(node.talos.stage.as_ref()), or_dash(node.talos.version.as_ref()));
        Some(format!("{name}\t{role}\t{}\t{}\t{talos}\t{}\t{why}", or_dash(ip), or_dash(vm.state), or_dash(ready)))
    };
    let shown = doc.known().filter(|(name, _)| !doc.filtered || doc.is_selected(name));
    let mut parts = vec![
        format!("The {}\n", title(doc)),
        headed("NODE\tROLE\tIP\tVM\tTALOS\tVERSION\tKUBERNETES", shown.filter_map(row)),
    ];

    let activity = network.reason.clone().unwrap_or_else(|| or_dash(network.state));
    let members = rest.etcd.members.as_ref().map(|members| {
        let name =
            |it: &crate::live::MemberState| if it.learner { format!("{} (learner)", it.name) } else { it.name.clone() };
        members.iter().map(name).collect::<Vec<_>>().join(", ")
    });
    let mut lines = vec![
        format!("network\t{}, {}: {activity}", doc.network.name, doc.network.cidr),
        format!("endpoint\t{}", or_dash(doc.cluster.live.as_ref().map(|live| &live.endpoint))),
        format!("etcd\t{}", or_dash(members.as_ref().or(rest.etcd.reason.as_ref()))),
    ];
    lines.extend(rest.pools.iter().flatten().map(|pool| {
        let health = pool
            .reason
            .clone()
            .unwrap_or_else(|| format!("{}, {} free", pool.state, or_dash(pool.free.map(Size::rounded))));
        format!("pool\t{}, {}: {health}", pool.name, pool.path.display())
    }));
    lines.extend(rest.volumes.iter().flatten().map(|volume| {
        let place = volume.node.as_ref().map_or_else(|| "unattached".into(), |node| format!("on {node}"));
        format!(
            "volume\t{}: {} of {} used, {place}",
            volume.name,
            or_dash(volume.used.map(Size::rounded)),
            or_dash(volume.size)
        )
    }));
    parts.push(table(lines));
    parts.join("\n")
}
