//! Talos's strategic merge.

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

/// Applies one document of a patch, and says whether it did more than delete.
pub(super) fn apply(documents: &mut Vec<Yaml>, mut patch: Yaml) -> Outcome<bool> {
    let id = DocumentId::of(&patch)?;
    let index = documents
        .iter()
        .position(|document| DocumentId::of(document).as_ref() == Ok(&id));
    if is_deletion(&patch) {
        if id == DocumentId::Main {
            return Err("the main document cannot be deleted".to_owned().into());
        }
        if let Some(index) = index {
            documents.remove(index);
        }
        return Ok(false);
    }
    let path = id.root();
    let mut target = index.and_then(|index| documents.get_mut(index));
    let deleted = delete(target.as_deref_mut(), &mut patch, &path)?;
    if deleted
        && patch
            .entries()
            .iter()
            .all(|(key, _)| HEADER.contains(&key.as_str()))
    {
        return Ok(false);
    }
    match target {
        Some(target) => merge(target, patch, &path)?,
        None => documents.push(patch),
    }
    Ok(true)
}

fn merge(target: &mut Yaml, patch: Yaml, path: &[String]) -> Outcome {
    match (target, patch) {
        (_, Yaml::Null) => {}
        (target, patch) if listed(REPLACED, path) || *target == Yaml::Null => *target = patch,
        (target @ Yaml::Map(_), Yaml::Map(entries)) => merge_fields(target, entries, path)?,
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

fn merge_fields(target: &mut Yaml, entries: Vec<(String, Yaml)>, path: &[String]) -> Outcome {
    for (key, value) in entries {
        let field = below(path, &key);
        // Even with no list to merge into, a keyed list's items merge with each other.
        if target.get(&key).is_none() && !value.items().is_empty() && !keys_of(&field).is_empty() {
            target.set(&key, Yaml::List(Vec::new()));
        }
        match target.get_mut(&key) {
            Some(existing) => merge(existing, value, &field)?,
            None => target.set(&key, value),
        }
    }
    Ok(())
}

fn merge_items(existing: &mut Vec<Yaml>, items: Vec<Yaml>, path: &[String]) -> Outcome {
    let keys = keys_of(path);
    for (index, item) in items.into_iter().enumerate() {
        match existing.iter_mut().find(|own| same_item(own, &item, keys)) {
            Some(own) => merge(own, item, &below(path, &format!("[{index}]")))?,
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
    match value {
        Yaml::Bare(word) => {
            let is_text = matches!(old, Yaml::Text(_)) || listed(TEXT_MAPS, path);
            word == "0" && !is_text
        }
        _ => value.text() == Some(""),
    }
}

fn same_item(own: &Yaml, item: &Yaml, keys: &[&str]) -> bool {
    for key in keys {
        if let Some(value) = item.get(key) {
            // Talos compares `physical` by its address in memory, so such selectors are never equal.
            return value.get("physical").is_none()
                && own.get(key).is_some_and(|own| own.same(value));
        }
    }
    false
}
