//! The edits that turn one config into another, and the patches that make them.

use super::names_a_card;
use crate::MachineConfig;
use crate::config::root_of;
use crate::fields::{below, is_free_form, listed, matches};
use crate::yaml::{self, Yaml, map};

/// What a worker needs to have as the control planes do, or it cannot join, pull images or resolve names.
const CLUSTER_WIDE: &[&str] = &[
    "cluster.clusterName",
    "cluster.discovery.**",
    "cluster.network.**",
    "machine.features.kubePrism.**",
    "machine.network.kubespan.**",
    "machine.network.nameservers",
    "machine.registries.**",
    "machine.time.**",
    "ExtensionServiceConfig",
    "RegistryAuthConfig",
    "RegistryMirrorConfig",
    "RegistryTLSConfig",
    "ResolverConfig",
    "TimeSyncConfig",
    "TrustedRootsConfig",
];

/// Holds secrets, so it has no `Debug`.
#[derive(Clone, PartialEq)]
pub struct Edit(Kind);

#[derive(Clone, PartialEq)]
enum Kind {
    /// A part of a strategic merge patch on the main document.
    Merge(Vec<String>, Yaml),
    /// A merge would append to this list, or pass over this empty value.
    Replace(Vec<String>, Yaml),
    /// A list of JSON 6902 operations that turn milner's interface into the node's.
    Interfaces(Yaml),
    /// A patch that deletes a document.
    Remove(Yaml),
    Add(Yaml),
}

impl Edit {
    pub fn is_cluster_wide(&self) -> bool {
        match &self.0 {
            Kind::Merge(path, _) | Kind::Replace(path, _) => listed(CLUSTER_WIDE, path),
            Kind::Add(document) => listed(CLUSTER_WIDE, &root_of(document)),
            Kind::Interfaces(_) | Kind::Remove(_) => false,
        }
    }

    /// Whether it sets a value that holds this address or name as a whole.
    pub fn mentions(&self, text: &str) -> bool {
        let (Kind::Merge(_, value)
        | Kind::Replace(_, value)
        | Kind::Interfaces(value)
        | Kind::Remove(value)
        | Kind::Add(value)) = &self.0;
        let all = yaml::write(&[map! { "value" => value.clone() }]).to_lowercase();
        let goes_on = |c: char| c.is_ascii_alphanumeric();
        all.match_indices(text).any(|(at, _)| {
            !all[..at].ends_with(goes_on) && !all[at + text.len()..].starts_with(goes_on)
        })
    }
}

pub fn edits(from: &MachineConfig, to: &MachineConfig) -> Vec<Edit> {
    let mut found = Vec::new();
    compare(&[], from.main(), to.main(), &mut found);
    for document in only_in(from, to) {
        let mut deletion = map! {};
        for (key, value) in document.entries() {
            if ["apiVersion", "kind", "name"].contains(&key.as_str()) {
                deletion.set(key, value.clone());
            }
        }
        deletion.set("$patch", "delete");
        found.push(Kind::Remove(deletion));
    }
    found.extend(only_in(to, from).into_iter().map(Kind::Add));
    found.into_iter().map(Edit).collect()
}

/// The documents besides the main one that `other` has no equal of.
fn only_in(config: &MachineConfig, other: &MachineConfig) -> Vec<Yaml> {
    let mut documents = config.documents.clone();
    documents.retain(|own| !own.is_main() && !other.documents.iter().any(|twin| twin.same(own)));
    documents
}

fn compare(path: &[String], from: Option<&Yaml>, to: Option<&Yaml>, found: &mut Vec<Kind>) {
    // Talos adds and drops empty fields, except where the user chooses the keys.
    let is_chosen = matches!(path, [parents @ .., _] if is_free_form(parents));
    let to = to.filter(|value| is_chosen || !value.is_empty());
    match (from, to) {
        (None, None) => {}
        (Some(from), None) if !is_chosen && from.is_empty() => {}
        (Some(from), Some(to)) if from.same(to) => {}
        // Key by key, so that a deletion spares what another patch adds beside it.
        (Some(from @ Yaml::Map(entries)), None | Some(Yaml::Map(_))) if !entries.is_empty() => {
            let added = to
                .map_or(&[][..], Yaml::entries)
                .iter()
                .filter(|(key, _)| from.get(key).is_none());
            for (key, _) in entries.iter().chain(added) {
                compare(
                    &below(path, key),
                    from.get(key),
                    to.and_then(|to| to.get(key)),
                    found,
                );
            }
        }
        (Some(_), None) => found.push(Kind::Merge(path.to_vec(), map! { "$patch" => "delete" })),
        (Some(from), Some(to))
            if !from.items().is_empty() || to.is_empty() || to.text() == Some("0") =>
        {
            let whole = Kind::Replace(path.to_vec(), to.clone());
            found.push(in_place(path, from.items(), to.items()).unwrap_or(whole));
        }
        (_, Some(to)) => found.push(Kind::Merge(path.to_vec(), to.clone())),
    }
}

/// milner adds a VIP to two lists when a cluster grows, and a patch that replaced them would take it out again.
fn in_place(path: &[String], ours: &[Yaml], theirs: &[Yaml]) -> Option<Kind> {
    if matches("cluster.apiServer.certSANs", path) {
        let more = theirs.strip_prefix(ours)?;
        return Some(Kind::Merge(path.to_vec(), Yaml::List(more.to_vec())));
    }
    let ([ours], [card, others @ ..]) = (ours, theirs) else {
        return None;
    };
    let is_card = card.get("deviceSelector").is_some() || names_a_card(card);
    if !matches("machine.network.interfaces", path) || !is_card {
        return None;
    }
    let first = below(path, "0");
    let mut operations = Vec::new();
    for (key, _) in ours.entries() {
        if card.get(key).is_none() {
            operations.push(map! { "op" => "remove", "path" => pointer(&below(&first, key)) });
        }
    }
    for (key, value) in card.entries() {
        if !ours.get(key).is_some_and(|own| own.same(value)) {
            operations.push(operation("add", &below(&first, key), value));
        }
    }
    for other in others {
        operations.push(operation("add", &below(path, "-"), other));
    }
    Some(Kind::Interfaces(Yaml::List(operations)))
}

fn operation(verb: &str, path: &[String], value: &Yaml) -> Yaml {
    map! { "op" => verb, "path" => pointer(path), "value" => value.clone() }
}

fn pointer(path: &[String]) -> String {
    path.iter()
        .map(|key| format!("/{}", key.replace('~', "~0").replace('/', "~1")))
        .collect()
}

/// The text of each patch, in the order of applying, with a word for its file's name.
pub fn patches<'a>(edits: impl IntoIterator<Item = &'a Edit>) -> Vec<(&'static str, String)> {
    let mut removed = Vec::new();
    let mut main = map! {};
    let mut added = Vec::new();
    let mut operations = Vec::new();
    for Edit(kind) in edits {
        match kind {
            Kind::Merge(path, value) => main.put(path, Some(value.clone())),
            Kind::Replace(path, value) => operations.push(operation("replace", path, value)),
            Kind::Interfaces(list) => operations.extend_from_slice(list.items()),
            Kind::Remove(document) => removed.push(document.clone()),
            Kind::Add(document) => added.push(document.clone()),
        }
    }
    added.insert(0, main);

    let mut patches = Vec::new();
    for (word, mut documents) in [
        ("remove", removed),
        ("merge", added),
        ("replace", vec![Yaml::List(operations)]),
    ] {
        documents.retain(Yaml::has_children);
        if !documents.is_empty() {
            patches.push((word, yaml::write(&documents)));
        }
    }
    patches
}
