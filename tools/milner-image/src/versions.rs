//! `versions`: what the Factory offers, and which of it milner can run.

use std::time::Duration;

use milner_core::document::API_VERSION;
use milner_core::{Document, Minor, Result, TalosVersion};
use serde::Serialize;

use crate::factory::Factory;

#[derive(Serialize)]
pub struct Versions {
    #[serde(rename = "apiVersion")]
    api_version: &'static str,
    kind: &'static str,
    factory: String,
    configured: TalosVersion,
    /// The newest that is both stable and supported.
    latest: Option<TalosVersion>,
    versions: Vec<Offered>,
}

#[derive(Serialize)]
struct Offered {
    version: TalosVersion,
    stable: bool,
    supported: bool,
}

pub async fn list(doc: &Document, timeout: Duration) -> Result<Versions> {
    let offered = Factory::new(doc, timeout)?.versions().await?;
    let mut offered: Vec<TalosVersion> = offered.iter().filter_map(|text| text.parse().ok()).collect();
    offered.sort();
    let describe = |version: TalosVersion| Offered {
        stable: version.0.pre.is_empty(),
        supported: Minor::SUPPORTED.contains(&version.minor()),
        version,
    };
    let versions: Vec<_> = offered.into_iter().map(describe).collect();
    Ok(Versions {
        api_version: API_VERSION,
        kind: "Versions",
        factory: doc.image.factory.clone(),
        configured: doc.cluster.talos_version.clone(),
        latest: versions.iter().rfind(|it| it.stable && it.supported).map(|it| it.version.clone()),
        versions,
    })
}
