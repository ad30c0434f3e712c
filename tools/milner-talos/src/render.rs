//! `milner-talos render`: prints machine configs. It dials no node.

use milner_cli::{Input, Output};
use milner_model::{Result, settings};
use milner_talos_config::Renderer;

use crate::stored_secrets;

/// Goes by the running cluster's settings where `milner-state` has seen them, and otherwise renders for a new cluster.
pub fn run(input: &Input) -> Result<Output> {
    let mut doc = input.read()?;
    let settings = settings::resolve(doc.scope(), doc.status.settings.as_ref())?;
    settings::check_installable(doc.scope(), &settings)?;
    let secrets = stored_secrets::load_or_create(input, &mut doc)?;
    let renderer = Renderer::new(doc.scope(), &secrets)?;
    let mut configs = Vec::new();
    for node in doc.selected() {
        configs.push(renderer.render(node, &settings)?.to_yaml());
    }
    Ok(Output::text(configs.join("---\n")))
}
