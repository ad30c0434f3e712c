//! Finds the line of a patch that an error is about.

use crate::config::DocumentId;
use crate::yaml::{self, Place, Yaml};

/// No field that an error names lies deeper.
const DEPTH: usize = 12;

/// The line of a field of one document, or of the closest thing that holds it.
pub(super) fn line_of(text: &str, document: usize, field: &[String]) -> Option<usize> {
    let root = root(yaml::read(text).ok()?.get(document)?);
    let field = field.strip_prefix(root.as_slice()).unwrap_or(field);
    let places = yaml::outline(text, DEPTH).ok()?;
    let holders = places.iter().filter(|place| place.document == document && field.starts_with(&place.path));
    holders.max_by_key(|place| place.path.len()).map(|place| place.line)
}

/// The first of the lines that come closest to setting one of these fields of a config, which name no list items.
pub(crate) fn line_that_sets(text: &str, fields: &[Vec<String>]) -> Option<usize> {
    let documents = yaml::read(text).ok()?;
    let likeness = |place: &&Place| {
        let target = documents.get(place.document).and_then(|document| target(document, &place.path));
        let target = target.unwrap_or_default();
        fields.iter().map(|field| field.iter().zip(&target).take_while(|(a, b)| a == b).count()).max()
    };
    yaml::outline(text, DEPTH).ok()?.iter().rev().max_by_key(likeness).map(|place| place.line)
}

/// Whether the patch has this label as a key, or in an operation's path.
pub(crate) fn names_label(text: &str, key: &str) -> bool {
    let name = key.rsplit('/').next().unwrap_or(key);
    let names_it = |(documents, places): (Vec<Yaml>, Vec<Place>)| {
        places.iter().any(|place| {
            let target = documents.get(place.document).and_then(|document| target(document, &place.path));
            place.path.last().into_iter().chain(target.iter().flatten()).any(|part| part == key)
        })
    };
    text.contains(name) && yaml::read(text).ok().zip(yaml::outline(text, DEPTH).ok()).is_some_and(names_it)
}

/// The field of the config that a place in a patch is about.
fn target(document: &Yaml, path: &[String]) -> Option<Vec<String>> {
    let Yaml::List(operations) = document else {
        return Some(
            root(document).into_iter().chain(path.iter().filter(|it| !it.starts_with('[')).cloned()).collect(),
        );
    };
    let index: usize = path.first()?.trim_matches(['[', ']']).parse().ok()?;
    let keys = super::json6902::pointer(operations.get(index)?, "path")?;
    Some(keys.into_iter().filter(|key| key != "-" && key.parse::<isize>().is_err()).collect())
}

fn root(document: &Yaml) -> Vec<String> {
    DocumentId::of(document).map(|id| id.root()).unwrap_or_default()
}
