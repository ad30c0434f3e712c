//! Reads every file of a cluster that may hold a secret, so that the archive can hide them all.

use std::fs;
use std::path::Path;

use milner_files::{read_text, sops};
use milner_model::spec::Schematic;
use milner_model::{Error, Result, Spec};
use milner_redact::KnownSecrets;
use milner_talos_config::secret_values::{Which, learn, learn_decrypted, learn_manifests};
use milner_talos_config::{KUBECONFIG_FILE, TALOSCONFIG_FILE};

/// Fails if a patch, a manifest, a file of values or the schematic cannot be read or decrypted,
/// but learns the rest even so.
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
        let place = milner_config::patches::place(patch, None);
        let stored = milner_config::patches::read(patch);
        match stored.and_then(|stored| open(secrets, stored, Path::new(&place))) {
            Ok(text) => learn(secrets, &text, Which::All),
            Err(error) => errors.push(error),
        }
    }
    for path in &spec.cluster.manifests {
        errors.extend(learn_manifest_files(secrets, path).err());
    }
    for file in spec.charts.iter().flat_map(|chart| &chart.values) {
        match open_file(secrets, file) {
            Ok(text) => learn(secrets, &text, Which::All),
            Err(error) => errors.push(error),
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
        let stored = milner_files::text_of(bytes.as_slice())
            .unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into_owned());
        if let Ok(text) = open(secrets, stored, &file.path()) {
            learn(secrets, &text, which);
        }
    }
}

fn learn_manifest_files(secrets: &mut KnownSecrets, path: &Path) -> Result<()> {
    let files = milner_files::yaml_tree(path).map_err(|cause| Error::io("read", path, cause))?;
    let mut errors = Vec::new();
    for file in files {
        match open_file(secrets, &file) {
            Ok(text) => learn_manifests(secrets, &text),
            Err(error) => errors.push(error),
        }
    }
    Error::gather(errors)
}

fn open_file(secrets: &mut KnownSecrets, file: &Path) -> Result<String> {
    let stored = read_text(file).map_err(|cause| Error::io("read", file, cause))?;
    open(secrets, stored, file)
}

/// The text in the clear. All that sops had encrypted in it is learnt on the way.
fn open(secrets: &mut KnownSecrets, stored: String, file: &Path) -> Result<String> {
    let text = sops::decrypt(stored.clone(), file)?;
    if text != stored {
        learn_decrypted(secrets, &stored, &text);
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use milner_redact::MASK;

    use super::*;

    #[test]
    fn the_values_of_a_chart_are_learnt() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("v.yaml"), "db: {login: hunter22}").unwrap();
        let config = "cluster.secrets_dir = 'keys'\n[charts.a]\nchart = '.'\nvalues = ['v.yaml']";
        let spec = milner_config::from_text(config, folder.path()).unwrap();
        let mut secrets = KnownSecrets::default();
        learn_all(&mut secrets, &spec).unwrap();
        assert_eq!(secrets.mask().hide("as hunter22"), format!("as {MASK}"));
    }
}
