//! RFC 6902 patches, which apply to the v1alpha1 document whatever stands beside it.

use crate::yaml::Yaml;

use super::Outcome;

pub(super) fn apply(documents: &mut [Yaml], operations: &[Yaml]) -> Outcome {
    let main = documents.iter_mut().find(|document| document.get("kind").is_none());
    let document = main.ok_or("the config has no v1alpha1 document")?;
    for (index, operation) in operations.iter().enumerate() {
        run(document, operation).map_err(|why| format!("its operation {} {why}", index + 1))?;
    }
    Ok(())
}

const NO_PATH: &str = "names a path that does not exist";

fn run(document: &mut Yaml, operation: &Yaml) -> Result<(), &'static str> {
    let pointer = |field| {
        let text = operation.text_at(field).and_then(|text| text.strip_prefix('/'));
        let keys = text.ok_or("lacks a path that starts with /")?.split('/');
        Ok::<Vec<_>, &str>(keys.map(|key| key.replace("~1", "/").replace("~0", "~")).collect())
    };
    let value = || operation.get("value").cloned().ok_or("lacks a value");
    let path = pointer("path")?;
    let done = match operation.text_at("op") {
        Some("add") => add(document, &path, value()?),
        Some("remove") => remove(document, &path).map(drop),
        Some("replace") => {
            let value = value()?;
            find(document, &path).map(|slot| *slot = value)
        }
        Some("move") => remove(document, &pointer("from")?).and_then(|value| add(document, &path, value)),
        Some("copy") => find(document, &pointer("from")?).cloned().and_then(|value| add(document, &path, value)),
        Some("test") if find(document, &path).ok_or(NO_PATH)?.same(&value()?) => Some(()),
        Some("test") => return Err("is a test that fails"),
        _ => return Err("has no known `op`"),
    };
    done.ok_or(NO_PATH)
}

fn find<'a>(document: &'a mut Yaml, path: &[String]) -> Option<&'a mut Yaml> {
    path.iter().try_fold(document, |value, key| match value {
        Yaml::List(items) => items.get_mut(key.parse::<usize>().ok()?),
        _ => value.get_mut(key),
    })
}

fn add(document: &mut Yaml, path: &[String], value: Yaml) -> Option<()> {
    let (key, parent) = path.split_last()?;
    match find(document, parent)? {
        Yaml::List(items) if key == "-" => items.push(value),
        Yaml::List(items) => items.insert(key.parse().ok().filter(|index| *index <= items.len())?, value),
        map @ Yaml::Map(_) => map.set(key, value),
        _ => return None,
    }
    Some(())
}

fn remove(document: &mut Yaml, path: &[String]) -> Option<Yaml> {
    let (key, parent) = path.split_last()?;
    match find(document, parent)? {
        Yaml::List(items) => Some(items.remove(key.parse().ok().filter(|index| *index < items.len())?)),
        map => map.remove(key),
    }
}
