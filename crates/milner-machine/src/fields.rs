//! Patterns over the paths of fields.
//!
//! A path starts at `machine`, `cluster` or a document's kind, and has one part for each key or
//! list item. In a pattern, `*` stands for one part and a final `**` for any number.

pub(crate) fn matches(pattern: &str, path: &[String]) -> bool {
    let mut parts = path.iter();
    for wanted in pattern.split('.') {
        if wanted == "**" {
            return true;
        }
        if !parts.next().is_some_and(|part| wanted == "*" || wanted == part) {
            return false;
        }
    }
    parts.next().is_none()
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
