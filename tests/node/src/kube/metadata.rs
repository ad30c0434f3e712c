//! Puts the config's labels, annotations and taints on the Node, and takes back those that it put there before.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde_json::{Value, json};

use super::client::{Client, NODES, NodeObject, Taint};
use crate::config::Config;

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
/// Talos lifts only a cordon that has this annotation, which is its own.
const CORDONED: &str = "talos.dev/cordoned";

type Map = BTreeMap<String, String>;

pub fn control_plane_taint(config: &Config) -> Option<Taint> {
    let tainted = config.is_control_plane() && !config.cluster.allow_scheduling_on_control_planes;
    tainted.then(|| Taint {
        key: CONTROL_PLANE.into(),
        value: String::new(),
        effect: "NoSchedule".into(),
    })
}

/// Makes `current` agree with `wanted`, except for a key to which someone else gave another value.
fn reconcile<V: Clone + PartialEq>(
    current: &mut BTreeMap<String, V>,
    owned: &mut BTreeSet<String>,
    wanted: &BTreeMap<String, V>,
) {
    current.retain(|key, _| wanted.contains_key(key) || !owned.contains(key));
    owned.retain(|key| wanted.contains_key(key));
    for (key, value) in wanted {
        if owned.contains(key) || current.get(key).is_none_or(|found| found == value) {
            current.insert(key.clone(), value.clone());
            owned.insert(key.clone());
        }
    }
}

/// A merge patch from one map to the other.
fn patch(old: &Map, new: &Map) -> Value {
    old.keys()
        .chain(new.keys())
        .map(|key| (key.clone(), json!(new.get(key))))
        .collect()
}

/// All goes in one update, so one label that the caller may not set fails the others too.
pub async fn apply(api: &Client, node: &NodeObject, config: &Config, cordon: bool) -> Result<()> {
    let (old, machine) = (&node.metadata, &config.machine);
    let mut wanted_labels = machine.node_labels.0.clone();
    wanted_labels.extend(
        config
            .is_control_plane()
            .then(|| (CONTROL_PLANE.to_owned(), String::new())),
    );
    let configured_taints = machine.node_taints.0.iter().map(|(key, text)| {
        let (value, effect) = text.split_once(':').unwrap_or(("", text));
        Taint {
            key: key.clone(),
            value: value.to_owned(),
            effect: effect.to_owned(),
        }
    });
    let keyed = |taint: Taint| (taint.key.clone(), taint);
    let wanted_taints = configured_taints
        .chain(control_plane_taint(config))
        .map(keyed)
        .collect();
    let old_taints: BTreeMap<_, _> = node.spec.taints.iter().cloned().map(keyed).collect();

    let ledgers = [
        "talos.dev/owned-labels",
        "talos.dev/owned-annotations",
        "talos.dev/owned-taints",
    ];
    let mut owned: [BTreeSet<String>; 3] = ledgers.map(|key| {
        old.annotations
            .get(key)
            .and_then(|keys| serde_json::from_str(keys).ok())
            .unwrap_or_default()
    });
    let (mut labels, mut annotations, mut taints) = (
        old.labels.clone(),
        old.annotations.clone(),
        old_taints.clone(),
    );
    reconcile(&mut labels, &mut owned[0], &wanted_labels);
    reconcile(&mut annotations, &mut owned[1], &machine.node_annotations.0);
    reconcile(&mut taints, &mut owned[2], &wanted_taints);
    for (ledger, keys) in ledgers.into_iter().zip(owned) {
        annotations.remove(ledger);
        annotations
            .extend((!keys.is_empty()).then(|| (ledger.to_owned(), json!(keys).to_string())));
    }
    let was_cordoned = node.spec.unschedulable;
    let cordoned = cordon || (was_cordoned && annotations.remove(CORDONED).is_none());
    if cordoned && !was_cordoned {
        annotations.insert(CORDONED.to_owned(), "true".to_owned());
    }
    if cordoned == was_cordoned
        && labels == old.labels
        && annotations == old.annotations
        && taints == old_taints
    {
        return Ok(());
    }
    let mut update = json!({"metadata": {
        "resourceVersion": old.resource_version,
        "labels": patch(&old.labels, &labels),
        "annotations": patch(&old.annotations, &annotations),
    }});
    if taints != old_taints {
        update["spec"]["taints"] = json!(Vec::from_iter(taints.values()));
    }
    if cordoned != was_cordoned {
        update["spec"]["unschedulable"] = cordoned.into();
    }
    api.merge(&format!("{NODES}/{}", old.name), &update).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_owned_keys_are_changed_or_removed() {
        let map = |pairs: &[(&str, u8)]| {
            pairs
                .iter()
                .map(|(key, value)| (key.to_string(), *value))
                .collect()
        };
        let mut current = map(&[("dropped", 1), ("changed", 1), ("theirs", 1), ("other", 1)]);
        let mut owned = BTreeSet::from(["dropped", "changed"].map(String::from));
        reconcile(
            &mut current,
            &mut owned,
            &map(&[("changed", 2), ("theirs", 2), ("new", 2)]),
        );
        assert_eq!(
            current,
            map(&[("changed", 2), ("theirs", 1), ("other", 1), ("new", 2)])
        );
        assert_eq!(Vec::from_iter(owned), ["changed", "new"]);
    }
}
