//! What holds each node back, from its console and its Talos API.

use milner_diagnose::vm::Guest;
use milner_diagnose::{Console, talos};
use milner_libvirt::console::Log;
use milner_libvirt::{Hosts, Libvirt};
use milner_model::cluster::Talos;
use milner_model::guest::{Card, GuestVm, Power};
use milner_model::{Code, Error, Finding, Node, Readiness, Result, Scope, Severity, readiness};
use milner_plan::nodes;
use milner_talos_api::Live;
use milner_talos_api::talos::PORT;

use milner_shell::Port;

/// A healthy node has no finding, and nor has one that is yet to be made.
pub async fn nodes(scope: Scope<'_>, hosts: &Hosts, live: &Live) -> Vec<Finding> {
    let mut findings = Vec::new();
    for node in scope.selected_nodes_and_vms() {
        let scope = scope.on(scope.home_of(&node.name));
        let has_a_vm = scope.status.vm(&node.name).is_present();
        let Some(libvirt) = hosts.get(&scope.host.name).filter(|_| has_a_vm) else {
            continue;
        };
        if scope.status.answers_ssh(&node.name) {
            continue;
        }
        if readiness::obstacle(&live.cluster, node).is_none() {
            findings.extend(talos::caveats(&live.cluster, node));
            continue;
        }
        let vm = match libvirt.look_at_vm(scope, node) {
            Ok(vm) => vm,
            Err(error) => {
                findings.push(unchecked(node, error));
                continue;
            }
        };
        let mut console = Console::default();
        match read_log(libvirt, &vm) {
            Ok(log) => {
                console.feed(&log);
            }
            Err(error) => findings.push(unchecked(node, error)),
        }
        let guest = Guest {
            scope,
            node,
            vm: &vm,
            console: &console,
        };
        findings.extend(diagnose(guest, live).await);
    }
    findings
}

fn unchecked(node: &Node, error: Error) -> Finding {
    Code::ConsoleUnreadable
        .unchecked(error.message, error.hint)
        .on(&node.name)
}

fn read_log(libvirt: &Libvirt, vm: &GuestVm) -> Result<Vec<u8>> {
    match &vm.log {
        Some(file) => Log::new(file.clone()).read(libvirt),
        None => Err(Error::failed(
            Code::ConsoleUnreadable,
            "its VM keeps no log of its console that starts at power-on",
            "<log file='...' append='off'/> in its <serial> gives it one",
        )),
    }
}

/// The lowest stage's finding, since it is the cause of those above.
async fn diagnose(guest: Guest<'_>, live: &Live) -> Option<Finding> {
    let node = guest.node;
    if node.cloud_init().is_some() {
        return Some(guest.fault().unwrap_or_else(|| guest.absence(None)));
    }
    let cluster = &live.cluster;
    match cluster.nodes.get(&node.name) {
        // What is on the console has passed.
        Some(Talos::Ours(_)) if guest.vm.power == Power::Running => {
            match talos::fault(cluster, node) {
                None => talos::stall(cluster, node, &live.recent_logs(&node.name).await),
                fault => fault,
            }
        }
        Some(Talos::Foreign) => {
            let error = nodes::untrusted(guest.scope, cluster.has_secrets, &[&node.name]);
            Some(Finding::from(error).on(&node.name))
        }
        _ if let Some(fault) = guest.fault() => Some(fault),
        // Its console would show a failed install.
        Some(Talos::Maintenance(_)) if guest.console.readiness == Some(Readiness::Kernel) => {
            Some(Finding {
                fix: "`just up` sets it up".into(),
                ..talos::stall(cluster, node, "")?
            })
        }
        Some(Talos::Maintenance(_)) => Some(Finding {
            severity: Severity::Warning,
            ..talos::unconfigured(&node.name)
        }),
        _ if guest.vm.card == Card::Plugged
            && Port::probe(guest.scope.host, node.ip, PORT) != Port::Unreachable =>
        {
            guest.stall().or_else(|| talos::stall(cluster, node, ""))
        }
        _ => Some(guest.absence(None)),
    }
}
