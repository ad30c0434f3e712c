//! The paths of fields, and patterns over them.
//!
//! A path starts at `machine`, `cluster` or a document's kind, and has one part for each key or
//! list item. In a pattern, `*` stands for one part and a final `**` for any number.

use crate::yaml::Yaml;

/// One field of a config, by which an error finds its line in a patch.
#[derive(Clone)]
pub(crate) struct Field {
    /// Dotted.
    pub path: String,
    /// Of its document, where a config can have several of that kind.
    pub document_name: Option<String>,
}

impl Field {
    /// A field of a document other than the main one.
    pub fn of(document: &Yaml, path: &str) -> Self {
        Self {
            path: format!("{}.{path}", document.text_at("kind").unwrap_or_default()),
            document_name: document.text_at("name").map(str::to_owned),
        }
    }
}

impl From<&str> for Field {
    fn from(path: &str) -> Self {
        Self {
            path: path.to_owned(),
            document_name: None,
        }
    }
}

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
