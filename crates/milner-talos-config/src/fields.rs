//! The paths of fields, and patterns over them.
//!
//! A path starts at `machine`, `cluster` or a document's kind, and has one part for each key or
//! list item. In a pattern, `*` stands for one part and a final `**` for any number.

pub(crate) fn matches(pattern: &str, path: &[String]) -> bool {
    let mut parts = path.iter();
    for wanted in pattern.split('.') {
        match parts.next() {
            _ if wanted == "**" => return true,
            Some(part) if wanted == "*" || wanted == part => {}
            _ => return false,
        }
    }
    parts.next().is_none()
}

pub(crate) fn listed(patterns: &[&str], path: &[String]) -> bool {
    patterns.iter().any(|pattern| matches(pattern, path))
}

/// The path of a key or an item of what is at `path`.
pub(crate) fn below(path: &[String], part: &str) -> Vec<String> {
    [path, &[part.to_owned()]].concat()
}

/// A path as errors and plans show it.
pub(crate) fn shown(path: &[String]) -> String {
    path.join(".").replace(".[", "[")
}

/// Whether the path is in a map whose keys the user chooses, where an empty value means something.
pub(crate) fn is_free_form(path: &[String]) -> bool {
    const MAPS: &[&str] = &[
        "annotations",
        "auditPolicy",
        "baseRuntimeSpecOverrides",
        "config",
        "configuration",
        "credentialProviderConfig",
        "env",
        "extraArgs",
        "extraConfig",
        "extraManifestHeaders",
        "labels",
        "nodeAnnotations",
        "nodeLabels",
        "nodeTaints",
        "overrides",
        "params",
        "pod",
        "pods",
        "sysctls",
        "sysfs",
        "taints",
        "value",
        "variables",
        "webhook",
    ];
    !matches("machine.registries.**", path) && path.iter().any(|part| MAPS.contains(&part.as_str()))
}
