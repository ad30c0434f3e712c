//! `milner-talos adopt`: reads the nodes that `milner-state adopt` found, and writes what matches them.

mod local;
mod patches;
mod survey;

use std::path::{Path, PathBuf};

use milner_client::Observer;
use milner_client::talos::Apply;
use milner_core::pipe::{Input, Output};
use milner_core::{Action, Change, Document, Error, Resource, Result, lock};
use milner_machine::{MachineConfig, SECRETS_FILE, Secrets, adopt};
use milner_plan::adopt::{Devices, claim, require};

use crate::private;
use local::Local;
use patches::Derived;
use survey::Survey;

#[derive(clap::Args)]
pub struct Options {
    /// The cluster's secrets: a secrets.yaml, a controlplane.yaml or a Terraform state
    file: PathBuf,
    /// Which talos_machine_secrets to take, where a state has several
    #[arg(long, value_name = "ADDRESS")]
    resource: Option<String>,
    /// Only add to the document's changes what would be written and marked
    #[arg(long)]
    plan: bool,
}

pub fn run(input: &Input, options: &Options) -> Result<Output> {
    let mut doc = input.read()?;
    let secrets = Secrets::import_resource(&options.file, options.resource.as_deref())?;
    // `milner-state adopt` describes no VM of a cluster that milner made.
    if doc.nodes.iter().all(|node| Devices::of(node).is_none()) {
        return Output::json(&doc);
    }
    let _lock = lock::take(&doc, input.timeout)?;
    let observer = Observer::new(Some(secrets.clone()))?;
    milner_client::block_on(async {
        let survey = Survey::take(&mut doc, &observer, &options.file).await?;
        let is_imported = Secrets::load(&doc.cluster.secrets_dir)?.is_some_and(|stored| stored.same_as(&secrets));
        let claims_a_vm = doc.changes.iter().chain(&doc.approved).any(|change| change.resource == Resource::Domain);
        if is_imported && !claims_a_vm && survey.configs.values().all(MachineConfig::is_marked) {
            return Ok(());
        }
        let mut local = Local::matching(&doc, &survey)?;
        let mut configured = local.load()?;
        configured.nodes.iter_mut().for_each(|node| node.vm = doc.node(&node.name).and_then(|found| found.vm.clone()));
        let derived = Derived::find(&configured, &survey, &secrets, &folder(&doc))?;
        local.add_patches(&derived.files, &folder(&doc))?;
        let changes = changes(&doc, &secrets, &local, &derived)?;
        if options.plan {
            doc.changes.extend(changes);
            return Ok(());
        }
        require(&doc, input.yes, changes.clone())?;
        write(&mut doc, &secrets, &local, &derived)?;
        for (node, config) in &derived.marked {
            survey.client(node)?.apply(config, Apply::Live).await?;
        }
        changes.into_iter().for_each(|change| doc.did(change));
        Ok(())
    })?;
    Output::json(&doc)
}

/// A config can hold passwords, so the patches live beside the secrets.
fn folder(doc: &Document) -> PathBuf {
    doc.cluster.secrets_dir.join("adopted")
}

fn changes(doc: &Document, secrets: &Secrets, local: &Local, derived: &Derived) -> Result<Vec<Change>> {
    let import = claim(Resource::Secrets, doc.cluster.secrets_dir.join(SECRETS_FILE).display());
    let import = match Secrets::load(&doc.cluster.secrets_dir)? {
        None => Some(import),
        Some(old) => {
            (!old.same_as(secrets)).then(|| import.note("those that are there fit no node, and are set aside"))
        }
    };
    let written = derived.files.iter().map(|patch| patch.path.as_path()).chain([local.path.as_path()]);
    let mark = |(node, _): &(String, _)| {
        claim(Resource::MachineConfig, node).note("live: pin its hostname, and note its config format and installer")
    };
    let write = |path: &Path| Change::new(Action::Write, Resource::Config, path.display());
    Ok(import.into_iter().chain(written.map(write)).chain(derived.marked.iter().map(mark)).collect())
}

fn write(doc: &mut Document, secrets: &Secrets, local: &Local, derived: &Derived) -> Result<()> {
    if let Some(aside) = secrets.install(&doc.cluster.secrets_dir)? {
        doc.did(Change::new(Action::Move, Resource::Secrets, aside.display()).note("the earlier ones"));
    }
    let former = folder(doc).join("former");
    let rewrite = |file: &Path, text: &str| {
        adopt::keep_copy(file, text, &former).map_err(|cause| Error::io("keep a copy of", file, cause))?;
        // A link stays one.
        private::replace(&file.canonicalize().unwrap_or_else(|_| file.to_owned()), text)
    };
    derived.files.iter().try_for_each(|patch| rewrite(&patch.path, &patch.text))?;
    rewrite(&local.path, &local.text()?)
}
