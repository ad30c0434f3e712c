//! The differences between two machine configs, field by field.

mod rules;
mod scalar;
mod shown;

use std::collections::HashMap;
use std::hash::Hash;

use milner_model::{ConfigDifference, TalosVersion};
use milner_redact::{MASK, scrub};
pub(crate) use shown::may_show;

use crate::MachineConfig;
use crate::config::DocumentId;
use crate::fields::{is_free_form, matches, shown};
use crate::trial;
use crate::yaml::Yaml;

/// What applying `wanted` would change on a node that has `live` and runs `node_version`.
pub fn diff(
    live: &MachineConfig,
    wanted: &MachineConfig,
    node_version: &TalosVersion,
) -> Vec<ConfigDifference> {
    let is_any_decrypted = wanted.documents.iter().any(has_decrypted);
    let (live, wanted) = (by_id(live), by_id(wanted));
    let mut differences = Vec::new();
    for (id, from, to) in pair_up(&live, &wanted) {
        let (from, to) = (from.copied(), to.copied());
        let mut walk = Walk {
            id,
            node_version,
            edited: from.is_some() && to.is_some(),
            hides_old_values: match to {
                Some(document) => has_decrypted(document),
                None => is_any_decrypted,
            },
            path: id.root(),
            found: Vec::new(),
        };
        walk.compare(from, to);
        if walk.found.is_empty() && !walk.edited {
            // A document with no field but its name still counts.
            let present = |side: Option<&Yaml>| side.map(|_| "present".to_owned());
            walk.report(present(from), present(to));
        }
        differences.extend(walk.found);
    }
    differences
}

impl MachineConfig {
    /// Spells what is read only at boot as `live` does, where it means the same.
    ///
    /// Up to 1.13, Talos tells `env: {}` from no `env`, and would then take no other change without a reboot.
    pub fn keep_spelling(&mut self, live: &Self) {
        // Which fields differ does not hang on the version.
        let differences = diff(live, self, &TalosVersion::default());
        let mut keys = Vec::new();
        for (key, _) in [self.entries("machine"), live.entries("machine")]
            .into_iter()
            .flatten()
        {
            let path = format!("machine.{key}");
            if !differences
                .iter()
                .any(|difference| difference.path.starts_with(&path))
            {
                keys.push(key.clone());
            }
        }
        if let (Some(main), Some(machine)) = (self.main_mut(), live.at("machine")) {
            for key in keys {
                let mut spelt = machine.get(&key).cloned();
                let own = main.get("machine").and_then(|own| own.get(&key));
                if let (Some(spelt), Some(own)) = (&mut spelt, own) {
                    spelt.mark_decrypted(&own.decrypted());
                }
                main.put(&["machine", &key], spelt);
            }
        }
    }
}

fn by_id(config: &MachineConfig) -> Vec<(DocumentId, &Yaml)> {
    config
        .documents
        .iter()
        .filter_map(|document| Some((DocumentId::of(document).ok()?, document)))
        .collect()
}

/// Each key of either list with its values on both sides, in the order of `to`.
fn pair_up<'a, K: Eq + Hash, V>(
    from: &'a [(K, V)],
    to: &'a [(K, V)],
) -> Vec<(&'a K, Option<&'a V>, Option<&'a V>)> {
    let mut unpaired: HashMap<&K, &V> = from.iter().map(|(key, value)| (key, value)).collect();
    let mut pairs = Vec::new();
    for (key, value) in to {
        pairs.push((key, unpaired.remove(key), Some(value)));
    }
    for (key, value) in from {
        if unpaired.contains_key(key) {
            pairs.push((key, Some(value), None));
        }
    }
    pairs
}

struct Walk<'a> {
    id: &'a DocumentId,
    node_version: &'a TalosVersion,
    /// The document is in both configs.
    edited: bool,
    /// The node does not say which of its values came from an encrypted patch, so any of them may have.
    hides_old_values: bool,
    path: Vec<String>,
    found: Vec<ConfigDifference>,
}

impl Walk<'_> {
    fn compare(&mut self, from: Option<&Yaml>, to: Option<&Yaml>) {
        let from = from.filter(|value| self.counts(value));
        let to = to.filter(|value| self.counts(value));
        let sides = Vec::from_iter(from.into_iter().chain(to));
        let are_maps = sides.iter().all(|side| matches!(side, Yaml::Map(_)));
        let are_lists = sides.iter().all(|side| matches!(side, Yaml::List(_)));
        if matches("cluster.inlineManifests", &self.path) {
            self.compare_manifests(from, to);
        } else if are_maps && sides.iter().copied().any(Yaml::has_children) {
            self.compare_fields(
                from.map_or(&[], Yaml::entries),
                to.map_or(&[], Yaml::entries),
            );
        } else if are_lists && sides.into_iter().flat_map(Yaml::items).any(is_nested) {
            self.compare_items(from.map_or(&[], Yaml::items), to.map_or(&[], Yaml::items));
        } else if !self.equal(from, to) {
            self.report(
                from.map(|value| self.show_old(value)),
                to.map(|value| self.show(value)),
            );
        }
    }

    fn compare_fields(&mut self, from: &[(String, Yaml)], to: &[(String, Yaml)]) {
        let has_header = self.path.len() == 1 && *self.id != DocumentId::Main;
        for (key, from, to) in pair_up(from, to) {
            if !(has_header && ["apiVersion", "kind", "name"].contains(&key.as_str())) {
                self.descend(key.clone(), from, to);
            }
        }
    }

    fn compare_items(&mut self, from: &[Yaml], to: &[Yaml]) {
        for index in 0..from.len().max(to.len()) {
            self.descend(format!("[{index}]"), from.get(index), to.get(index));
        }
    }

    /// Talos knows them by name, so a new one at the front changes no other.
    fn compare_manifests(&mut self, from: Option<&Yaml>, to: Option<&Yaml>) {
        for (name, from, to) in pair_up(&manifests_by_name(from), &manifests_by_name(to)) {
            if from != to {
                self.path.push(format!("[{name}]"));
                self.report(from.and(Some(MASK.into())), to.and(Some(MASK.into())));
                self.path.pop();
            }
        }
    }

    fn descend(&mut self, part: String, from: Option<&Yaml>, to: Option<&Yaml>) {
        self.path.push(part);
        self.compare(from, to);
        self.path.pop();
    }

    /// Talos adds and drops empty fields when it encodes a config again.
    fn counts(&self, value: &Yaml) -> bool {
        let Some((key, parents)) = self.path.split_last() else {
            return true;
        };

        // These two kinds of encryption key are chosen by an empty map.
        let marker = matches!(value, Yaml::Map(_)) && ["nodeID", "tpm"].contains(&key.as_str());
        !value.is_empty() || marker || is_free_form(parents)
    }

    fn equal(&self, from: Option<&Yaml>, to: Option<&Yaml>) -> bool {
        match (from, to) {
            (Some(Yaml::List(from)), Some(Yaml::List(to))) => {
                from.len() == to.len()
                    && from
                        .iter()
                        .zip(to)
                        .all(|(from, to)| scalar::equal(from, to, &self.path))
            }
            (Some(from), Some(to)) if !is_nested(from) && !is_nested(to) => {
                scalar::equal(from, to, &self.path)
            }
            _ => from == to,
        }
    }

    fn show_old(&self, value: &Yaml) -> String {
        if self.hides_old_values {
            return MASK.into();
        }
        self.show(value)
    }

    fn show(&self, value: &Yaml) -> String {
        match printed(value) {
            _ if has_decrypted(value) => MASK.into(),
            Some(text) if may_show(&self.path, &text) && scrub(&text) == text => text,
            _ => MASK.into(),
        }
    }

    fn report(&mut self, from: Option<String>, to: Option<String>) {
        let mut parts = self.path.clone();
        if let (DocumentId::Other { .. }, Some(kind)) = (self.id, parts.first_mut()) {
            *kind = self.id.to_string();
        }
        self.found.push(ConfigDifference {
            path: shown(&parts),
            reboot: rules::needs_reboot(&self.path, self.edited, self.node_version.minor()),
            is_risky: trial::is_risky(&self.path),
            restarts: rules::restarts(&self.path),
            note: rules::left_undone(&self.path, from.is_some(), to.is_some()).map(str::to_owned),
            from,
            to,
        });
    }
}

/// The name and the contents of each inline manifest.
fn manifests_by_name(list: Option<&Yaml>) -> Vec<(&str, &str)> {
    let mut manifests = Vec::new();
    for manifest in list.map(Yaml::items).unwrap_or_default() {
        let name = manifest.text_at("name").unwrap_or_default();
        let contents = manifest.text_at("contents").unwrap_or_default();
        manifests.push((name, contents.trim_start()));
    }
    manifests
}

/// A scalar or a list of scalars, on one line.
fn printed(value: &Yaml) -> Option<String> {
    let Yaml::List(items) = value else {
        return printed_scalar(value);
    };
    let items: Option<Vec<_>> = items.iter().map(printed_scalar).collect();
    Some(format!("[{}]", items?.join(", ")))
}

fn printed_scalar(value: &Yaml) -> Option<String> {
    match value.text().unwrap_or_default() {
        _ if is_nested(value) => None,
        text if text.is_empty() || text.contains(char::is_control) => Some(format!("{text:?}")),
        text => Some(text.to_owned()),
    }
}

fn has_decrypted(value: &Yaml) -> bool {
    !value.decrypted().is_empty()
}

fn is_nested(value: &Yaml) -> bool {
    matches!(value, Yaml::Map(_) | Yaml::List(_))
}
