//! The diagnoses, on recorded consoles and on what Talos logs.

#![allow(clippy::unwrap_used)]

mod guests;
mod nodes;

use std::path::Path;

use milner_model::Document;

/// Three control planes, then the workers.
fn doc() -> Document {
    milner_config::load(
        Some(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/ha.toml")),
        &[],
    )
    .unwrap()
    .into()
}
