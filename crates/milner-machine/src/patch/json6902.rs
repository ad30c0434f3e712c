//! RFC 6902 patches, which apply to the v1alpha1 document whatever stands beside it.
//!
//! As in talosctl, `replace` may name a key that is not there yet, and index -1 is a list's last item.

use super::{Fault, Outcome, check_fields};
use crate::yaml::Yaml;

pub(super) fn apply(documents: &mut [Yaml], operations: &[Yaml]) -> Outcome {
    let main = documents.iter_mut().find(|document| document.get("kind").is_none());
    let document = main.ok_or("the config has no v1alpha1 document".to_owned())?;
    // A later operation may move a stray field to its place.
    let mut stray = None;
    for (index, operation) in operations.iter().enumerate() {
        let place = [format!("[{index}]")];
        run(document, operation).map_err(|why| Fault::at(&place, format!("its operation {} {why}", index + 1)))?;
        stray = check_fields(document).err().map(|fault| stray.unwrap_or_else(|| Fault::at(&place, fault.why)));
    }
    stray.map_or(Ok(()), Err)
}

const NO_PATH: &str = "names a path that does not exist";

/// The keys of an operation's `path` or `from`.
pub(super) fn pointer(operation: &Yaml, field: &str) -> Option<Vec<String>> {
    let keys = operation.text_at(field)?.strip_prefix('/')?.split('/');
    Some(keys.map(|key| key.replace("~1", "/").replace("~0", "~")).collect())
}

fn run(document: &mut Yaml, operation: &Yaml) -> Result<(), &'static str> {
    let pointer = |field| pointer(operation, field).ok_or("lacks a path that starts with /");
    let value = || operation.get("value").cloned().ok_or("lacks a value");
    let path = pointer("path")?;
    let done = match operation.text_at("op") {
        Some("add") => add(document, &path, value()?),
        Some("remove") => remove(document, &path).map(drop),
        Some("replace") => replace(document, &path, value()?),
        Some("move") => remove(document, &pointer("from")?).and_then(|value| add(document, &path, value)),
        Some("copy") => find(document, &pointer("from")?).cloned().and_then(|value| add(document, &path, value)),
        Some("test") if find(document, &path).ok_or(NO_PATH)?.same(&value()?) => Some(()),
        Some("test") => return Err("is a test that fails"),
        _ => return Err("has no known `op`"),
    };
    done.ok_or(NO_PATH)
}

/// One of `count` positions.
fn position(key: &str, count: usize) -> Option<usize> {
    let index: isize = key.parse().ok()?;
    usize::try_from(index).ok().or_else(|| count.checked_add_signed(index)).filter(|index| *index < count)
}

fn find<'a>(document: &'a mut Yaml, path: &[String]) -> Option<&'a mut Yaml> {
    path.iter().try_fold(document, |value, key| match value {
        Yaml::List(items) => position(key, items.len()).and_then(|index| items.get_mut(index)),
        _ => value.get_mut(key),
    })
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
