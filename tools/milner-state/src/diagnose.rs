//! What holds each node back, from its console and its Talos API.

use std::net::Ipv4Addr;
use std::time::Duration;

use milner_client::Live;
use milner_client::talos::PORT;
use milner_core::{Document, Error, Finding, Node, Result, Severity};
use milner_host::Libvirt;
use milner_host::console::Log;
use milner_ladder::vm::{Card, Guest, Power};
use milner_ladder::{Console, Rung, Vm, code, talos};
use milner_plan::cluster::Talos;
use milner_plan::{Host, nodes};

/// Long enough for a second ARP request.
const DIAL_LIMIT: Duration = Duration::from_millis(1500);

/// A healthy node has no finding, and nor has one that is yet to be made.
pub async fn nodes(doc: &Document, libvirt: &Libvirt, host: &Host, live: &Live) -> Vec<Finding> {
    let mut findings = Vec::new();
    for node in doc.selected().filter(|node| host.own_domain(&node.name).is_some()) {
        match (nodes::obstacle(&live.cluster, node), libvirt.look_at_vm(doc, node)) {
            (None, _) => findings.extend(talos::caveats(&live.cluster, node)),
            (Some(_), Err(error)) => findings.push(unchecked(node, error)),
            (Some(_), Ok(vm)) => {
                let console = read_console(libvirt, &vm).unwrap_or_else(|error| {
                    findings.push(unchecked(node, error));
                    Console::default()
                });
                findings.extend(diagnose(Guest { doc, node, vm: &vm, console: &console }, live).await);
            }
        }
    }
    findings
}

fn unchecked(node: &Node, error: Error) -> Finding {
    Finding::new(Severity::Unchecked, code::CONSOLE_UNREADABLE, error.message, error.hint).on(&node.name)
}

fn read_console(libvirt: &Libvirt, vm: &Vm) -> Result<Console> {
    let file = vm.log.clone().ok_or_else(|| {
        Error::failed(
            code::CONSOLE_UNREADABLE,
            "its VM keeps no log of its console",
            "`just rebuild NODE` gives it one",
        )
    })?;
    let mut console = Console::default();
    console.feed(&Log::new(file).read(libvirt)?);
    Ok(console)
}

/// The lowest rung's finding, since it is the cause of those above.
async fn diagnose(guest: Guest<'_>, live: &Live) -> Option<Finding> {
    let (Guest { doc, node, vm, .. }, cluster) = (guest, &live.cluster);
    match cluster.nodes.get(&node.name) {
        // What is on the console has passed.
        Some(Talos::Ours(_)) if vm.power == Power::Running => match talos::fault(cluster, node) {
            None => talos::stall(cluster, node, &live.recent_logs(&node.name).await),
            fault => fault,
        },
        Some(Talos::Foreign) => {
            let Error { code, message, hint, .. } = nodes::untrusted(doc, cluster.has_secrets, &[&node.name]);
            Some(Finding::new(Severity::Error, &code, message, hint).on(&node.name))
        }
        Some(Talos::Maintenance(_)) => guest.fault().or_else(|| match guest.console.rung {
            // Its console would show a failed install.
            Some(Rung::Kernel) => {
                talos::stall(cluster, node, "").map(|it| Finding { fix: "`just up` sets it up".into(), ..it })
            }
            _ => Some(Finding { severity: Severity::Warning, ..talos::unconfigured(&node.name) }),
        }),
        _ => match guest.fault() {
            None if vm.card == Card::Plugged && is_on_the_network(node.ip).await => {
                guest.stall().or_else(|| talos::stall(cluster, node, ""))
            }
            None => Some(guest.absence(None)),
            fault => fault,
        },
    }
}

/// A refusal counts too: Talos closes its port while it installs.
async fn is_on_the_network(ip: Ipv4Addr) -> bool {
    let dialled = tokio::time::timeout(DIAL_LIMIT, tokio::net::TcpStream::connect((ip, PORT))).await;
    dialled.is_ok_and(|outcome| outcome.err().is_none_or(|cause| cause.kind() == std::io::ErrorKind::ConnectionRefused))
}
