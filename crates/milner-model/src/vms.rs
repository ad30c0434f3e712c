//! What has been seen of the nodes of `[vms]`, and of their images.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Size;

/// Of a VM that has a system disk.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Guest {
    pub answers_ssh: bool,
    /// The keys of the config that have changed since its seed was made. Only a plan looks.
    pub stale_keys: Vec<String>,
}

/// A verified cloud image on this machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FetchedImage {
    /// That of the spec's image.
    pub id: String,
    pub path: PathBuf,
    pub bytes: u64,
    pub sha256: String,
    pub format: Format,
    /// Of the disk that it holds.
    pub size: Size,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Format {
    Qcow2,
    Raw,
}
