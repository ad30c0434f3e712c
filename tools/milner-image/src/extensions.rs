//! `extensions`: what the Factory offers for a Talos version.

use std::time::Duration;

use milner_cli::{Output, text};
use milner_model::document::json::Header;
use milner_model::{Result, Spec, TalosVersion};
use serde::Serialize;

use crate::factory::{Extension, Factory};
use crate::http::one_line;
use crate::wanted::Wanted;

#[derive(Serialize)]
struct Extensions<'a> {
    #[serde(flatten)]
    header: Header,
    factory: &'a str,
    version: &'a TalosVersion,
    extensions: Vec<Extension>,
}

pub async fn list(spec: &Spec, table: bool, timeout: Duration) -> Result<Output> {
    let wanted = Wanted::of(spec, spec.host.arch)?;
    let configured = wanted.schematic.extensions(&wanted.memory);
    let configured = configured.unwrap_or_default();
    let mut extensions = Factory::new(spec, timeout)?.extensions().await?;
    extensions.sort_by(|a, b| a.name.cmp(&b.name));
    for extension in &mut extensions {
        extension.configured = configured.contains(&extension.name);
    }
    if table {
        return Ok(Output::for_people(text::table(extensions.iter().map(row))));
    }
    Output::json(&Extensions {
        header: Header::of("Extensions"),
        factory: &spec.image.factory,
        version: wanted.version,
        extensions,
    })
}

fn row(extension: &Extension) -> String {
    let (name, about) = (one_line(&extension.name), one_line(&extension.description));
    match extension.configured {
        true => format!("{name}\tconfigured\t{about}"),
        false => format!("{name}\t\t{about}"),
    }
}
