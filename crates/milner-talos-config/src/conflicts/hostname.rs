//! milner finds a node in etcd and Kubernetes by its hostname, so a patch may only restate it or add a domain.

use super::{Verdict, refuse, table};
use crate::MachineConfig;
use crate::generate::Generator;

const LEGACY: &str = "machine.network.hostname";
const WITH_DOMAIN: &str = "machine.kubelet.registerWithFQDN";
const KIND: &str = "HostnameConfig";

pub(super) fn settle(config: &mut MachineConfig, ours: &Generator) -> Verdict {
    let wanted = ours.node.full_hostname();
    let short = ours.node.hostname();
    if config.text_in(KIND, "auto").unwrap_or("off") != "off" {
        let why = format!("it has Talos choose the hostname, but milner sets it to {wanted}");
        return refuse("HostnameConfig.auto", why, use_the_key("NAME", ours));
    }

    // Of two names, the one that is not milner's is the patch's.
    let mut chosen: Option<String> = None;
    for (field, name) in [
        (LEGACY, config.text(LEGACY)),
        ("HostnameConfig.hostname", config.text_in(KIND, "hostname")),
    ] {
        let Some(name) = name else { continue };
        if name.split('.').next() != Some(short) {
            let why = format!("it sets the hostname to {name}, but milner sets it to {wanted}");
            return refuse(field, why, use_the_key(name, ours));
        }
        if chosen.as_ref().is_none_or(|first| *first == wanted) {
            chosen = Some(name.to_owned());
        }
    }
    let Some(name) = chosen else {
        let why = format!("it removes the hostname, which milner sets to {wanted}");
        return refuse("HostnameConfig.$patch", why, use_the_key("NAME", ours));
    };
    if name.contains('.') && config.is_on(WITH_DOMAIN) {
        let why = format!("it registers the Node as {name}, but milner looks for {short}");
        return refuse(WITH_DOMAIN, why, "remove registerWithFQDN from the patch");
    }

    // Talos refuses the document next to either legacy field, and every release takes those.
    if config.text(LEGACY).is_some() || config.is_on("machine.features.stableHostname") {
        config.documents.retain(|document| !document.is_kind(KIND));
        if let Some(main) = config.main_mut() {
            main.set_at(LEGACY, name);
        }
    }
    Ok(())
}

fn use_the_key(name: &str, ours: &Generator) -> String {
    format!(
        "remove that from the patch, and put `hostname = {name:?}` under {}",
        table(ours)
    )
}
