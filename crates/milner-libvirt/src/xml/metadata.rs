//! The element in an object's metadata that says which cluster owns it. It is a stored format.

use milner_model::Result;
use milner_model::record::{FORMAT, newer_format};

use super::element::{Element, element, leaf};

/// Marks what milner owns, and never changes.
pub const NAMESPACE: &str = "urn:milner:libvirt";

/// milner's element of a kind: `node`, `network` or `record`.
pub(super) fn mark(kind: &str, cluster: &str) -> Element {
    let mark = element(&format!("milner:{kind}")).with("xmlns:milner", NAMESPACE);
    owned_by(mark, cluster)
}

pub(super) fn owned_by(mark: Element, cluster: &str) -> Element {
    mark.with("format", FORMAT).with("cluster", cluster)
}

/// The start of a `domain` or a `network`. Redefining one needs its `uuid`.
pub(super) fn object(kind: &str, name: &str, uuid: Option<&str>, mark: Element) -> Element {
    element(kind)
        .add(leaf("name", name))
        .add(uuid.map(|uuid| leaf("uuid", uuid)))
        .add(element("metadata").add(mark))
}

/// An object's mark, whichever cluster's it is. One of `cluster`'s own must be in a known format.
pub(super) fn find<'a>(
    root: &'a Element,
    kind: &str,
    cluster: &str,
) -> Result<Option<&'a Element>> {
    let Some(metadata) = root.at("metadata") else {
        return Ok(None);
    };
    for mark in &metadata.children {
        if mark.namespace != NAMESPACE || mark.name.rsplit(':').next() != Some(kind) {
            continue;
        }
        if mark.is("cluster", cluster)
            && let Ok(format) = mark.get("format").unwrap_or_default().parse::<u32>()
            && format > FORMAT
        {
            return Err(newer_format(
                root.text_at("name").unwrap_or(cluster),
                format,
            ));
        }
        return Ok(Some(mark));
    }
    Ok(None)
}

/// Makes `mark` the object's only one, beside any other program's metadata.
pub(super) fn replace(root: &mut Element, mark: Element) {
    let mut metadata = root.at("metadata").cloned().unwrap_or(element("metadata"));
    metadata
        .children
        .retain(|child| child.namespace != NAMESPACE);
    root.put(metadata.add(mark));
}
