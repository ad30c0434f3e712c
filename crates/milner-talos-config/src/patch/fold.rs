//! Talos 1.14 refuses a [newer](crate::newer) document next to the fields that it replaces, so a patch's
//! values are moved into those.

use super::delete::is_deletion;
use super::fault::{Fault, Outcome};
use crate::config::HEADER;
use crate::newer::{ADMISSION, AUTHORIZER, INSTALL, KINDS, RESOLVER, moves};
use crate::yaml::{Yaml, map};

const CONTROL_PLANE_TAINT: &str = "node-role.kubernetes.io/control-plane";

/// The patches to apply in place of `patch`, to a config with this main document.
pub(super) fn fold(config: &Yaml, mut patch: Yaml) -> Outcome<Vec<Yaml>> {
    let Some(&(kind, field, row)) = KINDS.iter().find(|(kind, ..)| patch.is_kind(kind)) else {
        return Ok(vec![patch]);
    };
    if config.at(field).is_none() {
        return Ok(vec![patch]);
    }
    let mut main = map! {};
    if kind == ADMISSION || kind == AUTHORIZER {
        let list = if kind == AUTHORIZER {
            "cluster.apiServer.authorizationConfig"
        } else {
            field
        };
        patch.remove("apiVersion");
        patch.remove("kind");
        main.set_at(list, vec![patch]);
        return Ok(vec![main]);
    }
    if is_deletion(&patch) {
        let Some((field, value)) = switched_off(kind) else {
            return Ok(vec![patch]);
        };
        main.set_at(field, value);
        return Ok(vec![main]);
    }
    match kind {
        INSTALL => move_install_disk(&mut patch, &mut main),
        "KubeNodeConfig" => move_scheduling(&mut patch, &mut main),
        _ => {}
    }
    move_fields(&mut patch, &mut main, field, row);

    let left = patch
        .entries()
        .iter()
        .find(|(key, value)| !HEADER.contains(&key.as_str()) && !is_hollow(value));
    match left {
        None => Ok(vec![main]),
        Some(_) if kind == RESOLVER => Ok(vec![main, patch]),
        Some((key, _)) => {
            let why = format!(
                "Talos refuses its {kind} next to {field}, which milner sets; patch that field instead"
            );
            Err(Fault::at(std::slice::from_ref(key), why))
        }
    }
}

/// Follows one row of [`KINDS`].
fn move_fields(patch: &mut Yaml, main: &mut Yaml, field: &str, row: &'static str) {
    for (own, legacy) in moves(field, row) {
        match (patch.flag(own), patch.remove_at(own)) {
            (Some(enabled), _) if legacy.ends_with(".disabled") => main.set_at(&legacy, !enabled),
            (_, Some(value)) => main.set_at(&legacy, value),
            (_, None) => {}
        }
    }
}

/// What it means to delete a document that `talosctl gen config` would have made.
fn switched_off(kind: &str) -> Option<(&'static str, Yaml)> {
    Some(match kind {
        "DiscoveryServiceConfig" => ("cluster.discovery.enabled", false.into()),
        "KubeFlannelCNIConfig" => ("cluster.network.cni.name", "none".into()),
        "KubePrismConfig" => ("machine.features.kubePrism.enabled", false.into()),
        "KubeProxyConfig" => ("cluster.proxy.disabled", true.into()),
        _ => return None,
    })
}

/// Only a selector that names a device has a legacy form.
fn move_install_disk(patch: &mut Yaml, main: &mut Yaml) {
    const SELECTOR: &str = "provisioning.diskSelector.match";
    let Some((subject, device)) = patch.text_at(SELECTOR).unwrap_or_default().split_once("==")
    else {
        return;
    };
    let device = device.trim().trim_matches(['"', '\'']);
    if subject.trim() == "disk.dev_path" && !device.contains(['"', '\'', ' ']) {
        main.set_at("machine.install.disk", device);
        patch.remove_at(SELECTOR);
    }
}

/// The legacy form has a switch where the document has a taint.
fn move_scheduling(patch: &mut Yaml, main: &mut Yaml) {
    let Some(taints) = patch.get_mut("taints") else {
        return;
    };
    let allowed = match taints.remove(CONTROL_PLANE_TAINT) {
        Some(taint) => is_deletion(&taint),
        None if is_deletion(taints) => true,
        None => return,
    };
    main.set_at("cluster.allowSchedulingOnControlPlanes", allowed);
}

fn is_hollow(value: &Yaml) -> bool {
    matches!(value, Yaml::Null | Yaml::Map(_))
        && value.entries().iter().all(|(_, child)| is_hollow(child))
}
