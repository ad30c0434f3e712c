//! milner finds a node in etcd and Kubernetes by its hostname, so a patch may only restate it or add a domain.

use super::{Conflict, Verdict, table};
use crate::MachineConfig;
use crate::generate::Generator;

const LEGACY: &str = "machine.network.hostname";
const KIND: &str = "HostnameConfig";

pub(super) fn settle(config: &mut MachineConfig, ours: &Generator) -> Verdict {
    let (wanted, table) = (ours.node.full_hostname(), table(ours));
    let key = |name: &str| format!("remove that from the patch, and put `hostname = {name:?}` under {table}");
    if config.text_in(KIND, "auto").is_some_and(|auto| auto != "off") {
        let why = format!("it has Talos choose the hostname, but milner sets it to {wanted}");
        return Err(Conflict::new("HostnameConfig.auto", why, key("NAME")));
    }
    let names = [(LEGACY, config.text(LEGACY)), ("HostnameConfig.hostname", config.text_in(KIND, "hostname"))];
    let names: Vec<_> = names.into_iter().filter_map(|(field, name)| Some((field, name?))).collect();
    if let Some((field, name)) = names.iter().find(|(_, name)| name.split('.').next() != Some(ours.node.hostname())) {
        let why = format!("it sets the hostname to {name}, but milner sets it to {wanted}");
        return Err(Conflict::new(field, why, key(name)));
    }
    let Some((_, name)) = names.iter().find(|(_, name)| *name != wanted).or(names.first()) else {
        let why = format!("it removes the hostname, which milner sets to {wanted}");
        return Err(Conflict::new("machine.network.hostname HostnameConfig.$patch", why, key("NAME")));
    };
    let flag = |path| config.main().and_then(|main| main.flag(path)) == Some(true);
    if name.contains('.') && flag("machine.kubelet.registerWithFQDN") {
        return Err(Conflict::new(
            "machine.kubelet.registerWithFQDN KubeNodeConfig.registerWithFQDN",
            format!("it registers the Node as {name}, but milner looks for {}", ours.node.hostname()),
            "remove registerWithFQDN from the patch",
        ));
    }
    // Talos refuses the document next to either legacy field, and every release takes those.
    if config.text(LEGACY).is_some() || flag("machine.features.stableHostname") {
        let name = (*name).to_owned();
        config.documents.retain(|document| document.text_at("kind") != Some(KIND));
        if let Some(main) = config.main_mut() {
            main.set_at(LEGACY, name);
        }
    }
    Ok(())
}
