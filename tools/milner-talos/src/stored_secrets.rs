//! The secrets.yaml in the cluster's secrets folder.

use std::path::PathBuf;

use milner_cli::{Input, RecordChange, lock};
use milner_model::{Action, Change, Code, Document, Error, Resource, Result, Spec};
use milner_plan::nodes;
use milner_talos_api::Observer;
use milner_talos_config::{SECRETS_FILE, Secrets};

pub fn file(spec: &Spec) -> PathBuf {
    spec.cluster.secrets_dir.join(SECRETS_FILE)
}

pub fn load(spec: &Spec) -> Result<Option<Secrets>> {
    Secrets::load(&spec.cluster.secrets_dir)
}

/// For a caller that sets damaged secrets aside. Those that only lack their key are not damaged.
pub fn load_unless_damaged(spec: &Spec) -> Result<Option<Secrets>> {
    match load(spec) {
        Err(error) if error.code != Code::CannotDecrypt => Ok(None),
        loaded => loaded,
    }
}

pub fn require(spec: &Spec) -> Result<Secrets> {
    load(spec)?.ok_or_else(|| missing(spec))
}

/// Looks at the nodes with these secrets, or with none where there are none.
pub fn observer(spec: &Spec) -> Result<Observer> {
    Observer::new(load(spec)?)
}

pub fn change(action: Action, spec: &Spec) -> Change {
    Change::new(action, Resource::Secrets, file(spec).display())
}

pub fn missing(spec: &Spec) -> Error {
    let message = format!("{} is missing", file(spec).display());
    let hint = "put the cluster's secrets.yaml there, or use `milner-talos secrets import FILE` or `just restore ARCHIVE`; \
                for a new cluster, `just up` makes it";
    Error::failed(Code::NoSecrets, message, hint)
}

/// It is for the caller to know that no node has earlier ones.
pub fn create(doc: &mut Document) -> Result<Secrets> {
    let secrets = Secrets::create(&doc.spec.cluster.secrets_dir)?;
    doc.did(change(Action::Create, &doc.spec));
    Ok(secrets)
}

/// Takes the lock only where there is something to make.
pub fn load_or_create(input: &Input, doc: &mut Document) -> Result<Secrets> {
    let file = file(&doc.spec);
    if !file.exists() {
        let _lock = lock::take(doc, input.timeout)?;
        // The run that held the lock may have made them.
        if !file.exists() {
            check_no_node_has_any(doc)?;
            return create(doc);
        }
    }
    Secrets::create(&doc.spec.cluster.secrets_dir)
}

/// A node with a disk may have been set up with earlier secrets, unless a plan has seen that it was not.
fn check_no_node_has_any(doc: &Document) -> Result<()> {
    let mut with_disk = Vec::new();
    for node in &doc.spec.nodes {
        if doc.status.disk(&node.name).is_present() {
            with_disk.push(node.name.as_str());
        }
    }
    let is_planned = doc
        .run
        .approved
        .iter()
        .any(|change| change.resource == Resource::Secrets);
    if with_disk.is_empty() || is_planned || Secrets::are_promised(&doc.spec.cluster.secrets_dir) {
        return Ok(());
    }
    Err(nodes::untrusted(doc.scope(), false, &with_disk))
}
