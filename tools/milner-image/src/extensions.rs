//! `extensions`: what the Factory offers for a Talos version, and the answer to a name that it does not.

use std::time::Duration;

use milner_core::document::{self, API_VERSION};
use milner_core::pipe::Output;
use milner_core::{Document, Error, Result, TalosVersion, config, names, progress};
use milner_schematic::{Memory, OFFICIAL, Schematic, full_name};
use serde::{Deserialize, Serialize};

use crate::factory::Factory;
use crate::http::one_line;

#[derive(Serialize)]
pub struct Extensions {
    #[serde(rename = "apiVersion")]
    api_version: &'static str,
    kind: &'static str,
    factory: String,
    version: TalosVersion,
    extensions: Vec<Extension>,
}

#[derive(Serialize, Deserialize)]
pub struct Extension {
    pub name: String,
    #[serde(default)]
    r#ref: String,
    #[serde(default)]
    author: String,
    #[serde(default)]
    description: String,
    /// Whether the config's schematic is known to hold it.
    #[serde(skip_deserializing)]
    configured: bool,
}

pub async fn list(doc: &Document, timeout: Duration) -> Result<Extensions> {
    let wanted = Schematic::of(&doc.image)?.extensions(&Memory::of(&doc.image)?).unwrap_or_default();
    let mut extensions = Factory::new(doc, timeout)?.extensions().await?;
    extensions.sort_by(|a, b| a.name.cmp(&b.name));
    extensions.iter_mut().for_each(|it| it.configured = wanted.contains(&it.name));
    Ok(Extensions {
        api_version: API_VERSION,
        kind: "Extensions",
        factory: doc.image.factory.clone(),
        version: doc.cluster.talos_version.clone(),
        extensions,
    })
}

impl Extensions {
    pub fn output(&self, table: bool) -> Result<Output> {
        if !table {
            return Output::json(self);
        }
        let rows = self.extensions.iter().map(|it| {
            let configured = if it.configured { "configured" } else { "" };
            format!("{}\t{configured}\t{}", one_line(&it.name), one_line(&it.description))
        });
        Ok(Output::text(progress::table(rows)))
    }
}

/// The error for an extension that the Factory has refused.
pub fn unknown(doc: &Document, name: &str, offered: &[Extension]) -> Error {
    fn short(name: &str) -> &str {
        name.trim_start_matches(OFFICIAL)
    }
    let place = place_of(doc, name).map(|place| place + ": ").unwrap_or_default();
    let nearest = names::nearest(short(name), offered.iter().map(|it| short(&it.name)));
    let nearest = nearest.map(|real| format!("; did you mean {}?", full_name(&one_line(real)))).unwrap_or_default();
    let message =
        format!("{place}the Factory has no extension {name} for Talos {}{nearest}", doc.cluster.talos_version);
    Error::input("unknown-extension", message, "correct the name; `milner-image extensions --table` lists them")
}

fn place_of(doc: &Document, name: &str) -> Option<String> {
    match (&doc.image.schematic, Schematic::of(&doc.image).ok()?) {
        (Some(document::Schematic::File(file)), Schematic::Recipe(recipe)) => {
            Some(format!("{}:{}", file.display(), recipe.line_of(name)?))
        }
        _ => {
            let typed = doc.image.extensions.iter().find(|typed| full_name(typed) == name)?;
            config::place_of_entry(doc, "image.extensions", typed)
        }
    }
}
