//! Reads YAML or JSON into objects, as kubectl would.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value};
use serde_saphyr::{DuplicateKeyPolicy, Spanned};

use crate::object::{Id, Object};

/// What `kubectl get -o yaml` prints and no apply may send. The namespace goes into the request's path.
const NOT_SENT: [&str; 6] = [
    "creationTimestamp",
    "generation",
    "managedFields",
    "namespace",
    "resourceVersion",
    "uid",
];
const MOST_DOCUMENTS: usize = 20_000;
const MOST_VALUES: usize = 5_000_000;

/// Why a text is no manifest. It quotes nothing, since any value may be a secret.
#[derive(Debug, PartialEq)]
pub struct Flaw {
    pub line: usize,
    pub why: String,
}

/// Each document that is not empty, with its line. A list gives its items.
pub fn documents(text: &str) -> Result<Vec<(usize, Value)>, Flaw> {
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        // As in `defaultMode: 0644`.
        legacy_octal_numbers: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_documents: MOST_DOCUMENTS,
            max_nodes: MOST_VALUES,
            max_events: 2 * MOST_VALUES,
            max_depth: 128,
            enforce_alias_anchor_ratio: false,
        },
    };
    let parsed: Vec<Spanned<Value>> =
        serde_saphyr::from_multiple_with_options(text, options).map_err(|error| Flaw {
            line: error.location().map_or(1, |at| at.line() as usize),
            why: match error {
                serde_saphyr::Error::Budget { .. } => format!(
                    "it passes the limit of {MOST_DOCUMENTS} documents, {MOST_VALUES} values or 128 levels"
                ),
                _ => "it has invalid YAML".into(),
            },
        })?;

    let mut documents = Vec::new();
    for Spanned {
        mut value,
        referenced,
        ..
    } in parsed
    {
        let line = referenced.line() as usize;
        let is_list = value["kind"]
            .as_str()
            .is_some_and(|kind| kind.ends_with("List"));
        match value.get_mut("items") {
            Some(Value::Array(items)) if is_list => {
                documents.extend(items.drain(..).map(|item| (line, item)));
            }
            _ => documents.push((line, value)),
        }
    }
    documents
        .retain(|(_, value)| !value.is_null() && !value.as_object().is_some_and(Map::is_empty));
    Ok(documents)
}

/// Fails with the reason why the document is no object.
pub fn object(mut body: Value, default_namespace: &str, place: String) -> Result<Object, String> {
    let text_at = |pointer: &str| match body.pointer(pointer) {
        Some(Value::String(text)) if !text.is_empty() => Ok(Some(text.clone())),
        None | Some(Value::Null | Value::String(_)) => Ok(None),
        Some(_) => Err(format!("`{}` must be in quotes", dotted(pointer))),
    };
    let required = |pointer: &str| {
        text_at(pointer)?.ok_or(format!("this document has no `{}`", dotted(pointer)))
    };
    let api_version = required("/apiVersion")?;
    let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
    let id = Id {
        group: group.into(),
        kind: required("/kind")?,
        name: required("/metadata/name")?,
        namespace: text_at("/metadata/namespace")?,
    };
    // Each becomes a part of a URL.
    let is_odd =
        |name: &String| name.contains(|c: char| !c.is_ascii_graphic() || "/%?#".contains(c));
    if is_odd(&id.name) || id.namespace.as_ref().is_some_and(is_odd) {
        return Err("its name or namespace has a character that none may have".into());
    }
    if let Some(metadata) = body["metadata"].as_object_mut() {
        metadata.retain(|key, _| !NOT_SENT.contains(&key.as_str()));
    }
    Ok(Object {
        id,
        version: version.into(),
        default_namespace: default_namespace.into(),
        body,
        place,
        is_of_a_chart: false,
    })
}

fn dotted(pointer: &str) -> String {
    pointer.trim_start_matches('/').replace('/', ".")
}

/// Moves a Secret's `stringData` into its `data`. The server would never remove a key that came by the former.
pub fn encode_secret(object: &mut Object) -> Result<(), String> {
    let is_secret = object.id.kind == "Secret" && object.id.group.is_empty();
    let Some(body) = object.body.as_object_mut().filter(|_| is_secret) else {
        return Ok(());
    };
    let mut data = Map::new();
    for field in ["data", "stringData"] {
        let entries = match body.remove(field) {
            Some(Value::Object(entries)) => entries,
            None | Some(Value::Null) => continue,
            Some(_) => return Err(format!("`{field}` must have keys and values")),
        };
        for (key, value) in entries {
            let encoded = match value {
                Value::Null => String::new(),
                Value::String(text) if field == "data" => text,
                Value::String(text) => BASE64_STANDARD.encode(text),
                _ => return Err(format!("the value of `{field}.{key}` must be in quotes")),
            };
            data.insert(key, encoded.into());
        }
    }
    if !data.is_empty() {
        body.insert("data".into(), data.into());
    }
    Ok(())
}
