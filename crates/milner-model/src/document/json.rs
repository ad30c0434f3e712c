//! The `milner/v1` document as JSON.
//!
//! The spec, the plan and the run are each a set of top-level fields. A field that this release
//! does not know passes through, so that `jq` can add its own between any two stages.

mod status;

use std::borrow::Cow;
use std::fmt::Display;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use status::StatusFields;

use super::API_VERSION;
use crate::{Change, Code, Document, Done, Error, Plan, Result, Run, Spec, Timestamp};

const KIND: &str = "Cluster";
/// The fields by which an entry of a list is recognised: a node by its name, a change by all four.
const IDENTITY: [&str; 4] = ["name", "resource", "action", "field"];

/// What a document had on its way in that none of its parts has a field for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UnknownFields(Option<Value>);

/// What every JSON output of a tool starts with.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Header {
    #[serde(rename = "apiVersion")]
    api_version: String,
    kind: String,
}

impl Header {
    pub fn of(kind: &str) -> Self {
        Self {
            api_version: API_VERSION.to_owned(),
            kind: kind.to_owned(),
        }
    }
}

/// What a plan would do, and what the stages so far did.
#[derive(Serialize, Deserialize, JsonSchema)]
struct ChangeList {
    #[serde(default)]
    changes: Vec<ChangeFields>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct ChangeFields {
    #[serde(flatten)]
    change: Change,
    /// When it was made. One that is only planned has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    done: Option<Timestamp>,
}

impl ChangeList {
    fn of(plan: &Plan, run: &Run) -> Self {
        let planned = plan.changes.iter().map(|change| ChangeFields {
            change: change.clone(),
            done: None,
        });
        let done = run.done.iter().map(|done| ChangeFields {
            change: done.change.clone(),
            done: Some(done.at),
        });
        Self {
            changes: planned.chain(done).collect(),
        }
    }
}

pub fn bad_document(cause: impl Display) -> Error {
    Error::input(
        Code::BadDocument,
        format!("stdin is not a milner document: {cause}"),
        "start the pipe with `milner-state spec`, or give this tool --config FILE",
    )
}

/// Parses and validates a document. An earlier stage's error comes back as that error.
pub fn parse(text: &str) -> Result<Document> {
    if text.trim().is_empty() {
        return Err(bad_document("it is empty"));
    }
    let json: Value = serde_json::from_str(text).map_err(bad_document)?;
    let header: Header = part(&json)?;
    match (header.api_version.as_str(), header.kind.as_str()) {
        (API_VERSION, KIND) => {}
        (API_VERSION, "Error") => return Err(part(&json)?),
        (version, kind) => {
            return Err(bad_document(format!(
                "it is a {version} {kind}, not a {API_VERSION} {KIND}"
            )));
        }
    }
    let spec: Spec = part(&json)?;
    let status = part::<StatusFields>(&json)?.into_status();
    let mut plan: Plan = part(&json)?;
    let mut run: Run = part(&json)?;
    for ChangeFields { change, done } in part::<ChangeList>(&json)?.changes {
        match done {
            Some(at) => run.done.push(Done { change, at }),
            None => plan.changes.push(change),
        }
    }
    let mut doc = Document {
        spec: spec.into(),
        status: status.into(),
        plan: plan.into(),
        run,
        unknown: UnknownFields::default(),
        host: None,
    };
    doc.validate().map_err(|error| Error {
        code: Code::BadDocument,
        ..error
    })?;
    let known = serde_json::to_value(&doc).map_err(bad_document)?;
    doc.unknown = UnknownFields(without(json, &known));
    Ok(doc)
}

fn part<T: DeserializeOwned>(json: &Value) -> Result<T> {
    serde_path_to_error::deserialize(json).map_err(bad_document)
}

/// A document with more fields, each in the object that has the same place in `additions`.
pub struct Extended<'a, T> {
    pub doc: &'a Document,
    pub additions: T,
}

impl<T: Serialize> Extended<'_, T> {
    fn to_json(&self) -> serde_json::Result<Value> {
        let Document {
            spec,
            status,
            plan,
            run,
            unknown,
            ..
        } = self.doc;
        let mut json = serde_json::to_value(Header::of(KIND))?;
        add(&mut json, serde_json::to_value(&**spec)?);
        add(
            &mut json,
            serde_json::to_value(StatusFields::of(spec, status))?,
        );
        add(&mut json, serde_json::to_value(run)?);
        add(&mut json, serde_json::to_value(ChangeList::of(plan, run))?);
        add(&mut json, serde_json::to_value(&**plan)?);
        add(&mut json, serde_json::to_value(&self.additions)?);
        add(&mut json, unknown.0.clone().unwrap_or_default());
        Ok(json)
    }
}

impl<T: Serialize> Serialize for Extended<'_, T> {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.to_json()
            .map_err(serde::ser::Error::custom)?
            .serialize(to)
    }
}

impl Serialize for Document {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        Extended {
            doc: self,
            additions: (),
        }
        .serialize(to)
    }
}

impl JsonSchema for Document {
    fn schema_name() -> Cow<'static, str> {
        "Document".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        schemars::json_schema!({
                    "allOf": [
                        generator.subschema_for::<Header>(),
                        generator.subschema_for::<Spec>(),
                        generator.subschema_for::<StatusFields>(),
                        generator.subschema_for::<Run>(),
                        generator.subschema_for::<ChangeList>(),
        generator.subschema_for::<Plan>(),
                    ]
                })
    }
}

fn is_same_entry(one: &Value, other: &Value) -> bool {
    one.get("name").is_some() && IDENTITY.iter().all(|key| one.get(key) == other.get(key))
}

/// Adds the fields of `more` that `json` lacks. No value is replaced, and no list gains an entry.
fn add(json: &mut Value, more: Value) {
    match (json, more) {
        (Value::Object(fields), Value::Object(more)) => {
            for (key, value) in more {
                match fields.get_mut(&key) {
                    Some(present) => add(present, value),
                    None => drop(fields.insert(key, value)),
                }
            }
        }
        (Value::Array(entries), Value::Array(more)) => {
            for value in more {
                if let Some(present) = entries
                    .iter_mut()
                    .find(|entry| is_same_entry(entry, &value))
                {
                    add(present, value);
                }
            }
        }
        _ => {}
    }
}

/// The fields of `json` that `known` lacks, in a form that [`add`] can put back.
fn without(json: Value, known: &Value) -> Option<Value> {
    match (json, known) {
        (Value::Object(fields), Value::Object(known)) => {
            let mut rest = Map::new();
            for (key, value) in fields {
                let left = match known.get(&key) {
                    Some(known) => without(value, known),
                    None => Some(value),
                };
                rest.extend(left.map(|left| (key, left)));
            }
            (!rest.is_empty()).then_some(Value::Object(rest))
        }
        (Value::Array(entries), Value::Array(known)) => {
            let mut rest = Vec::new();
            for (entry, known) in entries.into_iter().zip(known) {
                if let Some(Value::Object(mut left)) = without(entry, known) {
                    for key in IDENTITY {
                        left.extend(known.get(key).map(|value| (key.to_owned(), value.clone())));
                    }
                    rest.push(Value::Object(left));
                }
            }
            (!rest.is_empty()).then_some(Value::Array(rest))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_unknown_field_follows_its_entry_and_brings_back_nothing_else() {
        let known =
            json!({"steps": [1], "nodes": [{"name": "a", "ip": 1}, {"name": "b"}, {"name": "c"}]});
        let mut given = known.clone();
        given["mine"] = json!({"x": 1});
        given["nodes"][0]["rack"] = json!(1);
        given["nodes"][1]["rack"] = json!(2);

        let mut changed = json!({"nodes": [{"name": "c"}, {"name": "a", "ip": 9}]});
        add(&mut changed, without(given, &known).unwrap());
        assert_eq!(
            changed,
            json!({"nodes": [{"name": "c"}, {"name": "a", "ip": 9, "rack": 1}], "mine": {"x": 1}})
        );
    }
}
