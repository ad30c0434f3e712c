//! `milner-talos env`: the exports that point a shell at the cluster.

use std::path::PathBuf;

use milner_cli::{Input, Output};
use milner_model::Result;
use milner_model::names::shell_word;
use milner_talos_config::{KUBECONFIG_FILE, TALOSCONFIG_FILE};

use crate::credentials;

#[derive(clap::Args)]
pub struct Options {
    /// Also put this folder first on PATH
    #[arg(long, value_name = "FOLDER")]
    bin: Option<PathBuf>,
}

pub fn run(input: &Input, options: Options) -> Result<Output> {
    let mut doc = input.read()?;
    credentials::renew(&mut doc)?;
    let mut exports = String::new();
    if let Some(bin) = options.bin {
        exports += &format!("export PATH={}:\"$PATH\"\n", shell_word(bin.display()));
    }
    if let Some(config) = doc.spec.files.first() {
        exports += &export("MILNER_DEFAULT_CONFIG", config.display());
    }
    let folder = &doc.spec.cluster.secrets_dir;
    if doc.spec.has_talos() {
        exports += &export("KUBECONFIG", folder.join(KUBECONFIG_FILE).display());
        exports += &export("TALOSCONFIG", folder.join(TALOSCONFIG_FILE).display());
    }
    exports += &export("LIBVIRT_DEFAULT_URI", &doc.spec.host.uri);
    Ok(Output::text(exports))
}

fn export(name: &str, value: impl std::fmt::Display) -> String {
    format!("export {name}={}\n", shell_word(value))
}
