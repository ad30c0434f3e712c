//! Talos patches. They can hold secrets, so the document only says where each one is.

use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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

impl fmt::Display for Patch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { file } => write!(f, "patch {}", file.display()),
            Self::Inline {
                config,
                table,
                index,
            } => {
                write!(
                    f,
                    "patch {} of [{}] in {}",
                    index + 1,
                    table.join("."),
                    config.display()
                )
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
