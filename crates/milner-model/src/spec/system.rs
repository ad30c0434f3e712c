//! What a node runs.

use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum System {
    #[default]
    Talos,
    CloudInit(Box<CloudInit>),
}

/// A Linux from a cloud image, and what its first boot sets up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CloudInit {
    /// The NAME of its `[vms.NAME]`.
    pub group: String,
    pub image: CloudImage,
    pub user: String,
    /// Public keys, as lines of `authorized_keys`.
    pub ssh_keys: Vec<String>,
    /// The private keys that lie beside the files of those.
    #[serde(default)]
    pub identities: Vec<PathBuf>,
    /// The file may hold secrets, so its text is never in the spec.
    pub user_data: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CloudImage {
    /// It changes whenever the config means another image, and needs no download.
    pub id: String,
    pub source: ImageSource,
    pub checksum: Option<Checksum>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ImageSource {
    Url(String),
    File(PathBuf),
}

/// Without a URL's query, which may hold a token.
impl fmt::Display for ImageSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Url(url) => f.write_str(url.split('?').next().unwrap_or(url)),
            Self::File(path) => path.display().fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Checksum {
    /// SHA-256 or SHA-512, in lower-case hex.
    Sum(String),
    /// The URL of a list of SHA-256 or SHA-512 sums.
    List(String),
}
