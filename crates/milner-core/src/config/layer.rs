//! One source of keys, and the line on which it has each.

use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};
use toml::{Spanned, Table, Value};

use super::{Config, explain};
use crate::files::{self, line_at};
use crate::{Error, Result};

const SET: &str = "--set";
const DEEPEST: usize = 64;

pub(super) struct Layer {
    pub file: Option<PathBuf>,
    pub table: Table,
    /// What errors call it.
    name: String,
    text: String,
}

impl Layer {
    pub fn of_file(file: PathBuf) -> Result<Self> {
        let layer = Self::of_text(super::read(&file)?, file.display().to_string())?;
        Ok(Self { file: Some(file), ..layer })
    }

    pub fn of_text(text: String, name: String) -> Result<Self> {
        // Checked alone first, so that an error can name the file and the line.
        parse::<Config>(&text, &name)?;
        Ok(Self { file: None, table: parse(&text, &name)?, name, text })
    }

    pub fn of_set(set: &str) -> Result<Self> {
        let table = parse_set(set)?;
        typed(table.clone(), SET)?;
        Ok(Self { file: None, name: SET.into(), text: toml::to_string(&table).unwrap_or_default(), table })
    }

    /// Keys that no error can point at.
    pub fn of_table(table: Table) -> Self {
        Self { file: None, table, name: String::new(), text: String::new() }
    }

    pub fn place(&self, path: &[String]) -> Option<String> {
        let line = line_at(&self.text, span_of(&self.text, path)?.start);
        Some(if self.name == SET { SET.into() } else { format!("{}:{line}", self.name) })
    }

    pub fn place_of_entry(&self, list: &str, value: &str) -> Option<String> {
        let (table, key) = list.split_once('.')?;
        let index = self.table.get(table)?.get(key)?.as_array()?.iter().position(|it| it.as_str() == Some(value))?;
        self.place(&[table.into(), key.into(), index.to_string()])
    }
}

/// The config's line for a line of an inline patch, or for the whole of one.
pub(crate) fn line_of_patch(config: &Path, table: &[String], index: usize, line: Option<usize>) -> Option<usize> {
    let text = files::read_text(config).ok()?;
    let span = span_of(&text, &[table, &["patches".into(), index.to_string()]].concat())?;
    let first = line_at(&text, span.start);
    let body = text.get(span).and_then(|written| written.strip_prefix("\'\'\'").or(written.strip_prefix("\"\"\"")));
    Some(match body.zip(line) {
        // TOML drops a line end that follows the opening quotes.
        Some((body, line)) => first + line.saturating_sub(usize::from(!body.starts_with('\n'))),
        None => first,
    })
}

/// Where the last key of the path is written or, for an entry of a list, its value.
fn span_of(text: &str, path: &[String]) -> Option<Range<usize>> {
    let root = DeValue::Table(DeTable::parse(text).ok()?.into_inner());
    let found = path.iter().try_fold((0..0, &root), |(_, value), step| match value {
        DeValue::Table(table) => {
            let (key, value) = table.iter().find(|(key, _)| **key.get_ref() == **step)?;
            Some((key.span(), value.get_ref()))
        }
        DeValue::Array(list) => list.get(step.parse::<usize>().ok()?).map(|entry| (entry.span(), entry.get_ref())),
        _ => None,
    });
    found.map(|(span, _)| span)
}

/// Errors give the line's number and never its text, which may be part of a secret patch.
pub(super) fn parse<T: DeserializeOwned>(text: &str, name: &str) -> Result<T> {
    let place = |span: Option<Range<usize>>| match span {
        Some(span) => format!("{name}:{}", line_at(text, span.start)),
        None => name.to_owned(),
    };
    let too_deep = |span| {
        let message = format!("{}: tables and lists are nested deeper than the limit of {DEEPEST}", place(span));
        Error::input("bad-config", message, "look there for a bracket that is not closed")
    };
    let root = DeTable::parse(text).map_err(|cause| match cause.message() {
        own_limit if own_limit.contains("recursion") => too_deep(cause.span()),
        _ => explain::syntax(&place(cause.span()), text, &cause),
    })?;
    if let Some(value) = root.get_ref().values().find_map(|value| below(value, DEEPEST)) {
        // Dropping it would recurse just as deep.
        std::mem::forget(root);
        return Err(too_deep(Some(value)));
    }
    serde_path_to_error::deserialize(toml::Deserializer::from(root))
        .map_err(|cause| explain::key(&place(cause.inner().span()), &cause))
}

/// The span of a value that lies below this many levels. The parser limits brackets and dots each, but not their product.
fn below(value: &Spanned<DeValue>, levels: usize) -> Option<Range<usize>> {
    match value.get_ref() {
        _ if levels == 0 => Some(value.span()),
        DeValue::Table(table) => table.values().find_map(|value| below(value, levels - 1)),
        DeValue::Array(list) => list.iter().find_map(|value| below(value, levels - 1)),
        _ => None,
    }
}

pub(super) fn typed(table: Table, source: &str) -> Result<Config> {
    serde_path_to_error::deserialize(table).map_err(|cause| explain::key(source, &cause))
}

/// `key=value`, where a key that takes text needs no quotes: `memory=4GiB`, `labels.version=1.30`.
pub(super) fn parse_set(set: &str) -> Result<Table> {
    let as_table = |(key, value): (&str, &str)| {
        let as_toml = parse::<Table>(set, SET).ok();
        let as_text = parse::<Table>(&format!("{key}={}", Value::from(value)), SET).ok();
        let fits = |table: &Option<Table>| table.clone().is_some_and(|table| typed(table, SET).is_ok());
        let is_text = !value.starts_with(['[', '{', '"', '\'']) && !fits(&as_toml) && fits(&as_text);
        if is_text { as_text } else { as_toml.or(as_text) }
    };
    set.split_once('=').and_then(as_table).ok_or_else(|| {
        let key = set.split('=').next().unwrap_or_default();
        Error::input("usage", format!("--set {key:?} is not KEY=VALUE"), "write it like --set workers.count=2")
    })
}
