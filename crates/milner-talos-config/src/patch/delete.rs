//! `$patch: delete`, which is carried out before the rest of a patch is merged.

use super::fault::{Fault, Outcome};
use crate::fields::{below, is_free_form, shown};
use crate::yaml::Yaml;

const DIRECTIVE: &str = "$patch";

pub(super) fn is_deletion(value: &Yaml) -> bool {
    value.text_at(DIRECTIVE) == Some("delete")
}

/// Carries out the deletions in `patch` and takes them out of it. Says whether there were any.
pub(super) fn delete(
    target: Option<&mut Yaml>,
    patch: &mut Yaml,
    path: &[String],
) -> Outcome<bool> {
    if !patch.has_key_anywhere(DIRECTIVE) {
        return Ok(false);
    }
    match patch {
        Yaml::Map(entries) => delete_fields(target, entries, path)?,
        Yaml::List(items) => delete_items(target, items, path)?,
        _ => {}
    }
    Ok(true)
}

fn delete_fields(
    mut target: Option<&mut Yaml>,
    patch: &mut Vec<(String, Yaml)>,
    path: &[String],
) -> Outcome {
    for (key, mut child) in std::mem::take(patch) {
        let field = below(path, &key);
        if key == DIRECTIVE {
            return Err(Fault::at(&field, "`$patch` can only be `delete`"));
        }
        if is_deletion(&child) {
            // An unset field of a structure can be deleted, a missing key of a map cannot.
            match target.as_mut().map(|parent| parent.remove(&key)) {
                Some(removed) if removed.is_some() || !is_free_form(path) => continue,
                _ => return Err(nothing_matches(path, &field)),
            }
        }
        let existing = target.as_mut().and_then(|parent| parent.get_mut(&key));
        if !delete(existing, &mut child, &field)? || child.has_children() {
            patch.push((key, child));
        }
    }
    Ok(())
}

fn delete_items(mut target: Option<&mut Yaml>, patch: &mut Vec<Yaml>, path: &[String]) -> Outcome {
    for (index, item) in patch.iter().enumerate() {
        let field = below(path, &format!("[{index}]"));
        if is_deletion(item) {
            remove_match(target.as_deref_mut(), item)
                .ok_or_else(|| nothing_matches(path, &field))?;
        } else if item.has_key_anywhere(DIRECTIVE) {
            let why = format!("`$patch` can only delete whole items of {}", shown(path));
            return Err(Fault::at(&field, why));
        }
    }
    patch.retain(|item| !is_deletion(item));
    Ok(())
}

/// Removes the first item of a list that has the deletion's first field.
fn remove_match(list: Option<&mut Yaml>, deletion: &Yaml) -> Option<Yaml> {
    let Yaml::List(items) = list? else {
        return None;
    };
    let (key, value) = deletion
        .entries()
        .iter()
        .find(|(key, _)| key != DIRECTIVE)?;
    let index = items
        .iter()
        .position(|item| item.get(key).is_some_and(|own| own.same(value)))?;
    Some(items.remove(index))
}

fn nothing_matches(parent: &[String], field: &[String]) -> Fault {
    Fault::at(
        field,
        format!("it deletes from {}, where nothing matches", shown(parent)),
    )
}
