//! One source of keys, and the line on which it has each.

use std::ops::Range;
use std::path::{Path, PathBuf};

use milner_files::line_at;
use milner_model::{Code, Error, Result};
use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};
use toml::{Table, Value};

use crate::explain;
use crate::keys::Config;

const SET: &str = "--set";

#[derive(Default)]
pub struct Layer {
    pub file: Option<PathBuf>,
    pub table: Table,
    /// What errors call it.
    name: String,
    text: String,
}

impl Layer {
    pub fn of_file(file: &Path) -> Result<Self> {
        let mut layer = Self::of_text(read(file)?, file.display().to_string())?;
        layer.file = Some(file.to_owned());
        Ok(layer)
    }

    pub fn of_text(text: String, name: String) -> Result<Self> {
        // Checked alone first, so that an error can name the file and the line.
        parse::<Config>(&text, &name)?;
        Ok(Self {
            file: None,
            table: parse(&text, &name)?,
            name,
            text,
        })
    }

    pub fn of_set(set: &str) -> Result<Self> {
        let table = parse_set(set)?;
        typed(table.clone(), SET)?;
        Ok(Self {
            file: None,
            name: SET.into(),
            text: toml::to_string(&table).unwrap_or_default(),
            table,
        })
    }

    /// Keys that no error can point at.
    pub fn of_table(table: Table) -> Self {
        Self {
            table,
            ..Self::default()
        }
    }

    /// `FILE:LINE` of a key, if this layer has it.
    pub fn place(&self, path: &[String]) -> Option<String> {
        let span = span_of(&self.text, path)?;
        if self.name == SET {
            return Some(SET.into());
        }
        Some(format!("{}:{}", self.name, line_at(&self.text, span.start)))
    }

    pub fn place_of_entry(&self, list: &str, value: &str) -> Option<String> {
        let (table, key) = list.split_once('.')?;
        let entries = self.table.get(table)?.get(key)?.as_array()?;
        let index = entries
            .iter()
            .position(|entry| entry.as_str() == Some(value))?;
        self.place(&[table.into(), key.into(), index.to_string()])
    }
}

/// Where the last key of the path is written or, for an entry of a list, its value.
pub fn span_of(text: &str, path: &[String]) -> Option<Range<usize>> {
    let root = DeValue::Table(DeTable::parse(text).ok()?.into_inner());
    let mut value = &root;
    let mut span = None;
    for step in path {
        if let DeValue::Table(table) = value {
            let (key, inner) = table.get_key_value(step.as_str())?;
            span = Some(key.span());
            value = inner.get_ref();
        } else {
            let entry = value.get(step.parse::<usize>().ok()?)?;
            span = Some(entry.span());
            value = entry.get_ref();
        }
    }
    span
}

fn read(file: &Path) -> Result<String> {
    milner_files::read_text(file).map_err(|cause| {
        Error::input(
            Code::NoConfig,
            format!("cannot read the config {}: {cause}", file.display()),
            "name a config with --config or MILNER_CONFIG; an empty file gives the defaults",
        )
    })
}

/// A file's keys, known or not.
pub fn read_table(file: &Path) -> Result<Table> {
    parse(&read(file)?, &file.display().to_string())
}

/// Errors give the line's number and never its text, which may be part of a secret patch.
fn parse<T: DeserializeOwned>(text: &str, name: &str) -> Result<T> {
    let place = |cause: &toml::de::Error| match cause.span() {
        Some(span) => format!("{name}:{}", line_at(text, span.start)),
        None => name.to_owned(),
    };
    let root = toml::Deserializer::parse(text)
        .map_err(|cause| explain::syntax(&place(&cause), text, &cause))?;
    serde_path_to_error::deserialize(root)
        .map_err(|cause| explain::key(&place(cause.inner()), &cause))
}

pub fn typed(table: Table, source: &str) -> Result<Config> {
    serde_path_to_error::deserialize(table).map_err(|cause| explain::key(source, &cause))
}

/// `key=value`, where a key that takes text needs no quotes: `memory=4GiB`, `labels.version=1.30`.
pub fn parse_set(set: &str) -> Result<Table> {
    let refusal = |key: &str| {
        Error::input(
            Code::Usage,
            format!("--set {key:?} is not KEY=VALUE"),
            "write it like --set workers.count=2",
        )
    };
    let Some((key, value)) = set.split_once('=') else {
        return Err(refusal(set));
    };
    let quoted = format!("{key}={}", Value::from(value));
    let is_bare = !value.starts_with(['[', '{', '"', '\'']);
    let needs_quotes =
        is_bare && parse::<Config>(set, SET).is_err() && parse::<Config>(&quoted, SET).is_ok();
    match parse(set, SET) {
        Ok(table) if !needs_quotes => Ok(table),
        _ => parse(&quoted, SET).map_err(|_| refusal(key)),
    }
}
