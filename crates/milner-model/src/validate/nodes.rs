//! The rules for each node, and for the nodes together.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use crate::fault::{Blame, Checked, Key, bad_config, ensure};
use crate::names::LABEL_RULE;
use crate::spec::Network;
use crate::{Node, Result, Role, Size, Spec, labels, names};

const MOST_NODES: usize = 250;

pub fn check_node_count(count: usize) -> Result<()> {
    ensure(
        count <= MOST_NODES,
        format!("{count} nodes are more than the limit of {MOST_NODES}"),
        "use fewer and larger nodes, or a second cluster",
    )
}

pub(super) fn check_all(spec: &Spec) -> Checked {
    check_node_count(spec.nodes_and_vms().count())
        .at("nodes")
        .at("workers.count")?;
    for node in spec.nodes_and_vms() {
        check_place(spec, node)?;
        check_hardware(spec, node)?;
        check_labels(spec, node)?;
        check_taints(spec, node)?;
        check_name(spec, &node.name, node.role)?;
    }
    let hint =
        "keep at least one control plane, or a VM of [vms]; `just down` removes the whole cluster";
    if spec.teardown {
        ensure(
            spec.nodes_and_vms().next().is_none(),
            "a teardown lists no nodes",
            hint,
        )?;
    } else if spec.has_talos() || spec.vms.is_empty() {
        let has_one = spec.control_planes().next().is_some();
        let first = format!("{}-cp-1", spec.cluster.name);
        ensure(has_one, "the cluster has no control plane", hint).at(key(
            spec,
            &first,
            &["absent"],
        ))?;
    }
    check_unique(spec, "name", &[], |node| vec![node.name.clone()])?;
    check_unique(spec, "ip", &["ip"], |node| vec![node.ip.to_string()])?;
    check_vip_is_free(spec)?;
    check_unique(spec, "mac", &["mac"], |node| vec![node.mac.to_string()])?;
    check_unique(spec, "hostname", &["hostname"], |node| {
        vec![node.hostname().into()]
    })?;
    check_unique(spec, "disk name", &["volumes"], |node| {
        node.disk_files().collect()
    })
}

/// Where the config may have a node's setting.
fn key(spec: &Spec, node: &str, path: &[&str]) -> Key {
    Key::of_node(&spec.cluster.name, node, path)
}

pub(super) fn check_name(spec: &Spec, name: &str, role: Role) -> Checked {
    let cluster = &spec.cluster.name;
    ensure(
        names::is_label(name) && names::short(cluster, name).is_some(),
        format!("{name:?} is not a name for a node of cluster {cluster}"),
        format!("{LABEL_RULE}, at most 63 with the prefix `{cluster}-`"),
    )
    .at(key(spec, name, &[]))?;
    ensure(
        (role == Role::ControlPlane) == (names::role_of(cluster, name) == Role::ControlPlane),
        format!("{name} cannot have the role {role}"),
        "control planes, and only they, are named cp-1 to cp-3",
    )?;
    Ok(())
}

pub(super) fn check_address(network: &Network, owner: &str, ip: Ipv4Addr) -> Result<()> {
    let cidr = network.cidr;
    let gateway = network.gateway();
    let broadcast = cidr.broadcast();
    let problem = if cidr.contains(&ip) {
        "is not free in"
    } else {
        "lies outside the subnet"
    };
    ensure(
        ip > gateway && ip < broadcast,
        format!("{owner} would have the address {ip}, which {problem} {cidr}"),
        format!("give it an address between {gateway} and {broadcast}, or widen network.cidr"),
    )
}

/// Its host, its addresses and its hostname.
fn check_place(spec: &Spec, node: &Node) -> Checked {
    let Node {
        name, host, mac, ..
    } = node;
    let hosts = Vec::from_iter(spec.hosts().map(|host| host.name.as_str()));
    ensure(
        hosts.contains(&host.as_str()),
        format!("{name} is on the host {host:?}, which the cluster does not have"),
        format!(
            "add [hosts.{host}] with its `uri`, or name one of {}",
            hosts.join(", ")
        ),
    )
    .at(key(spec, name, &["host"]))?;
    check_address(&spec.network, name, node.ip)
        .at(key(spec, name, &["ip"]))
        .at("network.cidr")?;
    ensure(
        mac.suits_a_guest(),
        format!("mac of {name} is {mac}, which a guest cannot use"),
        "give one that starts with 52:54",
    )
    .at(key(spec, name, &["mac"]))?;
    if let Some(hostname) = &node.hostname {
        ensure(
            names::is_dns_name(hostname),
            format!("hostname of {name} is {hostname:?}, which is not a DNS name"),
            format!("{LABEL_RULE}, at most 63 between dots"),
        )
        .at(key(spec, name, &["hostname"]))?;
    }
    Ok(())
}

fn check_hardware(spec: &Spec, node: &Node) -> Checked {
    let Node {
        name,
        vcpus,
        volumes,
        ..
    } = node;
    let check_size = |path: &[&str], size: Size, least: Size| {
        ensure(
            size >= least && size.is_whole_mib(),
            format!("{} of {name} is {size}", path.join(".")),
            format!("give at least {least}, in whole MiB"),
        )
        .at(key(spec, name, path))
    };
    ensure(
        (1..=255).contains(vcpus),
        format!("vcpus of {name} is {vcpus}"),
        "give 1 to 255",
    )
    .at(key(spec, name, &["vcpus"]))?;
    check_size(&["memory"], node.memory, Size::mib(512))?;
    let is_a_vm = node.cloud_init().is_some();
    check_size(&["disk"], node.disk, Size::gib(if is_a_vm { 1 } else { 5 }))?;
    // Disks are named vda to vdz, and a seed is one of them.
    let most = 25 - usize::from(is_a_vm);
    ensure(
        volumes.len() <= most,
        format!("{name} has {} volumes", volumes.len()),
        format!("give it at most {most}"),
    )
    .at(key(spec, name, &["volumes"]))?;
    // A VM learns the name from the serial.
    let longest = if is_a_vm { 16 } else { 34 };
    for (volume, size) in volumes {
        let path = ["volumes", volume];
        ensure(
            names::is_label(volume) && volume.len() <= longest && volume != "disk",
            format!("{name} has a volume named {volume:?}"),
            format!("{LABEL_RULE}, at most {longest}, and not \"disk\""),
        )
        .at(key(spec, name, &path))?;
        // XFS, which Talos puts on it, needs 300 MB.
        check_size(&path, *size, Size::mib(512))?;
    }
    Ok(())
}

fn check_labels(spec: &Spec, node: &Node) -> Checked {
    let name = &node.name;
    for (label, value) in &node.labels {
        ensure(
            labels::is_valid(label, value),
            format!("{name} has the label {label:?} = {value:?}, which Kubernetes refuses"),
            "use at most 63 letters, digits and inner `-`, `_` and `.`; a key may start with `domain/`",
        )
        .at(key(spec, name, &["labels", label]))?;
    }
    Ok(())
}

fn check_taints(spec: &Spec, node: &Node) -> Checked {
    let name = &node.name;
    let mut ids = BTreeSet::new();
    for taint in &node.taints {
        ensure(
            !taint.mirrors_a_condition(),
            format!(
                "{name} has the taint {taint}, of a kind that Kubernetes sets and removes itself"
            ),
            "use a key outside node.kubernetes.io/",
        )
        .at(key(spec, name, &["taints"]))?;
        ensure(
            ids.insert(taint.id()),
            format!("{name} has the taint {} twice", taint.id()),
            "keep one for each key and effect",
        )
        .at(key(spec, name, &["taints"]))?;
    }
    Ok(())
}

/// Refuses two nodes that share one of their `values`, which the config has at `path`.
fn check_unique(
    spec: &Spec,
    what: &str,
    path: &[&str],
    values: fn(&Node) -> Vec<String>,
) -> Checked {
    let mut owners = BTreeMap::new();
    for node in spec.nodes_and_vms() {
        for value in values(node) {
            if let Some(first) = owners.insert(value.clone(), &node.name) {
                let mut clash = clash(first, &node.name, what, &value);
                if let (Err(error), Role::Vm, "ip") = (&mut clash, node.role, what) {
                    error.hint = "set `ip` under the [vms.NAME] that is new; its default comes from its name alone".into();
                }
                return clash
                    .at(key(spec, &node.name, path))
                    .at(key(spec, first, path));
            }
        }
    }
    Ok(())
}

fn check_vip_is_free(spec: &Spec) -> Checked {
    for node in spec.nodes_and_vms() {
        if spec.network.vip == Some(node.ip) {
            return clash(&node.name, "the VIP", "ip", &node.ip.to_string())
                .at("network.vip")
                .at(key(spec, &node.name, &["ip"]));
        }
    }
    Ok(())
}

fn clash(first: &str, second: &str, what: &str, value: &str) -> Result<()> {
    Err(bad_config(
        format!("{first} and {second} have the same {what}, {value}"),
        format!("give one of them another {what}"),
    ))
}
