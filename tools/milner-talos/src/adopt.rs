//! `milner-talos adopt`: reads the nodes that `milner-state adopt` found, and writes what matches them.

mod local;
mod patches;
mod survey;

use std::path::{Path, PathBuf};

use local::Local;
use milner_cli::{Input, Output, RecordChange, lock};
use milner_files::private;
use milner_model::{Action, Change, Document, Error, Plan, Resource, Result, Spec};
use milner_plan::adopt::{claim, require};
use milner_talos_api::Observer;
use milner_talos_api::talos::Apply;
use milner_talos_config::{MachineConfig, Secrets, adopt};
use patches::Derived;
use survey::Survey;

use crate::stored_secrets;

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

pub fn run(input: &Input, options: Options) -> Result<Output> {
    let mut doc = input.read()?;
    let secrets = Secrets::import_resource(&options.file, options.resource.as_deref())?;
    // `milner-state adopt` describes no VM of a cluster that milner made.
    if doc
        .known()
        .any(|(name, _)| doc.status.devices(name).is_some())
    {
        let _lock = lock::take(&doc, input.timeout)?;
        milner_talos_api::block_on(adopt(input, &options, &mut doc, &secrets))?;
    }
    Output::json(&doc)
}

async fn adopt(
    input: &Input,
    options: &Options,
    doc: &mut Document,
    secrets: &Secrets,
) -> Result<()> {
    let observer = Observer::new(Some(secrets.clone()))?;
    let survey = Survey::take(doc, &observer, &options.file).await?;
    let import = import_change(&doc.spec, secrets)?;
    let mut planned = doc.plan.changes.iter().chain(&doc.run.approved);
    let claims_a_vm = planned.any(|change| change.resource == Resource::Domain);
    if import.is_none() && !claims_a_vm && survey.configs.values().all(MachineConfig::is_marked) {
        return Ok(());
    }

    let folder = patch_folder(&doc.spec);
    let mut local = Local::matching(&doc.spec, &survey)?;
    let derived = Derived::find(local.load()?, &survey, secrets, &folder)?;
    local.add_patches(&derived.files, &folder)?;
    let changes = changes(import, &local, &derived);
    if options.plan {
        let changes = [doc.plan.changes.clone(), changes].concat();
        doc.plan = Plan::of(changes, doc.plan.notes.clone()).into();
        return Ok(());
    }
    require(&doc.run, input.yes, changes.clone())?;

    if let Some(aside) = secrets.install(&doc.spec.cluster.secrets_dir)? {
        doc.did(
            Change::new(Action::Move, Resource::Secrets, aside.display()).note("the earlier ones"),
        );
    }
    for patch in &derived.files {
        rewrite(&patch.path, &patch.text, &folder)?;
    }
    rewrite(&local.path, &local.text()?, &folder)?;
    for (node, config) in &derived.marked {
        survey.client(node)?.apply(config, Apply::Live).await?;
    }
    for change in changes {
        doc.did(change);
    }
    Ok(())
}

/// A config can hold passwords, so the patches live beside the secrets.
fn patch_folder(spec: &Spec) -> PathBuf {
    spec.cluster.secrets_dir.join("adopted")
}

/// `None` where these are the stored secrets already.
fn import_change(spec: &Spec, secrets: &Secrets) -> Result<Option<Change>> {
    let import = claim(Resource::Secrets, stored_secrets::file(spec).display());
    Ok(match stored_secrets::load(spec)? {
        None => Some(import),
        Some(stored) if stored.same_as(secrets) => None,
        Some(_) => Some(import.note("those that are there fit no node, and are set aside")),
    })
}

fn changes(import: Option<Change>, local: &Local, derived: &Derived) -> Vec<Change> {
    let mut changes = Vec::from_iter(import);
    let patches = derived.files.iter().map(|patch| &patch.path);
    for path in patches.chain([&local.path]) {
        changes.push(Change::new(Action::Write, Resource::Config, path.display()));
    }
    for (node, _) in &derived.marked {
        let note = "live: pin its hostname, and note its config format and installer";
        changes.push(claim(Resource::MachineConfig, node).note(note));
    }
    changes
}

/// Keeps a copy of what the file held, below the folder of the patches.
fn rewrite(file: &Path, text: &str, folder: &Path) -> Result<()> {
    adopt::keep_copy(file, text, &folder.join("former"))
        .map_err(|cause| Error::io("keep a copy of", file, cause))?;
    // A link stays one.
    let target = file.canonicalize().unwrap_or(file.to_owned());
    private::replace(&target, text).map_err(|cause| Error::io("write", file, cause))
}
