//! `milner-talos secrets` makes the cluster's secrets, and `secrets import` takes them from a file.

use std::path::{Path, PathBuf};

use milner_cli::{Input, Output, RecordChange, lock, progress};
use milner_model::cluster::Talos;
use milner_model::names::shell_word;
use milner_model::{Action, Code, Document, Error, Result, Spec};
use milner_talos_api::{Observer, block_on};
use milner_talos_config::{Secrets, TALOSCONFIG_FILE};

use crate::stored_secrets;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Take the secrets from a secrets.yaml, a controlplane.yaml, or a file with Terraform's machine_secrets
    Import {
        file: PathBuf,
        /// Which machine_secrets to take, where the file has several
        #[arg(long, value_name = "ADDRESS")]
        resource: Option<String>,
    },
}

pub fn run(input: &Input, verb: Option<Verb>) -> Result<Output> {
    let mut doc = input.read()?;
    if let Some(Verb::Import { file, resource }) = verb {
        let secrets = Secrets::import_resource(&file, resource.as_deref())?;
        let _lock = lock::take(&mut doc, input.timeout)?;
        import(&mut doc, &secrets, &file)?;
    } else {
        stored_secrets::load_or_create(input, &mut doc)?;
    }
    Output::json(&doc)
}

fn import(doc: &mut Document, secrets: &Secrets, source: &Path) -> Result<()> {
    let spec = &doc.spec;
    let file = stored_secrets::file(spec);
    let old = stored_secrets::load_unless_damaged(spec)?;
    if old.as_ref().is_some_and(|old| secrets.are_stored_as(old)) {
        progress::say(format!("{} already holds these secrets", file.display()));
        return Ok(());
    }
    let are_the_same = old.as_ref().is_some_and(|old| old.same_as(secrets));
    if file.exists() && !are_the_same {
        check_unused(doc, old, secrets, source)?;
    }
    let from = format!("imported from {}", source.display());
    doc.did(match secrets.install(&spec.cluster.secrets_dir)? {
        Some(aside) => stored_secrets::change(Action::Replace, spec)
            .note(format!("{from}; the old ones are in {}", aside.display())),
        None if are_the_same => stored_secrets::change(Action::Write, spec)
            .note(format!("{from}; the same ones, encrypted")),
        None => stored_secrets::change(Action::Create, spec).note(from),
    });
    Ok(())
}

/// Refuses unless it is certain that no node depends on the old secrets.
fn check_unused(doc: &Document, old: Option<Secrets>, new: &Secrets, source: &Path) -> Result<()> {
    let spec = &doc.spec;
    if doc
        .known()
        .any(|(name, _)| doc.status.disk(name).is_unknown())
    {
        // `apply` writes the talosconfig before it configures any node.
        if !spec.cluster.secrets_dir.join(TALOSCONFIG_FILE).exists() {
            return Ok(());
        }
        let source = shell_word(source.display());
        let hint = format!(
            "if those nodes are gone, `milner-state | milner-talos secrets import {source}` sees that"
        );
        return Err(in_use(spec, "nodes have been set up with them", &hint));
    }

    let installed: Vec<_> = doc
        .known()
        .filter(|(name, _)| doc.status.disk(name).is_present())
        .collect();
    let observer = Observer::new(Some(new.clone()))?;
    let live = block_on(async { Ok(observer.ask_talos(doc.scope(), &installed).await) })?;
    let has_same_ca = old.is_some_and(|old| old.has_talos_ca_of(new));
    let mut users = Vec::new();
    for (name, talos) in live.cluster.nodes {
        let may_use_old = match talos {
            Talos::Maintenance(_) => false,
            Talos::Ours(_) => has_same_ca,
            Talos::Foreign | Talos::Silent(_) => true,
        };
        if may_use_old {
            users.push(name);
        }
    }
    if users.is_empty() {
        return Ok(());
    }
    let why = format!("{} may depend on them", users.join(", "));
    let hint = "`just down` removes those nodes; to keep them, give the other cluster its own `name` under [cluster]";
    Err(in_use(spec, &why, hint))
}

fn in_use(spec: &Spec, why: &str, hint: &str) -> Error {
    let file = stored_secrets::file(spec);
    let message = format!("{} holds other secrets, and {why}", file.display());
    Error::failed(Code::SecretsInUse, message, hint)
}
