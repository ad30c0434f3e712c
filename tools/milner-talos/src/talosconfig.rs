//! `milner-talos talosconfig`: prints a talosconfig, issued from the CA. It dials no node.

use milner_cli::{Input, Output};
use milner_model::Result;

use crate::stored_secrets;

pub fn run(input: &Input) -> Result<Output> {
    let spec = input.read()?.spec;
    let secrets = stored_secrets::require(&spec)?;
    milner_talos_config::talosconfig(&spec, &secrets).map(Output::text)
}
