//! Talos's strategic merge, `$patch: delete` included.

use crate::config::DocumentId;
use crate::fields::{is_free_form, matches};
use crate::yaml::Yaml;

use super::{Fault, Outcome};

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
    ("machine.network.interfaces", &["interface", "deviceSelector"]),
    ("machine.network.interfaces.*.vlans", &["vlanId"]),
    ("cluster.apiServer.admissionControl", &["name"]),
    ("ExtensionServiceConfig.configFiles", &["mountPath"]),
    ("ImageVerificationConfig.rules", &["image"]),
];

/// Applies one document of a patch, and says whether it did more than delete.
pub(super) fn apply(documents: &mut Vec<Yaml>, mut patch: Yaml) -> Outcome<bool> {
    let id = DocumentId::of(&patch)?;
    let index = documents.iter().position(|document| DocumentId::of(document).as_ref() == Ok(&id));
    if is_deletion(&patch) {
        if id == DocumentId::Main {
            return Err("the main document cannot be deleted".to_owned().into());
        }
        if let Some(index) = index {
            documents.remove(index);
        }
        return Ok(false);
    }
    let mut path = id.root();
    let mut target = index.and_then(|index| documents.get_mut(index));
    let deleted = delete(target.as_deref_mut(), &mut patch, &mut path)?;
    if deleted && patch.entries().iter().all(|(key, _)| HEADER.contains(&key.as_str())) {
        return Ok(false);
    }
    match target {
        Some(target) => merge(target, patch, &mut path)?,
        None => documents.push(patch),
    }
    Ok(true)
}

pub(super) const HEADER: [&str; 4] = ["apiVersion", "kind", "name", "version"];

/// A path as errors show it.
fn shown(path: &[String]) -> String {
    path.join(".").replace(".[", "[")
}

pub(super) fn is_deletion(value: &Yaml) -> bool {
    value.text_at("$patch") == Some("delete")
}

fn has_directive(value: &Yaml) -> bool {
    value.entries().iter().any(|(key, child)| key == "$patch" || has_directive(child))
        || value.items().iter().any(has_directive)
}

/// Carries out the deletions in `patch` and takes them out of it. Says whether there were any.
fn delete(mut target: Option<&mut Yaml>, patch: &mut Yaml, path: &mut Vec<String>) -> Outcome<bool> {
    if !has_directive(patch) {
        return Ok(false);
    }
    let missing = |path: &[String], part: &str| {
        let why = format!("it deletes from {}, where nothing matches", shown(path));
        Fault::at(&[path, &[part.to_owned()]].concat(), why)
    };
    match patch {
        Yaml::Map(entries) => {
            for (key, mut child) in std::mem::take(entries) {
                if key == "$patch" {
                    return Err(Fault::at(&[path.as_slice(), &[key]].concat(), "`$patch` can only be `delete`"));
                }
                if is_deletion(&child) {
                    let parent = target.as_deref_mut().ok_or_else(|| missing(path, &key))?;
                    // An unset field of a structure can be deleted, a missing key of a map cannot.
                    if parent.remove(&key).is_none() && is_free_form(path) {
                        return Err(missing(path, &key));
                    }
                    continue;
                }
                let below = target.as_deref_mut().and_then(|target| target.get_mut(&key));
                path.push(key.clone());
                let deleted = delete(below, &mut child, path)?;
                path.pop();
                if !deleted || !child.entries().is_empty() || !child.items().is_empty() {
                    entries.push((key, child));
                }
            }
        }
        Yaml::List(items) => {
            for (index, item) in items.iter().enumerate().filter(|(_, item)| has_directive(item)) {
                let part = format!("[{index}]");
                if !is_deletion(item) {
                    let why = format!("`$patch` can only delete whole items of {}", shown(path));
                    return Err(Fault::at(&[path.as_slice(), &[part]].concat(), why));
                }
                let selector = item.entries().iter().find(|(key, _)| key != "$patch");
                let (Some(Yaml::List(existing)), Some((key, value))) = (target.as_deref_mut(), selector) else {
                    return Err(missing(path, &part));
                };
                let found = existing.iter().position(|item| item.get(key).is_some_and(|own| own.same(value)));
                existing.remove(found.ok_or_else(|| missing(path, &part))?);
            }
            items.retain(|item| !is_deletion(item));
        }
        _ => {}
    }
    Ok(true)
}

fn merge(target: &mut Yaml, patch: Yaml, path: &mut Vec<String>) -> Outcome {
    let replaced = REPLACED.iter().any(|pattern| matches(pattern, path));
    match (target, patch) {
        (_, Yaml::Null) => {}
        (target, patch) if replaced || *target == Yaml::Null => *target = patch,
        (target @ Yaml::Map(_), Yaml::Map(entries)) => {
            for (key, value) in entries {
                path.push(key.clone());
                // Even with no list to merge into, a keyed list's items merge with each other.
                if target.get(&key).is_none() && !value.items().is_empty() && !keys_of(path).is_empty() {
                    target.set(&key, Yaml::List(Vec::new()));
                }
                match target.get_mut(&key) {
                    Some(existing) => merge(existing, value, path)?,
                    None => target.set(&key, value),
                }
                path.pop();
            }
        }
        (Yaml::List(existing), Yaml::List(items)) => {
            let keys = keys_of(path);
            for (index, item) in items.into_iter().enumerate() {
                path.push(format!("[{index}]"));
                match existing.iter_mut().find(|own| same_item(own, &item, keys)) {
                    Some(own) => merge(own, item, path)?,
                    None => existing.push(item),
                }
                path.pop();
            }
        }
        (target @ (Yaml::Bare(_) | Yaml::Text(_)), patch @ (Yaml::Bare(_) | Yaml::Text(_))) => {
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
            return Err(Fault::at(path, format!("its {} has the wrong shape: Talos takes {shape}", shown(path))));
        }
    }
    Ok(())
}

fn keys_of(path: &[String]) -> &'static [&'static str] {
    KEYED.iter().find(|(pattern, _)| matches(pattern, path)).map_or(&[], |(_, keys)| keys)
}

/// Go cannot tell `""` or a numeric 0 from a field that was left out, so neither overwrites.
fn is_unset(value: &Yaml, old: &Yaml, path: &[String]) -> bool {
    let text_maps = [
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
    match value {
        Yaml::Bare(word) => {
            let is_text = matches!(old, Yaml::Text(_)) || text_maps.iter().any(|pattern| matches(pattern, path));
            word == "0" && !is_text
        }
        _ => value.text() == Some(""),
    }
}

fn same_item(own: &Yaml, item: &Yaml, keys: &[&str]) -> bool {
    keys.iter().find_map(|key| Some((key, item.get(key)?))).is_some_and(|(key, value)| {
        // Talos compares `physical` by its address in memory, so such selectors are never equal.
        value.get("physical").is_none() && own.get(key).is_some_and(|own| own.same(value))
    })
}
