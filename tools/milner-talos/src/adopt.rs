//! `milner-talos adopt`: reads the nodes that `milner-state adopt` found, and writes what matches them.

mod local;
mod patches;
mod survey;

use std::path::{Path, PathBuf};

use local::Local;
use milner_cli::{Input, Output, RecordChange, lock};
use milner_files::private;
use milner_model::configs::ConfigState;
use milner_model::{Action, Change, Document, Error, Resource, Result, Spec};
use milner_plan::adopt::{claim, require};
use milner_talos_api::Observer;
use milner_talos_api::talos::Apply;
use milner_talos_config::{MachineConfig, Secrets, adopt, diff};
use patches::Derived;
use survey::Survey;

use crate::stored_secrets;

#[derive(clap::Args)]
pub struct Options {
    /// The cluster's secrets: a secrets.yaml, a controlplane.yaml, or a file with Terraform's machine_secrets
    file: PathBuf,
    /// Which machine_secrets to take, where the file has several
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
        let _lock = lock::take(&mut doc, input.timeout)?;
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
    let matching = local.load()?;
    doc.spec = Spec {
        image: matching.image.clone(),
        ..Spec::clone(&doc.spec)
    }
    .into();
    let derived = Derived::find(matching, &survey, secrets, &folder)?;
    local.add_patches(&derived.files, &folder)?;
    if derived.rules_out_vip {
        local.set(&["network", "vip"], false);
    }
    let mut changes = Vec::from_iter(import);
    changes.extend(file_changes(&local, &derived)?);
    changes.extend(node_changes(&doc.spec, &survey, &derived));
    if options.plan {
        doc.add_changes(changes);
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
        Some(stored) if secrets.are_stored_as(&stored) => None,
        Some(stored) if stored.same_as(secrets) => Some(import.note("the same ones, encrypted")),
        Some(_) => Some(import.note("those that are there fit no node, and are set aside")),
    })
}

fn file_changes(local: &Local, derived: &Derived) -> Result<Vec<Change>> {
    let write = |path: &Path| Change::new(Action::Write, Resource::Config, path.display());
    let mut changes = Vec::new();
    for patch in &derived.files {
        changes.push(write(&patch.path));
    }
    let overridden = local.overridden_keys()?.join(", ");
    let note = format!("the cluster's own values take the place of your {overridden}");
    changes.push(Change {
        note: (!overridden.is_empty()).then_some(note),
        ..write(&local.path)
    });
    Ok(changes)
}

/// Each field that milner's marks change on a node.
fn node_changes(spec: &Spec, survey: &Survey, derived: &Derived) -> Vec<Change> {
    let mut changes = Vec::new();
    for (node, marked) in &derived.marked {
        if let Some(live) = survey.configs.get(node) {
            let state = ConfigState {
                differences: diff(live, marked, &spec.cluster.talos_version),
                ..ConfigState::default()
            };
            changes.extend(state.changes(node));
        }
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
