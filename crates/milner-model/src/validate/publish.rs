//! The rules for the published ports.

use crate::fault::{Blame, Checked, ensure};
use crate::names::LABEL_RULE;
use crate::spec::{Destination, KUBERNETES, Published, TALOS};
use crate::{Spec, names};

/// It is part of a Service's name.
const LONGEST_NAME: usize = 40;

pub(super) fn check_all(spec: &Spec) -> Checked {
    for (index, port) in spec.publish.iter().enumerate() {
        let key = ["publish", port.key()];
        check_one(spec, port).at(&key[..])?;
        for earlier in &spec.publish[..index] {
            ensure(
                earlier.name != port.name && !port.clashes_with(earlier.listen),
                format!(
                    "publish.{} and publish.{} both listen on {}",
                    earlier.key(),
                    port.key(),
                    port.listen
                ),
                "give each a port of its own",
            )
            .at(&key[..])
            .at(&["publish", earlier.key()][..])?;
        }
    }
    Ok(())
}

fn check_one(spec: &Spec, port: &Published) -> crate::Result<()> {
    let (name, key, address) = (&port.name, port.key(), port.listen.ip());
    ensure(
        names::is_label(name) && name.len() <= LONGEST_NAME,
        format!("{name:?} is not a name for a published port"),
        format!("{LABEL_RULE}, at most {LONGEST_NAME}"),
    )?;
    ensure(
        port.is_api() || ![KUBERNETES, TALOS].contains(&name.as_str()),
        format!("the name {name} is kept for a port of publish.api"),
        "write `api = true`, or choose another name",
    )?;
    ensure(
        port.listen.port() != 0 && !address.is_multicast() && !address.is_broadcast(),
        format!("publish.{key} cannot listen on {}", port.listen),
        "give an address of this host and a port, such as \"127.0.0.1:8080\"",
    )?;
    ensure(
        !(port.is_api() && address.is_unspecified()),
        "publish.api is 0.0.0.0, which Talos's certificate cannot name",
        "give the one address of this host that your laptop dials",
    )?;
    if let Destination::Node { name: node, .. } = &port.to {
        let nodes = Vec::from_iter(spec.nodes_and_vms().map(|node| node.name.as_str()));
        ensure(
            nodes.contains(&node.as_str()),
            format!("publish.{key} leads to {node:?}, which is no node of the config"),
            format!("its nodes are {}", nodes.join(", ")),
        )?;
    }
    Ok(())
}
