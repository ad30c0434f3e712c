//! The verbs that dial no node.

use milner_client::Renderer;
use milner_core::pipe::{Input, Output};
use milner_core::{Action, Change, Document, Error, Resource, Result, lock};
use milner_machine::{SECRETS_FILE, Secrets};
use milner_plan::nodes;

/// Makes the secrets. It is for the caller to know that no node has earlier ones.
pub fn create_secrets(doc: &mut Document) -> Result<Secrets> {
    let secrets = Secrets::create(&doc.cluster.secrets_dir)?;
    doc.did(Change::new(Action::Create, Resource::Secrets, doc.cluster.secrets_dir.join(SECRETS_FILE).display()));
    Ok(secrets)
}

pub fn no_secrets(doc: &Document) -> Error {
    let file = doc.cluster.secrets_dir.join(SECRETS_FILE);
    let hint = "put the cluster's secrets.yaml there, or use `milner-talos secrets import FILE` or `just restore ARCHIVE`; \
                for a new cluster, `just up` makes it";
    Error::failed("no-secrets", format!("{} is missing", file.display()), hint)
}

fn load(doc: &Document) -> Result<Secrets> {
    Secrets::load(&doc.cluster.secrets_dir)?.ok_or_else(|| no_secrets(doc))
}

fn load_or_create(input: &Input, doc: &mut Document) -> Result<Secrets> {
    let folder = doc.cluster.secrets_dir.clone();
    let _lock = (!folder.join(SECRETS_FILE).exists()).then(|| lock::take(doc, input.timeout)).transpose()?;
    if folder.join(SECRETS_FILE).exists() {
        return Secrets::create(&folder);
    }
    check_none_has_any(doc)?;
    create_secrets(doc)
}

/// A node with a disk may have been set up with earlier secrets, unless a plan has seen that it was not.
fn check_none_has_any(doc: &Document) -> Result<()> {
    let may_be_set_up = |node: &&milner_core::Node| node.vm.as_ref().is_some_and(|vm| vm.has_disk == Some(true));
    let set_up: Vec<&str> = doc.nodes.iter().filter(may_be_set_up).map(|node| node.name.as_str()).collect();
    let planned = doc.approved.iter().any(|change| change.resource == Resource::Secrets);
    if set_up.is_empty() || planned || Secrets::are_promised(&doc.cluster.secrets_dir) {
        return Ok(());
    }
    Err(nodes::untrusted(doc, false, &set_up))
}

pub fn promise(input: &Input) -> Result<Output> {
    let doc = &input.read()?;
    let _lock = lock::take(doc, input.timeout)?;
    if Secrets::load(&doc.cluster.secrets_dir)?.is_none() {
        check_none_has_any(doc)?;
        Secrets::promise(&doc.cluster.secrets_dir)?;
    }
    Output::json(doc)
}

pub fn secrets(input: &Input) -> Result<Output> {
    let mut doc = input.read()?;
    load_or_create(input, &mut doc)?;
    Output::json(&doc)
}

/// Goes by `cluster.live` where `milner-state` has filled it in, and otherwise renders for a new cluster.
pub fn render(input: &Input) -> Result<Output> {
    let mut doc = input.read()?;
    let settings = Renderer::settings(&doc, doc.cluster.live.as_ref())?;
    Renderer::check_installable(&doc, &settings)?;
    let secrets = load_or_create(input, &mut doc)?;
    let renderer = Renderer::new(&doc, &secrets)?;
    let configs = doc.selected().map(|node| renderer.render(node, &settings).map(|config| config.to_yaml()));
    Ok(Output::text(configs.collect::<Result<Vec<_>>>()?.join("---\n")))
}

pub fn kubeconfig(doc: &Document) -> Result<Output> {
    let secrets = load(doc)?;
    milner_machine::kubeconfig(doc, &crate::renew::server(doc, &secrets)?, &secrets).map(Output::text)
}

pub fn talosconfig(doc: &Document) -> Result<Output> {
    milner_machine::talosconfig(doc, &load(doc)?).map(Output::text)
}
