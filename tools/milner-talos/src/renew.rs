//! `milner-talos renew`: reissues talosconfig and kubeconfig from the CAs. It dials no node.

use milner_client::Renderer;
use milner_core::pipe::Output;
use milner_core::{Document, Endpoint, Resource, Result};
use milner_machine::{Secrets, credentials};
use milner_plan::{nodes, settings};

pub fn run(mut doc: Document) -> Result<Output> {
    if let Some(secrets) = Secrets::load(&doc.cluster.secrets_dir)? {
        renew(&mut doc, &secrets)?;
    }
    Output::json(&doc)
}

/// Replaces what is missing or near its end. Edits of the config reach the files only through `just up`.
pub fn renew(doc: &mut Document, secrets: &Secrets) -> Result<()> {
    if !credentials::talosconfig_lasts(doc, secrets) && credentials::write_talosconfig(doc, secrets)? {
        doc.did(nodes::credentials(doc, Resource::Talosconfig));
    }
    if credentials::write_kubeconfig(doc, &server(doc, secrets)?, secrets)? {
        doc.did(nodes::credentials(doc, Resource::Kubeconfig));
    }
    Ok(())
}

/// Where a kubeconfig points: at the running cluster, else where it last did, else at a new cluster.
pub fn server(doc: &Document, secrets: &Secrets) -> Result<Endpoint> {
    match (&doc.cluster.live, credentials::last_server(doc, secrets)) {
        (Some(live), _) => Ok(settings::server(doc, live)),
        (None, Some(server)) => Ok(server),
        (None, None) => Ok(settings::server(doc, &Renderer::settings(doc, None)?)),
    }
}
