//! The differences between two machine configs, field by field.

mod rules;
mod scalar;

use milner_core::{ConfigDifference, TalosVersion};

use crate::MachineConfig;
use crate::config::DocumentId;
use crate::fields::{is_free_form, matches};
use crate::manifests::INLINE_MANIFESTS;
use crate::yaml::Yaml;
pub(crate) use rules::may_show;

/// Shown in place of a value that is not known to be harmless.
pub const MASK: &str = "(hidden)";

/// What applying `wanted` would change on a node that has `live` and runs `node_version`.
pub fn diff(live: &MachineConfig, wanted: &MachineConfig, node_version: &TalosVersion) -> Vec<ConfigDifference> {
    let (live, wanted) = (by_id(live), by_id(wanted));
    let mut differences = Vec::new();
    for (id, from, to) in pair_up(&live, &wanted) {
        let (from, to) = (from.copied(), to.copied());
        let mut walk =
            Walk { id, node_version, edited: from.is_some() && to.is_some(), path: id.root(), found: Vec::new() };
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

fn by_id(config: &MachineConfig) -> Vec<(DocumentId, &Yaml)> {
    config.documents.iter().filter_map(|document| Some((DocumentId::of(document).ok()?, document))).collect()
}

/// Each key of either list with its values on both sides, in the order of `to`.
fn pair_up<'a, K: PartialEq, V>(from: &'a [(K, V)], to: &'a [(K, V)]) -> Vec<(&'a K, Option<&'a V>, Option<&'a V>)> {
    let find = |side: &'a [(K, V)], key: &K| side.iter().find(|(own, _)| own == key).map(|(_, value)| value);
    let kept = to.iter().map(|(key, value)| (key, find(from, key), Some(value)));
    let removed = from.iter().filter(|(key, _)| find(to, key).is_none()).map(|(key, value)| (key, Some(value), None));
    kept.chain(removed).collect()
}

struct Walk<'a> {
    id: &'a DocumentId,
    node_version: &'a TalosVersion,
    /// The document is in both configs.
    edited: bool,
    path: Vec<String>,
    found: Vec<ConfigDifference>,
}

impl Walk<'_> {
    fn compare(&mut self, from: Option<&Yaml>, to: Option<&Yaml>) {
        let (from, to) = (from.filter(|v| self.counts(v)), to.filter(|v| self.counts(v)));
        let sides = || from.into_iter().chain(to);
        if matches(INLINE_MANIFESTS, &self.path) {
            self.compare_manifests(from, to);
        } else if sides().all(|side| matches!(side, Yaml::Map(_))) && sides().any(|side| !side.entries().is_empty()) {
            let is_header = |key: &str| ["apiVersion", "kind", "name"].contains(&key);
            let top = self.path.len() == 1 && *self.id != DocumentId::Main;
            for (key, from, to) in pair_up(from.map_or(&[], Yaml::entries), to.map_or(&[], Yaml::entries)) {
                if !(top && is_header(key)) {
                    self.descend(key.clone(), from, to);
                }
            }
        } else if sides().all(|side| matches!(side, Yaml::List(_))) && sides().flat_map(Yaml::items).any(is_nested) {
            let (from, to) = (from.map_or(&[][..], Yaml::items), to.map_or(&[][..], Yaml::items));
            for index in 0..from.len().max(to.len()) {
                self.descend(format!("[{index}]"), from.get(index), to.get(index));
            }
        } else if !self.equal(from, to) {
            self.report(from.map(|value| self.show(value)), to.map(|value| self.show(value)));
        }
    }

    /// Talos knows them by name, so a new one at the front changes no other.
    fn compare_manifests(&mut self, from: Option<&Yaml>, to: Option<&Yaml>) {
        fn by_name(list: Option<&Yaml>) -> Vec<(&str, &str)> {
            let manifests = list.map_or(&[][..], Yaml::items).iter();
            let text = |manifest, key| Yaml::text_at(manifest, key).unwrap_or_default();
            manifests.map(|it| (text(it, "name"), text(it, "contents").trim_start())).collect()
        }
        for (name, from, to) in pair_up(&by_name(from), &by_name(to)) {
            if from != to {
                self.path.push(format!("[{name}]"));
                self.report(from.map(|_| MASK.into()), to.map(|_| MASK.into()));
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
        let Some((key, parents)) = self.path.split_last() else { return true };
        let empty = value.text().is_none_or(str::is_empty) && value.entries().is_empty() && value.items().is_empty();
        // These two kinds of encryption key are chosen by an empty map.
        let marker = matches!(value, Yaml::Map(_)) && ["nodeID", "tpm"].contains(&key.as_str());
        !empty || marker || is_free_form(parents)
    }

    fn equal(&self, from: Option<&Yaml>, to: Option<&Yaml>) -> bool {
        match (from, to) {
            (Some(Yaml::List(from)), Some(Yaml::List(to))) => {
                from.len() == to.len() && from.iter().zip(to).all(|(from, to)| scalar::equal(from, to, &self.path))
            }
            (Some(from), Some(to)) if !is_nested(from) && !is_nested(to) => scalar::equal(from, to, &self.path),
            _ => from == to,
        }
    }

    fn show(&self, value: &Yaml) -> String {
        let text = |value: &Yaml| match value.text().unwrap_or_default() {
            _ if is_nested(value) => None,
            text if text.is_empty() || text.contains(char::is_control) => Some(format!("{text:?}")),
            text => Some(text.to_owned()),
        };
        let shown = match value {
            Yaml::List(items) => {
                items.iter().map(text).collect::<Option<Vec<_>>>().map(|items| format!("[{}]", items.join(", ")))
            }
            _ => text(value),
        };
        shown.filter(|text| may_show(&self.path, text)).unwrap_or_else(|| MASK.into())
    }

    fn report(&mut self, from: Option<String>, to: Option<String>) {
        let mut parts = self.path.clone();
        if let (DocumentId::Other { .. }, Some(kind)) = (self.id, parts.first_mut()) {
            *kind = self.id.to_string();
        }
        let reboot = rules::needs_reboot(&self.path, self.edited, self.node_version.minor());
        let note = rules::left_undone(&self.path, from.is_some(), to.is_some()).map(str::to_owned);
        let (path, restarts) = (parts.join(".").replace(".[", "["), rules::restarts(&self.path));
        self.found.push(ConfigDifference { path, from, to, reboot, restarts, note });
    }
}

fn is_nested(value: &Yaml) -> bool {
    matches!(value, Yaml::Map(_) | Yaml::List(_))
}
