//! What an object's metadata tells of who has applied it.

use kube::api::ObjectMeta;

/// The field manager of what `milner-talos deploy` applies.
pub const MILNER: &str = "milner";
/// Under Talos's own manager, a field that has left one of its manifests leaves the object too.
pub const TALOS: &str = "talos";
/// Talos 1.13 marks its objects with this annotation, and lists them in the ConfigMap of that name.
pub const TALOS_INVENTORY: (&str, &str) = (
    "config.k8s.io/owning-inventory",
    "talos-bootstrap-manifests-inventory",
);
pub const RELEASE_NAME: &str = "meta.helm.sh/release-name";
pub const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";

pub fn has_manager(object: &ObjectMeta, manager: &str) -> bool {
    let mut entries = object.managed_fields.iter().flatten();
    entries.any(|entry| entry.manager.as_deref() == Some(manager))
}

pub fn annotation<'a>(object: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    Some(object.annotations.as_ref()?.get(key)?)
}

pub fn label<'a>(object: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    Some(object.labels.as_ref()?.get(key)?)
}
