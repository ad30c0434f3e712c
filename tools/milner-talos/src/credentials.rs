//! Keeps the talosconfig and the kubeconfig in the secrets folder usable.

use milner_cli::RecordChange;
use milner_model::{Document, Endpoint, Resource, Result, settings};
use milner_plan::nodes;
use milner_talos_config::{Secrets, credentials};

use crate::stored_secrets;

/// Replaces what is missing or near its end, if there are secrets. Edits of the config reach the files only through
/// `just up`.
pub fn renew(doc: &mut Document) -> Result<()> {
    let Some(secrets) = &stored_secrets::load(&doc.spec)?.filter(|_| doc.spec.has_talos()) else {
        return Ok(());
    };
    if !credentials::talosconfig_lasts(&doc.spec, secrets)
        && credentials::write_talosconfig(&doc.spec, secrets)?
    {
        doc.did(nodes::credentials(doc.scope(), Resource::Talosconfig));
    }
    if credentials::write_kubeconfig(&doc.spec, &server(doc, secrets)?, secrets)? {
        doc.did(nodes::credentials(doc.scope(), Resource::Kubeconfig));
    }
    Ok(())
}

/// Where a kubeconfig points: at the running cluster, else where it last did, else at a new cluster.
pub fn server(doc: &Document, secrets: &Secrets) -> Result<Endpoint> {
    let scope = doc.scope();
    if let Some(running) = &doc.status.settings {
        return Ok(settings::server(scope, running));
    }
    match credentials::last_server(&doc.spec, secrets) {
        Some(server) => Ok(server),
        None => Ok(settings::server(scope, &settings::resolve(scope, None)?)),
    }
}
