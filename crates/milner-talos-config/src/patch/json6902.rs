//! RFC 6902 patches, which apply to the v1alpha1 document whatever stands beside it.
//!
//! As in talosctl, `replace` may name a key that is not there yet, and index -1 is a list's last item.

use super::fault::{Fault, Outcome};
use super::schema::check_fields;
use crate::config::LARGEST;
use crate::yaml::Yaml;

pub(super) fn apply(document: &mut Yaml, operations: &[Yaml]) -> Outcome {
    // Each copy can double the document.
    let mut room = LARGEST.0.saturating_sub(document.size() as u64);
    // A later operation may move a stray field to its place.
    let mut stray = None;
    for (index, operation) in operations.iter().enumerate() {
        let place = [format!("[{index}]")];
        run(document, operation, &mut room)
            .map_err(|why| Fault::at(&place, format!("its operation {} {why}", index + 1)))?;
        stray = match check_fields(document) {
            Ok(()) => None,
            Err(fault) => stray.or(Some(Fault::at(&place, fault.why))),
        };
    }
    stray.map_or(Ok(()), Err)
}

const NO_PATH: &str = "names a path that does not exist";

/// The keys of an operation's `path`.
pub(super) fn target(operation: &Yaml) -> Vec<String> {
    pointer(operation, "path").unwrap_or_default()
}

/// The keys of an operation's `path` or `from`.
fn pointer(operation: &Yaml, field: &str) -> Result<Vec<String>, &'static str> {
    let text = operation.text_at(field).unwrap_or_default();
    let keys = text
        .strip_prefix('/')
        .ok_or("lacks a path that starts with /")?
        .split('/');
    Ok(keys
        .map(|key| key.replace("~1", "/").replace("~0", "~"))
        .collect())
}

fn run(document: &mut Yaml, operation: &Yaml, room: &mut u64) -> Result<(), &'static str> {
    let path = pointer(operation, "path")?;
    let from = pointer(operation, "from");
    let value = operation.get("value").cloned().ok_or("lacks a value");
    let done = match operation.text_at("op") {
        Some("add") => add(document, &path, value?),
        Some("remove") => remove(document, &path).map(drop),
        Some("replace") => replace(document, &path, value?),
        Some("move") => {
            let moved = remove(document, &from?).ok_or(NO_PATH)?;
            add(document, &path, moved)
        }
        Some("copy") => {
            let copy = find(document, &from?).ok_or(NO_PATH)?.clone();
            *room = room
                .checked_sub(copy.size() as u64)
                .ok_or("makes the config too large")?;
            add(document, &path, copy)
        }
        Some("test") => {
            let passes = find(document, &path).ok_or(NO_PATH)?.same(&value?);
            return passes.then_some(()).ok_or("is a test that fails");
        }
        _ => return Err("has no known `op`"),
    };
    done.ok_or(NO_PATH)
}

/// One of `count` positions. A negative index counts from the end.
fn position(key: &str, count: usize) -> Option<usize> {
    let index: isize = key.parse().ok()?;
    let start = if index < 0 { count } else { 0 };
    let position = start.checked_add_signed(index)?;
    (position < count).then_some(position)
}

fn find<'a>(document: &'a mut Yaml, path: &[String]) -> Option<&'a mut Yaml> {
    let mut value = document;
    for key in path {
        value = match value {
            Yaml::List(items) => {
                let index = position(key, items.len())?;
                items.get_mut(index)?
            }
            map => map.get_mut(key)?,
        };
    }
    Some(value)
}

fn add(document: &mut Yaml, path: &[String], value: Yaml) -> Option<()> {
    let (key, parent) = path.split_last()?;
    match find(document, parent)? {
        Yaml::List(items) if key == "-" => items.push(value),
        Yaml::List(items) => items.insert(position(key, items.len() + 1)?, value),
        map @ Yaml::Map(_) => map.set(key, value),
        _ => return None,
    }
    Some(())
}

fn replace(document: &mut Yaml, path: &[String], value: Yaml) -> Option<()> {
    let (key, parent) = path.split_last()?;
    match find(document, parent)? {
        map @ Yaml::Map(_) => map.set(key, value),
        list => *find(list, std::slice::from_ref(key))? = value,
    }
    Some(())
}

fn remove(document: &mut Yaml, path: &[String]) -> Option<Yaml> {
    let (key, parent) = path.split_last()?;
    match find(document, parent)? {
        Yaml::List(items) => Some(items.remove(position(key, items.len())?)),
        map => map.remove(key),
    }
}
