//! Which fields of a live object an apply would change. A dry run tells, so defaults and webhooks count.

use kube::api::{DynamicObject, PatchParams};
use milner_talos_api::{CallResult, Failure};
use serde_json::{Value, json};

use crate::object::{MARK, Object};
use crate::server::Server;

/// An object that changes this often between two requests is compared as it was.
const MOST_TRIES: usize = 4;

/// The paths of the fields, and never their values.
pub async fn fields(
    server: &Server,
    object: &Object,
    manager: &str,
    mut live: DynamicObject,
) -> CallResult<Vec<String>> {
    let mut tries = 1..MOST_TRIES;
    loop {
        let params = PatchParams::apply(manager).dry_run();
        let (applied, is_contested) = match server.apply(object, params.clone()).await {
            Err(error) if error.failure == Failure::Conflict => {
                (server.apply(object, params.force()).await?, true)
            }
            outcome => (outcome?, false),
        };
        if applied.metadata.resource_version != live.metadata.resource_version
            && tries.next().is_some()
            && let Some(newer) = server.get(&object.id, Some(&object.version)).await?
        {
            live = newer;
            continue;
        }
        let written = if is_contested {
            &object.body
        } else {
            &Value::Null
        };
        let mut found = Vec::new();
        compare("", &content(live), &content(applied), written, &mut found);
        return Ok(found);
    }
}

/// Without what the server keeps for itself.
fn content(object: DynamicObject) -> Value {
    let mut content = object.data;
    if let Some(fields) = content.as_object_mut() {
        fields.remove("status");
        let metadata = object.metadata;
        let mut annotations = metadata.annotations.unwrap_or_default();
        annotations.remove(MARK);
        fields.insert(
            "metadata".into(),
            json!({
                "labels": metadata.labels.unwrap_or_default(),
                "annotations": annotations,
                "finalizers": metadata.finalizers,
                "ownerReferences": metadata.owner_references,
            }),
        );
    }
    content
}

/// A field that is empty in `written` is left for a controller to fill, as a webhook's `caBundle` is.
fn compare(path: &str, before: &Value, after: &Value, written: &Value, found: &mut Vec<String>) {
    if before == after || written == "" || written.as_array().is_some_and(Vec::is_empty) {
        return;
    }
    match (before, after) {
        (Value::Object(old), Value::Object(new)) => {
            let added = new.keys().filter(|key| !old.contains_key(*key));
            for key in old.keys().chain(added) {
                let path = format!("{path}.{key}");
                compare(&path, &before[key], &after[key], &written[key], found);
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            for (index, (old, new)) in old.iter().zip(new).enumerate() {
                compare(
                    &format!("{path}[{index}]"),
                    old,
                    new,
                    &written[index],
                    found,
                );
            }
        }
        _ => found.push(path.trim_start_matches('.').into()),
    }
}
