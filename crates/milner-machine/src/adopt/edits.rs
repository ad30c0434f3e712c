//! The edits that turn one config into another, and the patches that make them.

use super::put;
use crate::MachineConfig;
use crate::config::DocumentId;
use crate::fields::is_free_form;
use crate::yaml::{self, Yaml, map};

/// Holds secrets, so it has no `Debug`.
#[derive(Clone, PartialEq)]
pub struct Edit(Kind);

#[derive(Clone, PartialEq)]
enum Kind {
    /// A part of a strategic merge patch on the main document.
    Merge(Vec<String>, Yaml),
    /// A merge would append to this list, or pass over this empty value.
    Replace(Vec<String>, Yaml),
    /// A patch that deletes a document.
    Remove(Yaml),
    Add(Yaml),
}

impl Edit {
    /// Whether it sets a value that holds this address or name as a whole.
    pub fn mentions(&self, text: &str) -> bool {
        let (Kind::Merge(_, value) | Kind::Replace(_, value) | Kind::Remove(value) | Kind::Add(value)) = &self.0;
        let all = yaml::write(&[map! { "value" => value.clone() }]).to_lowercase();
        let goes_on = |c: char| c.is_ascii_alphanumeric();
        all.match_indices(text)
            .any(|(at, _)| !all[..at].ends_with(goes_on) && !all[at + text.len()..].starts_with(goes_on))
    }
}

pub fn edits(from: &MachineConfig, to: &MachineConfig) -> Vec<Edit> {
    let mut found = Vec::new();
    compare(&mut Vec::new(), from.main(), to.main(), &mut found);
    let only_in = |one: &MachineConfig, other: &MachineConfig| -> Vec<Yaml> {
        let extra = one.documents.iter().filter(|it| DocumentId::of(it).is_ok_and(|id| id != DocumentId::Main));
        extra.filter(|it| !other.documents.iter().any(|twin| twin.same(it))).cloned().collect()
    };
    found.extend(only_in(from, to).iter().map(|document| {
        let head = document.entries().iter().filter(|(key, _)| ["apiVersion", "kind", "name"].contains(&key.as_str()));
        Kind::Remove(Yaml::Map(head.cloned().chain([("$patch".into(), "delete".into())]).collect()))
    }));
    found.extend(only_in(to, from).into_iter().map(Kind::Add));
    found.into_iter().map(Edit).collect()
}

fn is_empty(value: &Yaml) -> bool {
    value.text().is_none_or(str::is_empty) && value.entries().is_empty() && value.items().is_empty()
}

fn compare(path: &mut Vec<String>, from: Option<&Yaml>, to: Option<&Yaml>, found: &mut Vec<Kind>) {
    // Talos adds and drops empty fields, except where the user chooses the keys.
    let is_chosen = path.split_last().is_some_and(|(_, parents)| is_free_form(parents));
    let to = to.filter(|value| is_chosen || !is_empty(value));
    match (from, to) {
        (None, None) => {}
        (Some(from), None) if !is_chosen && is_empty(from) => {}
        (Some(from), Some(to)) if from.same(to) => {}
        // Key by key, so that a deletion spares what another patch adds beside it.
        (Some(from @ Yaml::Map(entries)), None | Some(Yaml::Map(_))) if !entries.is_empty() => {
            let added = to.map_or(&[][..], Yaml::entries).iter().filter(|(key, _)| from.get(key).is_none());
            for (key, _) in entries.iter().chain(added) {
                path.push(key.clone());
                compare(path, from.get(key), to.and_then(|to| to.get(key)), found);
                path.pop();
            }
        }
        (Some(_), None) => found.push(Kind::Merge(path.clone(), map! { "$patch" => "delete" })),
        (Some(from), Some(to)) if !from.items().is_empty() || is_empty(to) || to.text() == Some("0") => {
            found.push(Kind::Replace(path.clone(), to.clone()));
        }
        (_, Some(to)) => found.push(Kind::Merge(path.clone(), to.clone())),
    }
}

/// The text of each patch, in the order of applying, with a word for its file's name.
pub fn patches<'a>(edits: impl IntoIterator<Item = &'a Edit>) -> Vec<(&'static str, String)> {
    let (mut removed, mut main, mut added, mut operations) = (Vec::new(), map! {}, Vec::new(), Vec::new());
    for Edit(kind) in edits {
        match kind {
            Kind::Merge(path, value) => put(&mut main, path, Some(value.clone())),
            Kind::Replace(path, value) => {
                let pointer: String =
                    path.iter().map(|key| format!("/{}", key.replace('~', "~0").replace('/', "~1"))).collect();
                operations.push(map! { "op" => "replace", "path" => pointer, "value" => value.clone() });
            }
            Kind::Remove(document) => removed.push(document.clone()),
            Kind::Add(document) => added.push(document.clone()),
        }
    }
    let merged: Vec<Yaml> = [main].into_iter().chain(added).filter(|it| !is_empty(it)).collect();
    let replaced: Vec<Yaml> = [Yaml::List(operations)].into_iter().filter(|it| !is_empty(it)).collect();
    [("remove", removed), ("merge", merged), ("replace", replaced)]
        .into_iter()
        .filter(|(_, documents)| !documents.is_empty())
        .map(|(word, documents)| (word, yaml::write(&documents)))
        .collect()
}
