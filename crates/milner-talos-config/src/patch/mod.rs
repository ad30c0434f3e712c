//! Applies one patch the way `talosctl machineconfig patch` does.

mod delete;
mod fault;
mod json6902;
mod merge;
mod newer;
mod schema;

use fault::{Fault, Outcome};

use crate::config::{DocumentId, root_of};
use crate::yaml::{self, Yaml};

/// Why a patch cannot be applied. It names fields, never their values.
pub(crate) struct Failure {
    pub why: String,
    pub line: Option<usize>,
}

pub(crate) fn apply(documents: &mut Vec<Yaml>, text: &str) -> Result<(), Failure> {
    let patches = yaml::read(text).map_err(|error| Failure {
        why: format!("it has {}", error.problem),
        line: Some(error.line),
    })?;
    let mut seen = Vec::new();
    for (index, patch) in patches.into_iter().enumerate() {
        let root = root_of(&patch);
        let outcome = match patch {
            Yaml::List(operations) => json6902::apply(documents, &operations),
            patch => strategic(documents, patch, &mut seen),
        };
        if let Err(Fault { why, path }) = outcome {
            let path = path.strip_prefix(root.as_slice()).unwrap_or(&path);
            let line = line_of(text, index, path);
            return Err(Failure { why, line });
        }
    }
    Ok(())
}

fn strategic(documents: &mut Vec<Yaml>, patch: Yaml, seen: &mut Vec<DocumentId>) -> Outcome {
    schema::check_fields(&patch)?;
    let id = DocumentId::of(&patch)?;
    let mut merged = false;
    for patch in newer::fold(documents, patch)? {
        merged |= merge::apply(documents, patch)?;
    }
    if merged && seen.contains(&id) {
        return Err(format!("it holds {id} twice; put each in a patch of its own").into());
    }
    seen.extend(merged.then_some(id));
    Ok(())
}

/// Whether the patch has this as a key, or in an operation's path.
pub(crate) fn names_key(text: &str, key: &str) -> bool {
    for document in yaml::read(text).unwrap_or_default() {
        let mut in_paths = document.items().iter().flat_map(json6902::target);
        if document.has_key_anywhere(key) || in_paths.any(|part| part == key) {
            return true;
        }
    }
    false
}

/// The line at which a patch spells out this dotted field of a config, if it does.
pub(crate) fn line_that_sets(text: &str, field: &str) -> Option<usize> {
    let field: Vec<String> = field.split('.').map(str::to_owned).collect();
    for (index, document) in yaml::read(text).ok()?.iter().enumerate() {
        for (number, operation) in document.items().iter().enumerate() {
            if json6902::target(operation).starts_with(&field) {
                return line_of(text, index, &[format!("[{number}]")]);
            }
        }
        if let Some(path) = field.strip_prefix(root_of(document).as_slice())
            && let Some(line) = line_of(text, index, path)
        {
            return Some(line);
        }
    }
    None
}

/// The line at which the parser met this path in one document of a patch.
fn line_of(text: &str, document: usize, path: &[String]) -> Option<usize> {
    for place in yaml::outline(text, path.len()).ok()? {
        if place.document == document && place.path == path {
            return Some(place.line);
        }
    }
    None
}
