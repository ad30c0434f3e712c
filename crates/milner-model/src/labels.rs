//! Kubernetes node labels: their syntax, and who may set them.

use std::collections::BTreeMap;

use crate::names;

pub type Labels = BTreeMap<String, String>;

/// Whether NodeRestriction lets a kubelet set this label. One forbidden label fails its whole update.
pub fn kubelet_may_set(key: &str) -> bool {
    const ALLOWED: [&str; 11] = [
        "kubernetes.io/hostname",
        "kubernetes.io/arch",
        "kubernetes.io/os",
        "beta.kubernetes.io/arch",
        "beta.kubernetes.io/os",
        "beta.kubernetes.io/instance-type",
        "node.kubernetes.io/instance-type",
        "failure-domain.beta.kubernetes.io/region",
        "failure-domain.beta.kubernetes.io/zone",
        "topology.kubernetes.io/region",
        "topology.kubernetes.io/zone",
    ];
    let Some((prefix, _)) = key.split_once('/') else {
        return true;
    };
    let under = |domain: &str| prefix == domain || prefix.ends_with(&format!(".{domain}"));
    !(under("kubernetes.io") || under("k8s.io"))
        || under("kubelet.kubernetes.io")
        || under("node.kubernetes.io")
        || ALLOWED.contains(&key)
}

/// The labels that must go through the Kubernetes API.
pub fn restricted(labels: &Labels) -> Labels {
    let mut restricted = labels.clone();
    restricted.retain(|key, _| !kubelet_may_set(key));
    restricted
}

pub(crate) fn is_valid(key: &str, value: &str) -> bool {
    let key_is_valid = match key.split_once('/') {
        Some((prefix, name)) => names::is_dns_name(prefix) && is_word(name),
        None => is_word(key),
    };
    key_is_valid && (value.is_empty() || is_word(value))
}

fn is_word(text: &str) -> bool {
    names::is_plain(text, 63) && text.ends_with(char::is_alphanumeric)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn node_restriction_is_followed() {
        for (key, allowed) in [
            ("node-role", true),
            ("example.com/gpu", true),
            ("topology.kubernetes.io/zone", true),
            ("node.kubernetes.io/anything", true),
            ("node-role.kubernetes.io/worker", false),
            ("node-restriction.kubernetes.io/tier", false),
            ("k8s.io/x", false),
            ("notk8s.io/x", true),
        ] {
            assert_eq!(kubelet_may_set(key), allowed, "{key}");
        }
    }
}
