//! Compares the manifests, the charts and the storage class with the cluster.

use milner_apps::{Wanted, has_inventory};
use milner_model::apps::Apps;
use milner_model::{Code, Document, Result};
use milner_talos_api::Live;
use milner_talos_config::Secrets;

/// The codes of a server that has stopped answering since the first look.
const UNANSWERED: [Code; 3] = [
    Code::KubernetesUnreachable,
    Code::KubernetesFailed,
    Code::TalosUnreachable,
];

/// `None` where the run leaves the apps alone, or there are none.
pub async fn look(doc: &Document, live: &Live, secrets: Option<&Secrets>) -> Result<Option<Apps>> {
    let scope = doc.scope();
    if !scope.is_whole() || scope.is_restore || scope.status.check_hosts_answer().is_err() {
        return Ok(None);
    }
    match compare(doc, live, secrets).await {
        // The nodes' steps may mend that, and the next plan looks again.
        Err(error) if UNANSWERED.contains(&error.code) => Ok(doc.spec.has_apps().then(|| Apps {
            notes: vec![format!("the apps could not be compared: {error}")],
            ..Apps::default()
        })),
        outcome => outcome,
    }
}

async fn compare(doc: &Document, live: &Live, secrets: Option<&Secrets>) -> Result<Option<Apps>> {
    let has_any = match &live.api {
        Some(api) if !doc.spec.has_apps() => has_inventory(api).await?,
        _ => doc.spec.has_apps(),
    };
    if !has_any {
        return Ok(None);
    }
    let wanted = Wanted::read(&doc.spec)?;
    milner_apps::look(&wanted, doc.scope(), live, secrets)
        .await
        .map(Some)
}
