//! Talos patches. They can hold secrets, so the document only says where each one is.

use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, Result, config, files};

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Patch {
    File {
        file: PathBuf,
    },
    /// Entry `index` of `patches` in the table `table` of a config file.
    Inline {
        config: PathBuf,
        table: Vec<String>,
        index: usize,
    },
    /// Typed into `--set`, and so already open to every process on the host.
    Text {
        text: String,
    },
}

impl Patch {
    /// The patch as YAML, or as JSON, which is YAML too.
    pub fn read(&self) -> Result<String> {
        let unreadable = |cause: &dyn fmt::Display| {
            Error::input("bad-patch", format!("cannot read {self}: {cause}"), "correct `patches` in the config")
        };
        match self {
            Self::File { file } => files::read_text(file).map_err(|cause| unreadable(&cause)),
            Self::Text { text } => Ok(text.clone()),
            Self::Inline { config, table, index } => config::patches_in(&config::read_table(config)?, table)
                .and_then(|patches| patches.get(*index))
                .and_then(inline_text)
                .ok_or_else(|| unreadable(&"it is no longer there")),
        }
    }

    /// `FILE:LINE` for a line of what [`Patch::read`] gives, or for the patch as a whole.
    pub fn place(&self, line: Option<usize>) -> String {
        let (file, line) = match self {
            Self::File { file } => (file, line),
            Self::Inline { config, table, index } => (config, config::line_of_patch(config, table, *index, line)),
            Self::Text { .. } => return "--set".into(),
        };
        line.map_or_else(|| file.display().to_string(), |line| format!("{}:{line}", file.display()))
    }
}

/// The text of an entry of `patches`, unless the entry names a file.
pub fn inline_text(entry: &toml::Value) -> Option<String> {
    match entry {
        toml::Value::String(text) => {
            let is_yaml = text.contains('\n') || text.contains(": ") || text.trim_start().starts_with(['{', '[']);
            (is_yaml && !text.starts_with('@')).then(|| text.clone())
        }
        table => serde_json::to_string(table).ok(),
    }
}

impl fmt::Display for Patch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { file } => write!(f, "patch {}", file.display()),
            Self::Inline { config, table, index } => {
                write!(f, "patch {} of [{}] in {}", index + 1, table.join("."), config.display())
            }
            Self::Text { .. } => f.write_str("the patch given with --set"),
        }
    }
}

impl fmt::Debug for Patch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
