//! `milner-talos merge-config`: adds the cluster to the user's own kubeconfig and talosconfig.

use std::env;
use std::path::{Path, PathBuf};

use milner_cli::{Input, Output, RecordChange, progress};
use milner_files::private;
use milner_model::{Action, Change, Error, Resource, Result};
use milner_talos_config::SECRETS_FILE;
use milner_talos_config::credentials::Client;

use crate::{credentials, stored_secrets};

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

pub fn run(input: &Input, options: Options) -> Result<Output> {
    let mut doc = input.read()?;
    let secrets = stored_secrets::require(&doc.spec)?;
    credentials::renew(&mut doc)?;

    // Both are read before either is written.
    let merge = |client: Client, given| client.merge(&doc.spec, &secrets, &targets(client, given)?);
    let kubectl = merge(Client::Kubectl, options.kubeconfig)?;
    let talosctl = merge(Client::Talosctl, options.talosconfig)?;
    for (resource, merged, switch) in [
        (Resource::Kubeconfig, kubectl, "kubectl config use-context"),
        (Resource::Talosconfig, talosctl, "talosctl config context"),
    ] {
        let usage = format!("`{switch} {}` selects it", merged.context);
        match &merged.text {
            Some(text) => {
                private::replace(&behind_links(&merged.file), text)
                    .map_err(|cause| Error::io("write", &merged.file, cause))?;
                doc.did(Change::new(Action::Write, resource, merged.file.display()).note(usage));
            }
            None => progress::say(format!(
                "{} has the cluster already; {usage}",
                merged.file.display()
            )),
        }
    }
    Output::json(&doc)
}

/// The given file, or else those that the client reads when `just env` is not in effect.
fn targets(client: Client, given: Option<PathBuf>) -> Result<Vec<PathBuf>> {
    let mut paths = match given {
        Some(path) => vec![path],
        None => from_environment(client),
    };
    if paths.is_empty() {
        paths.push(default_file(client)?);
    }
    for path in &mut paths {
        *path = std::path::absolute(&path).map_err(|cause| Error::io("find", path, cause))?;
    }
    Ok(paths)
}

/// Leaves out milner's own files, of any cluster: the shell may hold the exports of another.
fn from_environment(client: Client) -> Vec<PathBuf> {
    let mut paths = match client {
        Client::Kubectl => env::split_paths(&variable("KUBECONFIG")).collect(),
        Client::Talosctl => vec![variable("TALOSCONFIG")],
    };
    paths.retain(|path| {
        let is_milners =
            path.ends_with(client.file_name()) && path.with_file_name(SECRETS_FILE).exists();
        !path.as_os_str().is_empty() && !is_milners
    });
    paths
}

fn default_file(client: Client) -> Result<PathBuf> {
    let talos_home = variable("TALOS_HOME");
    Ok(match client {
        Client::Kubectl => milner_files::home()?.join(".kube/config"),
        Client::Talosctl if talos_home.is_absolute() => talos_home.join("config"),
        Client::Talosctl => milner_files::home()?.join(".talos/config"),
    })
}

fn variable(name: &str) -> PathBuf {
    env::var_os(name).unwrap_or_default().into()
}

/// The file that a chain of links ends at, which need not exist yet.
fn behind_links(path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    for _ in 1..MOST_LINKS {
        let Ok(target) = path.read_link() else { break };
        path.pop();
        path.push(target);
    }
    path
}
