//! Talos's strategic merge, `$patch: delete` included.

use crate::config::DocumentId;
use crate::fields::{is_free_form, matches};
use crate::yaml::Yaml;

use super::Outcome;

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

pub(super) fn apply(documents: &mut Vec<Yaml>, patches: Vec<Yaml>) -> Outcome {
    let mut seen = Vec::new();
    for mut patch in patches {
        let id = DocumentId::of(&patch)?;
        let index = documents.iter().position(|document| DocumentId::of(document).as_ref() == Ok(&id));
        if is_deletion(&patch) {
            if id == DocumentId::Main {
                return Err("the main document cannot be deleted".into());
            }
            if let Some(index) = index {
                documents.remove(index);
            }
            continue;
        }
        let mut path = id.root();
        let mut target = index.and_then(|index| documents.get_mut(index));
        let deleted = delete(target.as_deref_mut(), &mut patch, &mut path)?;
        let header = ["apiVersion", "kind", "name", "version"];
        if deleted && patch.entries().iter().all(|(key, _)| header.contains(&key.as_str())) {
            continue;
        }
        if seen.contains(&id) {
            return Err(format!("it holds {id} twice"));
        }
        seen.push(id);
        match target {
            Some(target) => merge(target, patch, &mut path)?,
            None => documents.push(patch),
        }
    }
    Ok(())
}

fn is_deletion(value: &Yaml) -> bool {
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
    let missing = |path: &[String]| format!("it deletes from {}, where nothing matches", path.join("."));
    match patch {
        Yaml::Map(entries) => {
            for (key, mut child) in std::mem::take(entries) {
                if key == "$patch" {
                    return Err("`$patch` can only be `delete`".into());
                }
                if is_deletion(&child) {
                    let parent = target.as_deref_mut().ok_or_else(|| missing(path))?;
                    // An unset field of a structure can be deleted, a missing key of a map cannot.
                    if parent.remove(&key).is_none() && is_free_form(path) {
                        return Err(missing(path));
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
            for item in items.extract_if(.., |item| is_deletion(item)) {
                let selector = item.entries().iter().find(|(key, _)| key != "$patch");
                let (Some(Yaml::List(existing)), Some((key, value))) = (target.as_deref_mut(), selector) else {
                    return Err(missing(path));
                };
                let found = existing.iter().position(|item| item.get(key).is_some_and(|own| own.same(value)));
                existing.remove(found.ok_or_else(|| missing(path))?);
            }
            if items.iter().any(has_directive) {
                return Err(format!("`$patch` can only delete whole items of {}", path.join(".")));
            }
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
                match target.get_mut(&key) {
                    Some(existing) => merge(existing, value, path)?,
                    None => target.set(&key, value),
                }
                path.pop();
            }
        }
        (Yaml::List(existing), Yaml::List(items)) => {
            let keyed = KEYED.iter().find(|(pattern, _)| matches(pattern, path));
            let keys = keyed.map_or(&[][..], |(_, keys)| keys);
            path.push("[]".into());
            for item in items {
                match existing.iter_mut().find(|own| same_item(own, &item, keys)) {
                    Some(own) => merge(own, item, path)?,
                    None => existing.push(item),
                }
            }
            path.pop();
        }
        (target @ (Yaml::Bare(_) | Yaml::Text(_)), patch @ (Yaml::Bare(_) | Yaml::Text(_))) => {
            if !is_unset(&patch, path) {
                *target = patch;
            }
        }
        _ => return Err(format!("its {} has the wrong shape: map, list or single value", path.join("."))),
    }
    Ok(())
}

/// Go cannot tell `""` or a numeric 0 from a field that was left out, so neither overwrites.
fn is_unset(value: &Yaml, path: &[String]) -> bool {
    let text_maps = [
        "machine.sysctls.*",
        "machine.sysfs.*",
        "machine.env.*",
        "machine.nodeLabels.*",
        "machine.nodeAnnotations.*",
        "*.params.*",
    ];
    match value {
        Yaml::Bare(word) => word == "0" && !text_maps.iter().any(|pattern| matches(pattern, path)),
        _ => value.text() == Some(""),
    }
}

fn same_item(own: &Yaml, item: &Yaml, keys: &[&str]) -> bool {
    keys.iter().find_map(|key| Some((key, item.get(key)?))).is_some_and(|(key, value)| {
        // Talos compares `physical` by its address in memory, so such selectors are never equal.
        value.get("physical").is_none() && own.get(key).is_some_and(|own| own.same(value))
    })
}
