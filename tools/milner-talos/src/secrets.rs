//! `milner-talos secrets` and `secrets import`.

use std::path::{Path, PathBuf};

use milner_client::Observer;
use milner_core::names::shell_word;
use milner_core::pipe::{Input, Output};
use milner_core::{Action, Change, Document, Error, Resource, Result, lock, progress};
use milner_machine::{SECRETS_FILE, Secrets, TALOSCONFIG_FILE};
use milner_plan::cluster::Talos;
use milner_plan::rebuild::vm_of;

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    verb: Option<Verb>,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Where there are none, note that no node has any, so that VMs can be made before the secrets are
    Promise,
    /// Take the secrets from a secrets.yaml, a controlplane.yaml, or a Terraform or OpenTofu state
    Import {
        file: PathBuf,
        /// Which of a state's several talos_machine_secrets to take
        #[arg(long, value_name = "ADDRESS")]
        resource: Option<String>,
    },
}

pub fn run(input: &Input, options: &Options) -> Result<Output> {
    match &options.verb {
        None => crate::offline::secrets(input),
        Some(Verb::Promise) => crate::offline::promise(input),
        Some(Verb::Import { file, resource }) => {
            import(input, input.read()?, &Secrets::import_resource(file, resource.as_deref())?, file)
        }
    }
}

fn import(input: &Input, mut doc: Document, secrets: &Secrets, source: &Path) -> Result<Output> {
    let _lock = lock::take(&doc, input.timeout)?;
    let folder = doc.cluster.secrets_dir.clone();
    let file = folder.join(SECRETS_FILE);
    // Damaged ones are set aside like any others.
    let old = Secrets::load(&folder).ok().flatten();
    if old.as_ref().is_some_and(|old| old.same_as(secrets)) {
        progress::say(format_args!("{} already holds these secrets", file.display()));
        return Output::json(&doc);
    }
    if file.exists() {
        check_unused(&doc, old.as_ref(), secrets, source)?;
    }
    let from = format!("imported from {}", source.display());
    let change = |action| Change::new(action, Resource::Secrets, file.display());
    doc.did(match secrets.install(&folder)? {
        Some(aside) => change(Action::Replace).note(format_args!("{from}; the old ones are in {}", aside.display())),
        None => change(Action::Create).note(from),
    });
    Output::json(&doc)
}

/// Refuses unless it is certain that no node depends on the old secrets.
fn check_unused(doc: &Document, old: Option<&Secrets>, new: &Secrets, source: &Path) -> Result<()> {
    let refuse = |why: &str, hint: &str| {
        let file = doc.cluster.secrets_dir.join(SECRETS_FILE);
        Err(Error::failed("secrets-in-use", format!("{} holds other secrets, and {why}", file.display()), hint))
    };
    let has_disk = |name: &str| vm_of(doc, name)?.has_disk;
    if doc.known().any(|(name, _)| has_disk(name).is_none()) {
        // `apply` writes the talosconfig before it configures any node.
        if !doc.cluster.secrets_dir.join(TALOSCONFIG_FILE).exists() {
            return Ok(());
        }
        let pipe = format!("milner-state | milner-talos secrets import {}", shell_word(source.display()));
        return refuse("nodes have been set up with them", &format!("if those nodes are gone, `{pipe}` sees that"));
    }
    let installed: Vec<_> = doc.known().filter(|(name, _)| has_disk(name) == Some(true)).collect();
    let observer = Observer::new(Some(new.clone()))?;
    let nodes = milner_client::block_on(async { Ok(observer.ask_talos(doc, &installed).await.cluster.nodes) })?;
    let may_use_old = |talos: &Talos| match talos {
        Talos::Maintenance(_) => false,
        Talos::Ours(_) => old.is_some_and(|old| old.has_talos_ca_of(new)),
        Talos::Foreign | Talos::Silent(_) => true,
    };
    let users: Vec<&str> =
        nodes.iter().filter(|(_, talos)| may_use_old(talos)).map(|(name, _)| name.as_str()).collect();
    if users.is_empty() {
        return Ok(());
    }
    refuse(
        &format!("{} may depend on them", users.join(", ")),
        "`just down` removes those nodes; to keep them, give the other cluster its own `name` under [cluster]",
    )
}
