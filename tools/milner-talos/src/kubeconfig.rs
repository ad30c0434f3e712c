//! `milner-talos kubeconfig`: prints a kubeconfig, issued from the CA. It dials no node.

use milner_cli::{Input, Output};
use milner_model::Result;

use crate::{credentials, stored_secrets};

pub fn run(input: &Input) -> Result<Output> {
    let doc = input.read()?;
    let secrets = stored_secrets::require(&doc.spec)?;
    let server = credentials::server(&doc, &secrets)?;
    milner_talos_config::kubeconfig(&doc.spec, &server, &secrets).map(Output::text)
}
