//! Reads every file of a cluster that may hold a secret, so that the archive can hide them all.

use std::path::Path;
use std::{fs, io};

use milner_files::read_text;
use milner_model::spec::Schematic;
use milner_model::{Error, Result, Spec};
use milner_redact::KnownSecrets;
use milner_talos_config::secret_values::{Which, learn, learn_manifests};
use milner_talos_config::{KUBECONFIG_FILE, TALOSCONFIG_FILE};

/// Fails if a patch, a manifest or the schematic cannot be read, but learns the rest even so.
pub fn learn_all(secrets: &mut KnownSecrets, spec: &Spec) -> Result<()> {
    learn_secrets_folder(secrets, &spec.cluster.secrets_dir);
    for argument in &spec.image.kernel_args {
        learn(secrets, argument, Which::ByName);
    }

    let mut errors = Vec::new();
    let mut seen = Vec::new();
    for patch in spec.nodes.iter().flat_map(|node| &node.patches) {
        if seen.contains(&patch) {
            continue;
        }
        seen.push(patch);
        match milner_config::patches::read(patch) {
            Ok(text) => learn(secrets, &text, Which::All),
            Err(error) => errors.push(error),
        }
    }
    for path in &spec.cluster.manifests {
        if let Err(cause) = learn_manifest_files(secrets, path) {
            errors.push(Error::io("read", path, cause));
        }
    }
    if let Some(Schematic::File(path)) = &spec.image.schematic {
        match read_text(path) {
            Ok(text) => learn(secrets, &text, Which::ByName),
            Err(cause) => errors.push(Error::io("read", path, cause)),
        }
    }
    Error::gather(errors)
}

/// What cannot be read here is no error, since these secrets can also be told by their shape.
fn learn_secrets_folder(secrets: &mut KnownSecrets, folder: &Path) {
    let Ok(files) = fs::read_dir(folder) else {
        return;
    };
    for file in files.flatten() {
        let which = match file.file_name().to_string_lossy().as_ref() {
            TALOSCONFIG_FILE | KUBECONFIG_FILE => Which::ByName,
            name if name.starts_with("secrets") => Which::All,
            _ => continue,
        };
        // A damaged file still holds secrets.
        let bytes = fs::read(file.path()).unwrap_or_default();
        match milner_files::text_of(bytes.as_slice()) {
            Ok(text) => learn(secrets, &text, which),
            Err(_) => learn(secrets, &String::from_utf8_lossy(&bytes), which),
        }
    }
}

fn learn_manifest_files(secrets: &mut KnownSecrets, path: &Path) -> io::Result<()> {
    for file in milner_files::yaml_tree(path)? {
        learn_manifests(secrets, &read_text(&file)?);
    }
    Ok(())
}
