//! Talos's strategic merge.

use std::collections::HashMap;

use super::delete::{delete, is_deletion};
use super::fault::{Fault, Outcome};
use crate::config::{DocumentId, HEADER};
use crate::fields::{below, listed, matches, shown};
use crate::yaml::Yaml;

/// Values that a patch replaces whole.
const REPLACED: &[&str] = &[
    "cluster.network.podSubnets",
    "cluster.network.serviceSubnets",
    "cluster.apiServer.auditPolicy",
    "cluster.*.extraArgs.*",
    "machine.kubelet.extraArgs.*",
    "NetworkRuleConfig.ingress",
    "NetworkRuleConfig.portSelector.ports",
    "ImageVerificationConfig.rules.*",
    "BGPInstanceConfig.advertise",
    "BGPInstanceConfig.importRoutes",
    "BGPInstanceConfig.neighbors",
    "CRIBaseRuntimeSpecConfig.overrides",
    "KubeAuditPolicyConfig.configuration",
    "KubeAuthenticationConfig.configuration",
    "KubeCredentialProviderConfig.configuration",
    "KubeNetworkConfig.podSubnets",
    "KubeNetworkConfig.serviceSubnets",
    "KubeStaticPodConfig.pod",
];

/// Lists whose items merge when the first of these keys that they have is equal. Others append.
const KEYED: &[(&str, &[&str])] = &[
    (
        "machine.network.interfaces",
        &["interface", "deviceSelector"],
    ),
    ("machine.network.interfaces.*.vlans", &["vlanId"]),
    ("cluster.apiServer.admissionControl", &["name"]),
    ("ExtensionServiceConfig.configFiles", &["mountPath"]),
    ("ImageVerificationConfig.rules", &["image"]),
];

/// Maps whose values are text, even if they look like numbers.
const TEXT_MAPS: &[&str] = &[
    "machine.sysctls.*",
    "machine.sysfs.*",
    "machine.env.*",
    "machine.nodeLabels.*",
    "machine.nodeAnnotations.*",
    "machine.nodeTaints.*",
    "cluster.*.env.*",
    "cluster.extraManifestHeaders.*",
    "*.params.*",
    "*.variables.*",
];

/// Applies one document of a patch to the config's own, which is null if there is none and once it is deleted.
/// Says whether it did more than delete.
pub(super) fn apply(target: &mut Yaml, id: &DocumentId, mut patch: Yaml) -> Outcome<bool> {
    if is_deletion(&patch) {
        if *id == DocumentId::Main {
            return Err("the main document cannot be deleted".to_owned().into());
        }
        *target = Yaml::Null;
        return Ok(false);
    }
    let path = id.root();
    let existing = (*target != Yaml::Null).then_some(&mut *target);
    let deleted = delete(existing, &mut patch, &path)?;
    if deleted
        && patch
            .entries()
            .iter()
            .all(|(key, _)| HEADER.contains(&key.as_str()))
    {
        return Ok(false);
    }
    merge(target, patch, &path)?;
    Ok(true)
}

fn merge(target: &mut Yaml, patch: Yaml, path: &[String]) -> Outcome {
    match (target, patch) {
        (_, Yaml::Null) => {}
        (target, patch) if listed(REPLACED, path) || *target == Yaml::Null => *target = patch,
        (Yaml::Map(existing), Yaml::Map(entries)) => merge_fields(existing, entries, path)?,
        (Yaml::List(existing), Yaml::List(items)) => merge_items(existing, items, path)?,
        (target, patch) if target.text().is_some() && patch.text().is_some() => {
            if !is_unset(&patch, target, path) {
                *target = patch;
            }
        }
        (target, _) => {
            let shape = match target {
                Yaml::Map(_) => "a map",
                Yaml::List(_) => "a list",
                _ => "a single value",
            };
            let why = format!(
                "its {} has the wrong shape: Talos takes {shape}",
                shown(path)
            );
            return Err(Fault::at(path, why));
        }
    }
    Ok(())
}

fn merge_fields(
    existing: &mut Vec<(String, Yaml)>,
    entries: Vec<(String, Yaml)>,
    path: &[String],
) -> Outcome {
    let mut places = HashMap::new();
    for (index, (key, _)) in existing.iter().enumerate() {
        places.insert(key.clone(), index);
    }
    for (key, value) in entries {
        let field = below(path, &key);
        if let Some(&index) = places.get(&key) {
            merge(&mut existing[index].1, value, &field)?;
        } else if value.items().is_empty() {
            existing.push((key, value));
        } else {
            // Even with no list to merge into, a keyed list's items merge with each other.
            let mut list = Yaml::List(Vec::new());
            merge(&mut list, value, &field)?;
            existing.push((key, list));
        }
    }
    Ok(())
}

fn merge_items(existing: &mut Vec<Yaml>, items: Vec<Yaml>, path: &[String]) -> Outcome {
    let keys = keys_of(path);
    let mut places = HashMap::new();
    for (index, own) in existing.iter().enumerate() {
        if let Some(identity) = identity(own, keys) {
            places.entry(identity).or_insert(index);
        }
    }
    for (number, item) in items.into_iter().enumerate() {
        let end = existing.len();
        let index =
            identity(&item, keys).map_or(end, |identity| *places.entry(identity).or_insert(end));
        match existing.get_mut(index) {
            Some(own) => merge(own, item, &below(path, &format!("[{number}]")))?,
            None => existing.push(item),
        }
    }
    Ok(())
}

fn keys_of(path: &[String]) -> &'static [&'static str] {
    for (pattern, keys) in KEYED {
        if matches(pattern, path) {
            return keys;
        }
    }
    &[]
}

/// Go cannot tell `""` or a numeric 0 from a field that was left out, so neither overwrites.
fn is_unset(value: &Yaml, old: &Yaml, path: &[String]) -> bool {
    match value.unmarked() {
        Yaml::Bare(word) => {
            let is_text = matches!(old.unmarked(), Yaml::Text(_)) || listed(TEXT_MAPS, path);
            word == "0" && !is_text
        }
        _ => value.text() == Some(""),
    }
}

/// What two items of a keyed list share if they are the same one. `None` for an item that is like no other.
fn identity(item: &Yaml, keys: &[&str]) -> Option<String> {
    let key = keys.iter().find(|key| item.get(key).is_some())?;
    let value = item.get(key)?;
    // Talos compares `physical` by its address in memory, so such selectors are never equal.
    if value.get("physical").is_some() {
        return None;
    }
    let mut fields = Vec::from_iter(
        value
            .entries()
            .iter()
            .map(|(name, part)| (name, part.text())),
    );
    fields.sort();
    Some(format!("{key} {:?} {fields:?}", value.text()))
}
