//! Turns the keys under `[publish]` into ports.

use milner_model::fault::{Blame, Checked, bad_config};
use milner_model::spec::{Destination, Published};
use milner_model::{Node, Result, names};

use crate::keys::{Api, Port, Publish};

pub fn all(keys: &Publish, cluster: &str, nodes: &[Node]) -> Checked<Vec<Published>> {
    let mut all = Vec::new();
    match keys.api {
        None | Some(Api::Switch(false)) => {}
        Some(Api::Switch(true)) => {
            all.extend(Published::apis(milner_systemd::api_address(cluster)?));
        }
        Some(Api::At(address)) => all.extend(Published::apis(address)),
    }
    for (name, port) in &keys.ports {
        all.push(one(name, port, cluster, nodes).at(&["publish", name][..])?);
    }
    Ok(all)
}

fn one(name: &str, keys: &Port, cluster: &str, nodes: &[Node]) -> Result<Published> {
    let Some(Ok(listen)) = keys.listen.as_deref().map(|text| text.trim().parse()) else {
        return Err(bad_config(
            format!("publish.{name} needs `listen`, with an IPv4 address and a port"),
            "write it like `listen = \"127.0.0.1:8080\"`; 0.0.0.0 means every address of this host",
        ));
    };
    let to = match (&keys.service, &keys.node) {
        (Some(service), None) => Destination::Service(service.clone()),
        (None, Some(typed)) => Destination::Node {
            name: full_name(&typed.node, cluster, nodes),
            port: typed.port.get(),
        },
        _ => {
            return Err(bad_config(
                format!("publish.{name} needs exactly one of `service` and `node`"),
                "write `service = \"vault/vault:8200\"` or `node = \"worker-1:30080\"`",
            ));
        }
    };
    Ok(Published {
        name: name.to_owned(),
        listen,
        to,
    })
}

/// What names no node is left for the validation to refuse.
fn full_name(typed: &str, cluster: &str, nodes: &[Node]) -> String {
    for node in nodes {
        if names::short(cluster, &node.name) == Some(typed) {
            return node.name.clone();
        }
    }
    typed.to_owned()
}
