//! The spec, the plan and the live state, for people.

use milner_cli::text::table;
use milner_model::{Document, Impact, Node, Size, Spec, Step, StepKind};

use crate::live::{EtcdState, LiveFields, NodeState, State};

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

pub fn hosts(spec: &Spec) -> String {
    Vec::from_iter(spec.hosts().map(|host| host.uri.as_str())).join(" and ")
}

/// As a cell's ending, where there are several hosts.
fn on(host: Option<&String>) -> String {
    host.map(|name| format!(" on {name}")).unwrap_or_default()
}

fn title(doc: &Document) -> String {
    let mut title = format!("cluster {} on {}", doc.spec.cluster.name, hosts(&doc.spec));
    if !doc.spec.files.is_empty() {
        let files: Vec<String> = doc
            .spec
            .files
            .iter()
            .map(|file| file.display().to_string())
            .collect();
        title += &format!(", from {}", files.join(", "));
    }
    title
}

pub fn spec(doc: &Document) -> String {
    let mut rows = vec!["NODE\tROLE\tIP\tMAC\tMEMORY\tVCPUS\tDISK\tVOLUMES".to_owned()];
    for Node {
        name,
        role,
        ip,
        mac,
        memory,
        vcpus,
        disk,
        volumes,
        ..
    } in doc.scope().selected_nodes_and_vms()
    {
        let volumes: Vec<String> = volumes
            .iter()
            .map(|(name, size)| format!("{name}={size}"))
            .collect();
        rows.push(format!(
            "{name}\t{role}\t{ip}\t{mac}\t{memory}\t{vcpus}\t{disk}\t{}",
            volumes.join(" ")
        ));
    }
    format!("The {}\n\n{}", title(doc), table(rows))
}

pub fn plan(doc: &Document) -> String {
    let mut text = format!("Plan for {}\n\n{}", title(doc), changes(doc));
    if !doc.plan.steps.is_empty() {
        text += &format!("Steps: {}.\n", steps(doc));
    }
    for note in &doc.plan.notes {
        text += &format!("Note: {note}.\n");
    }
    for finding in &doc.plan.unmet {
        text += &format!(
            "No step can mend this: {}; {}.\n",
            finding.message, finding.fix
        );
    }
    text
}

fn changes(doc: &Document) -> String {
    let changes = &doc.plan.changes;
    if changes.is_empty() {
        return "No changes.\n".into();
    }
    let mut rows = vec!["IMPACT\tCHANGE\tNAME\tDETAIL".to_owned()];
    for change in changes {
        // A path would widen the column for every row, so it goes with the details.
        let path = change
            .name
            .rsplit_once('/')
            .filter(|_| !change.resource.is_in_kubernetes());
        let (name, detail) = match (path, change.detail()) {
            (Some((_, file)), detail) if detail.is_empty() => (file, change.name.clone()),
            (Some((_, file)), detail) => (file, format!("{}; {detail}", change.name)),
            (None, detail) => (change.name.as_str(), detail),
        };
        let host = on(change
            .host
            .as_ref()
            .filter(|_| doc.spec.has_several_hosts()));
        rows.push(format!(
            "{}\t{} {}\t{name}{host}\t{detail}",
            change.impact, change.action, change.resource
        ));
    }
    let mut counts = Vec::new();
    for impact in [Impact::Safe, Impact::Restart, Impact::Destroy] {
        counts.push(format!(
            "{} {impact}",
            changes
                .iter()
                .filter(|change| change.impact == impact)
                .count()
        ));
    }
    format!("{}\nChanges: {}.\n", table(rows), counts.join(", "))
}

pub fn steps(doc: &Document) -> String {
    doc.plan
        .steps
        .iter()
        .map(|step| in_words(doc, step))
        .collect::<Vec<_>>()
        .join("; ")
}

fn in_words(doc: &Document, step: &Step) -> String {
    let verb = match step.kind {
        StepKind::Prepare => "prepare the storage",
        StepKind::Apply | StepKind::ApplyVms if step.select.is_empty() => {
            "update what the nodes share"
        }
        StepKind::Apply | StepKind::ApplyVms if doc.plan.changes.is_empty() => "wait for",
        StepKind::Apply if step.select.iter().all(|name| stays_up(doc, name)) => "update",
        StepKind::Apply | StepKind::ApplyVms => "bring up",
        StepKind::Restart => "restart",
        StepKind::Replace => "replace",
        StepKind::Remove => "take out",
        StepKind::Wipe => "wipe",
        StepKind::Wait => "wait for",
        StepKind::Backup => "back up",
        StepKind::Upgrade => "upgrade",
        StepKind::UpgradeKubernetes => return "upgrade Kubernetes".to_owned(),
        StepKind::Deploy if doc.plan.changes.is_empty() => "wait for the apps",
        StepKind::Deploy => "deploy the apps",
        StepKind::Publish => "publish the ports",
        StepKind::Tidy => "tidy the storage",
        StepKind::Safekeep => "keep the secrets and the VMs' UUIDs with the disks",
    };
    format!("{verb} {}", step.select.join(", "))
        .trim_end()
        .to_owned()
}

fn stays_up(doc: &Document, name: &String) -> bool {
    let mut its_steps = doc
        .plan
        .steps
        .iter()
        .filter(|step| step.select.contains(name));
    doc.status.is_running(name)
        && its_steps.all(|step| {
            matches!(
                step.kind,
                StepKind::Apply | StepKind::Upgrade | StepKind::UpgradeKubernetes
            )
        })
}

pub fn state(State { doc, live }: &State) -> String {
    let mut rows = vec!["NODE\tROLE\tIP\tVM\tTALOS\tSTAGE\tKUBERNETES\tSTATUS".to_owned()];
    for node in live.nodes.iter().chain(&live.retired) {
        if !doc.run.filtered || doc.is_selected(&node.name) {
            rows.push(node_row(doc, node));
        }
    }
    for vm in doc.scope().selected_vms() {
        let status = if doc.status.answers_ssh(&vm.name) {
            "SSH answers"
        } else {
            "no SSH"
        };
        rows.push(format!(
            "{}\t{}\t{}\t{}\t-\t-\t-\t{status}",
            vm.name,
            vm.role,
            vm.ip,
            vm_cell(doc, &vm.name)
        ));
    }
    format!(
        "The {}\n\n{}\n{}",
        title(doc),
        table(rows),
        table(shared_rows(doc, live))
    )
}

fn vm_cell(doc: &Document, name: &str) -> String {
    let status = &doc.status;
    let state = status
        .not_running(name)
        .or(status.vm_state(name).map(|it| it.to_string()));
    or_dash(state) + &on(status.machines.get(name).and_then(|it| it.host.as_ref()))
}

fn node_row(
    doc: &Document,
    NodeState {
        name,
        talos,
        kubernetes,
    }: &NodeState,
) -> String {
    let (ip, remark) = match doc.status.retired(name) {
        Some(retired) => (retired.ip, Some("no longer in the config")),
        None => (
            doc.status
                .other_address(name)
                .or(doc.spec.node(name).map(|node| node.ip)),
            talos.reason.as_deref(),
        ),
    };
    let both_names = match &kubernetes.name {
        Some(other) if other != name => format!("{name} ({other})"),
        _ => name.clone(),
    };
    let cells = [
        both_names,
        or_dash(
            doc.scope()
                .known_with_vms()
                .find(|it| it.0 == name)
                .map(|it| it.1),
        ),
        or_dash(ip),
        vm_cell(doc, name),
        or_dash(talos.version.as_ref()),
        or_dash(talos.stage.as_ref()),
        or_dash(kubernetes.version.as_ref()),
        or_dash(
            kubernetes
                .ready
                .map(|ready| if ready { "Ready" } else { "NotReady" }),
        ),
        remark.unwrap_or_default().to_owned(),
    ];
    cells.join("\t")
}

fn shared_rows(doc: &Document, live: &LiveFields) -> Vec<String> {
    let network = live
        .network
        .reason
        .clone()
        .unwrap_or(or_dash(live.network.state));
    let mut rows = vec![format!(
        "network\t{}, {}: {network}",
        doc.spec.network.name, doc.spec.network.cidr
    )];
    if doc.spec.has_talos() {
        let endpoint = doc.status.settings.as_ref().map(|it| &it.endpoint);
        rows.push(format!("endpoint\t{}", or_dash(endpoint)));
        rows.push(format!("etcd\t{}", members(&live.etcd)));
    }
    rows.push(format!("backup\t{}", live.last_backup.show()));
    for host in &live.host_states {
        let state = host
            .network
            .reason
            .clone()
            .or(host.link.as_ref().map(|link| format!("linked from {link}")));
        rows.push(format!(
            "host\t{}: {}",
            host.name,
            state.unwrap_or("not linked".into())
        ));
    }
    for pool in live.pools.iter().flatten() {
        let usual = format!(
            "{}, {} free",
            pool.state,
            or_dash(pool.free.map(Size::rounded))
        );
        rows.push(format!(
            "pool\t{}{}, {}: {}",
            pool.name,
            on(pool.host.as_ref()),
            pool.path.display(),
            pool.reason.clone().unwrap_or(usual)
        ));
    }
    for volume in live.volumes.iter().flatten() {
        let place = volume
            .node
            .as_ref()
            .map_or("unattached".into(), |node| format!("on {node}"));
        let used = or_dash(volume.used.map(Size::rounded));
        rows.push(format!(
            "volume\t{}{}: {used} of {} used, {place}",
            volume.name,
            on(volume.host.as_ref()),
            or_dash(volume.size)
        ));
    }
    rows
}

fn members(etcd: &EtcdState) -> String {
    let Some(members) = &etcd.members else {
        return or_dash(etcd.reason.as_ref());
    };
    let mut names = Vec::new();
    for member in members {
        let remark = if member.learner { " (learner)" } else { "" };
        names.push(format!("{}{remark}", member.name));
    }
    names.join(", ")
}
