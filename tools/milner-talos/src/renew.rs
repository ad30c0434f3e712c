//! `milner-talos renew`: reissues talosconfig and kubeconfig from the CAs. It dials no node.

use milner_cli::{Input, Output};
use milner_model::Result;

use crate::credentials;

pub fn run(input: &Input) -> Result<Output> {
    let mut doc = input.read()?;
    credentials::renew(&mut doc)?;
    Output::json(&doc)
}
