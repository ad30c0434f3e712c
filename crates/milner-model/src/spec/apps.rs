//! What runs in Kubernetes besides the manifests: the charts and the storage class.

use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Storage {
    /// The persistent volume that holds the claims, on each node that has it.
    pub volume: String,
}

/// A Helm release.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Chart {
    /// The release's name.
    pub name: String,
    pub namespace: String,
    pub source: ChartSource,
    /// A later file wins.
    #[serde(default)]
    pub values: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum ChartSource {
    /// `chart` is a name in `repo` or, without one, an `oci://` URL.
    Remote {
        chart: String,
        repo: Option<String>,
        version: String,
    },
    /// A folder, or a packed chart.
    Local { path: PathBuf },
}

impl fmt::Display for ChartSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Remote {
                chart,
                repo: Some(repo),
                version,
            } => write!(f, "{chart} {version} of {repo}"),
            Self::Remote { chart, version, .. } => write!(f, "{chart} {version}"),
            Self::Local { path } => path.display().fmt(f),
        }
    }
}
