//! The services of system extensions. The boot sequence waits for every one of them.

use super::{Node, Phase};
use crate::config::{Config, sections};
use crate::faults::Fault;

/// The official extensions whose service does not start without an ExtensionServiceConfig.
const NEED_CONFIG: &[&str] = &[
    "cloudflared",
    "lldpd",
    "nebula",
    "netbird",
    "newt",
    "nut-client",
    "tailscale",
    "zerotier",
];

sections! {
    struct Named {
        name: String,
    }
}

async fn await_config(node: &Node, name: &str) {
    let id = format!("ext-{name}");
    node.set_service(
        &id,
        Phase::Waiting,
        None,
        "Waiting for extension service config",
    );
    let configured = |config: &Config| {
        config
            .all::<Named>("ExtensionServiceConfig")
            .iter()
            .any(|found| found.name == name)
    };
    node.when(|state| state.config.as_deref().is_some_and(configured))
        .await;
    node.set_started(&id);
}

async fn start(node: &Node, extension: &str) {
    match extension {
        "iscsi-tools" => node.set_started("ext-iscsid"),
        "qemu-guest-agent" if node.domain.has_agent_channel => {
            node.set_started("ext-qemu-guest-agent")
        }
        "qemu-guest-agent" => {
            let event = "Waiting for file \"/dev/virtio-ports/org.qemu.guest_agent.0\" to exist";
            node.set_service("ext-qemu-guest-agent", Phase::Waiting, None, event);
            std::future::pending().await
        }
        name if NEED_CONFIG.contains(&name) => await_config(node, name).await,
        _ => {}
    }
}

/// Returns when all are up.
pub async fn run(node: &Node) {
    let installed = node
        .system
        .iter()
        .flat_map(|system| &system.installer.extensions);
    let unknown = async {
        if node.has_fault(Fault::WaitingExtension) {
            await_config(node, "acme").await;
        }
    };
    tokio::join!(
        futures::future::join_all(installed.map(|name| start(node, name))),
        unknown
    );
}
