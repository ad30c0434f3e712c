//! `versions`: what the Factory offers, and which of it milner can run.

use std::time::Duration;

use milner_cli::Output;
use milner_model::document::json::Header;
use milner_model::{Minor, Result, Spec, TalosVersion};
use serde::Serialize;

use crate::factory::Factory;

#[derive(Serialize)]
struct Versions<'a> {
    #[serde(flatten)]
    header: Header,
    factory: &'a str,
    configured: &'a TalosVersion,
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

pub async fn list(spec: &Spec, table: bool, timeout: Duration) -> Result<Output> {
    let mut list = Versions {
        header: Header::of("Versions"),
        factory: &spec.image.factory,
        configured: &spec.cluster.talos_version,
        latest: None,
        versions: Vec::new(),
    };
    for version in Factory::new(spec, timeout)?.versions().await? {
        let stable = version.0.pre.is_empty();
        let supported = version.minor() >= Minor::OLDEST;
        if stable && supported {
            list.latest = Some(version.clone());
        }
        list.versions.push(Offered {
            version,
            stable,
            supported,
        });
    }
    if !table {
        return Output::json(&list);
    }
    let rows = list.versions.iter().map(|offered| row(offered, &list));
    Ok(Output::text(milner_cli::text::table(rows)))
}

fn row(offered: &Offered, list: &Versions) -> String {
    let version = &offered.version;
    let mut notes = Vec::new();
    if version == list.configured {
        notes.push("configured");
    }
    if list.latest.as_ref() == Some(version) {
        notes.push("latest");
    }
    if !offered.stable {
        notes.push("pre-release");
    }
    if !offered.supported {
        notes.push("not supported by milner");
    }
    format!("{version}\t{}", notes.join(", "))
}
