//! Finds a `${NAME}` that stands in for a value. talhelper and envsubst expand these, and Talos does not.
//!
//! A cluster that runs may rightly hold one, so only what cannot be meant is refused. So is a value that was
//! pasted from a sops file, which nothing can decrypt by itself.

use milner_files::sops::ENCRYPTED_VALUE;

use super::fault::{Fault, Outcome};
use super::json6902;
use crate::config::root_of;
use crate::diff::may_show;
use crate::fields::{below, shown};
use crate::yaml::Yaml;

/// Below these keys and kinds is text for another program, which may have variables of its own.
const SCRIPTS: &[&str] = &[
    "args",
    "baseRuntimeSpecOverrides",
    "command",
    "content",
    "contents",
    "entrypoint",
    "manifest",
    "pod",
    "pods",
    "udev",
    "UdevRulesConfig",
];

/// Below these a variable within a longer value is meant, as in Talos's own `talos.config=URL?id=${uuid}`.
const TEMPLATES: &[&str] = &["annotations", "extraKernelArgs", "nodeAnnotations"];

/// Talos hands these to a service as they are, with no shell between.
const ENVIRONMENTS: &[&str] = &["env", "environment", "variables"];

/// `source` is the patch's text. A `$` that it spells as an escape is meant.
pub(super) fn check(document: &Yaml, source: &str) -> Outcome {
    let Yaml::List(operations) = document else {
        return check_value(document, &root_of(document), &[], source);
    };
    for (index, operation) in operations.iter().enumerate() {
        if let Some(value) = operation.get("value") {
            let place = [format!("[{index}]"), "value".into()];
            check_value(value, &json6902::target(operation), &place, source)?;
        }
    }
    Ok(())
}

/// `field` is the value's path in a config, and `place` its path in the patch's document.
fn check_value(value: &Yaml, field: &[String], place: &[String], source: &str) -> Outcome {
    if is_below(SCRIPTS, field) {
        return Ok(());
    }
    if let Some(text) = value.text()
        && let Some(variable) = first_variable(text)
        && source.contains(variable)
        && is_a_mistake(field, text, variable)
    {
        let why = format!("it has an unexpanded variable in {}", shown(field));
        return Err(Fault::at(place, why));
    }
    if value
        .text()
        .is_some_and(|text| text.starts_with(ENCRYPTED_VALUE))
    {
        let why = format!("it has a piece of a sops file in {}", shown(field));
        return Err(Fault::at(place, why));
    }
    for (key, child) in value.entries() {
        check_value(child, &below(field, key), &below(place, key), source)?;
    }
    for (index, item) in value.items().iter().enumerate() {
        let part = format!("[{index}]");
        check_value(item, &below(field, &part), &below(place, &part), source)?;
    }
    Ok(())
}

fn is_below(keys: &[&str], field: &[String]) -> bool {
    field.iter().any(|part| keys.contains(&part.as_str()))
}

/// It is all of the value, or all that `KEY=` sets, or a part of a setting such as an address or an image.
/// Within a password it may be chance.
fn is_a_mistake(field: &[String], text: &str, variable: &str) -> bool {
    if text.trim().contains('\n') {
        return false;
    }
    let assigned = text.split_once('=').map(|(_, value)| value);
    let is_a_setting = may_show(field, "") && !is_below(TEMPLATES, field);
    text == variable || assigned == Some(variable) || is_a_setting || is_below(ENVIRONMENTS, field)
}

/// `${NAME}`, or `${NAME:-DEFAULT}`.
fn first_variable(text: &str) -> Option<&str> {
    let rest = &text[text.find("${")?..];
    let variable = &rest[..=rest.find('}')?];
    let name = variable["${".len()..].split([':', '}']).next()?;
    let is_a_name = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_a_name.then_some(variable)
}
