//! Reads the patches that a spec points to.

use std::fmt;
use std::path::Path;

use milner_model::{Code, Error, Patch, Result};
use toml::{Table, Value};

use crate::layer::{read_table, span_of};

/// The patch as YAML, or as JSON, which is YAML too. One that is encrypted stays so.
pub fn read(patch: &Patch) -> Result<String> {
    let unreadable = |cause: &dyn fmt::Display| {
        Error::input(
            Code::BadPatch,
            format!("cannot read {patch}: {cause}"),
            "correct `patches` in the config",
        )
    };
    match patch {
        Patch::File { file } => milner_files::read_text(file).map_err(|cause| unreadable(&cause)),
        Patch::Text { text } => Ok(text.clone()),
        Patch::Inline {
            config,
            table,
            index,
        } => {
            let root = read_table(config)?;
            let entry = patches_in(&root, table).and_then(|entries| entries.get(*index));
            entry
                .and_then(inline_text)
                .ok_or_else(|| unreadable(&"it is no longer there"))
        }
    }
}

/// `FILE:LINE` for a line of what [`read`] gives, or for the patch as a whole.
pub fn place(patch: &Patch, line: Option<usize>) -> String {
    let (file, line) = match patch {
        Patch::File { file } => (file, line),
        Patch::Inline {
            config,
            table,
            index,
        } => (config, line_of_patch(config, table, *index, line)),
        Patch::Text { .. } => return "--set".into(),
    };
    match line {
        Some(line) => format!("{}:{line}", file.display()),
        None => file.display().to_string(),
    }
}

/// The text of an entry of `patches`, unless the entry names a file.
pub fn inline_text(entry: &Value) -> Option<String> {
    match entry {
        Value::String(text) => {
            let is_yaml = text.contains('\n')
                || text.contains(": ")
                || text.trim_start().starts_with(['{', '[']);
            (is_yaml && !text.starts_with('@')).then(|| text.clone())
        }
        table => serde_json::to_string(table).ok(),
    }
}

/// The `patches` of the table at this path.
pub(crate) fn patches_in<'a>(mut table: &'a Table, path: &[String]) -> Option<&'a Vec<Value>> {
    for key in path {
        table = table.get(key)?.as_table()?;
    }
    table.get("patches")?.as_array()
}

/// The config's line for a line of an inline patch, or for the whole of one.
fn line_of_patch(
    config: &Path,
    table: &[String],
    index: usize,
    line: Option<usize>,
) -> Option<usize> {
    let text = milner_files::read_text(config).ok()?;
    let path = [table, &["patches".into(), index.to_string()]].concat();
    let span = span_of(&text, &path)?;
    let first = milner_files::line_at(&text, span.start);
    match (text.get(span)?.split_at_checked(3), line) {
        // TOML drops a line end that follows the opening quotes.
        (Some(("\'\'\'" | "\"\"\"", body)), Some(line)) => {
            let skipped = usize::from(body.starts_with('\n'));
            Some(first + skipped + line.saturating_sub(1))
        }
        _ => Some(first),
    }
}
