//! The config's ingress firewall and blackhole routes, set up in the kernel.

use anyhow::Result;
use serde_json::Value;

use crate::config::sections;
use crate::node::{Node, State};
use crate::sys;

/// Tells these routes from the others.
const PROTOCOL: &str = "99";

sections! {
    struct DefaultAction {
        ingress: String,
    }
    struct Rule {
        port_selector: Ports,
        ingress: Vec<Source>,
    }
    struct Ports {
        ports: Vec<Value>,
        protocol: String,
    }
    struct Source {
        subnet: String,
        except: String,
    }
    struct Blackhole {
        name: String,
    }
}

#[derive(Clone, PartialEq)]
struct Spec {
    blocks: bool,
    rules: Vec<Rule>,
    blackholes: Vec<Blackhole>,
}

fn iptables(line: &str) -> Result<()> {
    sys::run("iptables", &Vec::from_iter(line.split(' '))).map(drop)
}

fn set_up(spec: &Spec) -> Result<()> {
    sys::run("ip", &["route", "flush", "protocol", PROTOCOL])?;
    for hole in &spec.blackholes {
        sys::run(
            "ip",
            &[
                "route",
                "add",
                "blackhole",
                &hole.name,
                "protocol",
                PROTOCOL,
            ],
        )?;
    }
    for line in ["-P INPUT ACCEPT", "-F", "-X", "-A INPUT -i lo -j ACCEPT"] {
        iptables(line)?;
    }
    if spec.blocks {
        iptables("-A INPUT -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT")?;
        // Talos takes its lease on a raw socket, which no firewall sees.
        iptables("-A INPUT -p udp --dport 68 -j ACCEPT")?;
    }
    let (listed, unlisted) = if spec.blocks {
        ("ACCEPT", "RETURN")
    } else {
        ("RETURN", "DROP")
    };
    for (index, rule) in spec.rules.iter().enumerate() {
        iptables(&format!("-N rule{index}"))?;
        let excepted = rule.ingress.iter().map(|source| (&source.except, unlisted));
        let included = rule.ingress.iter().map(|source| (&source.subnet, listed));
        for (subnet, verdict) in excepted
            .chain(included)
            .filter(|(subnet, _)| subnet.contains('.'))
        {
            iptables(&format!("-A rule{index} -s {subnet} -j {verdict}"))?;
        }
        iptables(&format!("-A rule{index} -j {unlisted}"))?;
        for ports in &rule.port_selector.ports {
            let ports = ports.to_string().replace('"', "").replace('-', ":");
            iptables(&format!(
                "-A INPUT -p {} --dport {ports} -j rule{index}",
                rule.port_selector.protocol
            ))?;
        }
    }
    if spec.blocks {
        iptables("-P INPUT DROP")?;
    }
    Ok(())
}

pub async fn run(node: &Node) {
    let spec = |state: &State| {
        let config = state.config.as_ref()?;
        let actions = config.all::<DefaultAction>("NetworkDefaultActionConfig");
        Some(Spec {
            blocks: actions.iter().any(|action| action.ingress == "block"),
            rules: config.all("NetworkRuleConfig"),
            blackholes: config.all("BlackholeRouteConfig"),
        })
    };
    // Most nodes never have any of it, and so start no program.
    node.when(|state| {
        spec(state).is_some_and(|it| it.blocks || !it.rules.is_empty() || !it.blackholes.is_empty())
    })
    .await;
    node.keep("firewall", spec, async |spec| {
        // As on Talos, the answer to the call that brought the config leaves first.
        sys::pause(300).await;
        set_up(&spec)
    })
    .await;
}
