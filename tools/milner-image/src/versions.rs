//! `versions`: what the Factory offers, and which of it milner can run.

use std::time::Duration;

use milner_core::document::API_VERSION;
use milner_core::pipe::Output;
use milner_core::{Document, Minor, Result, TalosVersion, progress};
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

impl Versions {
    pub fn output(&self, table: bool) -> Result<Output> {
        if !table {
            return Output::json(self);
        }
        let rows = self.versions.iter().map(|it| {
            let notes = [
                (it.version == self.configured, "configured"),
                (self.latest.as_ref() == Some(&it.version), "latest"),
                (!it.stable, "pre-release"),
                (!it.supported, "not supported by milner"),
            ];
            let notes: Vec<_> = notes.into_iter().filter_map(|(holds, note)| holds.then_some(note)).collect();
            format!("{}\t{}", it.version, notes.join(", "))
        });
        Ok(Output::text(progress::table(rows)))
    }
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
