//! `milner-talos merge-config`.

use std::env;
use std::path::{Path, PathBuf};

use milner_core::pipe::{Input, Output};
use milner_core::{Action, Change, Error, Resource, Result, files, progress};
use milner_machine::credentials::Client;
use milner_machine::{SECRETS_FILE, Secrets};

use crate::offline::no_secrets;
use crate::{private, renew};

/// Linux follows no more.
const MOST_LINKS: usize = 40;

#[derive(clap::Args)]
pub struct Options {
    /// Merge into this file [default: $KUBECONFIG unless that is milner's own, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Merge into this file [default: $TALOSCONFIG unless that is milner's own, or ~/.talos/config]
    #[arg(long, value_name = "FILE")]
    talosconfig: Option<PathBuf>,
}

pub fn run(input: &Input, options: &Options) -> Result<Output> {
    let mut doc = input.read()?;
    let secrets = Secrets::load(&doc.cluster.secrets_dir)?.ok_or_else(|| no_secrets(&doc))?;
    renew::renew(&mut doc, &secrets)?;

    // Both are read before either is written.
    let merge = |client: Client, given| client.merge(&doc, &secrets, &targets(client, given)?);
    let kubectl = merge(Client::Kubectl, options.kubeconfig.as_deref())?;
    let talosctl = merge(Client::Talosctl, options.talosconfig.as_deref())?;
    for (resource, merged, switch) in [
        (Resource::Kubeconfig, kubectl, "kubectl config use-context"),
        (Resource::Talosconfig, talosctl, "talosctl config context"),
    ] {
        let usage = format!("`{switch} {}` selects it", merged.context);
        match &merged.text {
            Some(text) => {
                private::replace(&behind_links(&merged.file), text)?;
                doc.did(Change::new(Action::Write, resource, merged.file.display()).note(usage));
            }
            None => progress::say(format!("{} has the cluster already; {usage}", merged.file.display())),
        }
    }
    Output::json(&doc)
}

/// The files that the client reads when `just env` is not in effect.
fn targets(client: Client, given: Option<&Path>) -> Result<Vec<PathBuf>> {
    let variable = |name| env::var_os(name).unwrap_or_default();
    let mut paths: Vec<PathBuf> = match (given, client) {
        (Some(path), _) => vec![path.to_owned()],
        (None, Client::Kubectl) => env::split_paths(&variable("KUBECONFIG")).collect(),
        (None, Client::Talosctl) => vec![variable("TALOSCONFIG").into()],
    };
    // Any cluster's: the shell may hold the exports of another.
    let is_milners = |path: &Path| path.ends_with(client.file_name()) && path.with_file_name(SECRETS_FILE).exists();
    paths.retain(|path| given.is_some() || !(path.as_os_str().is_empty() || is_milners(path)));
    if paths.is_empty() {
        let talos_home = PathBuf::from(variable("TALOS_HOME"));
        paths.push(match client {
            Client::Kubectl => files::home()?.join(".kube/config"),
            Client::Talosctl if talos_home.is_absolute() => talos_home.join("config"),
            Client::Talosctl => files::home()?.join(".talos/config"),
        });
    }
    paths.iter().map(|path| std::path::absolute(path).map_err(|cause| Error::io("find", path, cause))).collect()
}

/// The file that a chain of links ends at, which need not exist yet.
fn behind_links(path: &Path) -> PathBuf {
    let follow = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    std::iter::successors(Some(path.to_owned()), follow).take(MOST_LINKS).last().unwrap_or_else(|| path.to_owned())
}
