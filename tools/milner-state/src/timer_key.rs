//! Whether a scheduled backup will have the key of a `secrets.yaml` that is encrypted with sops.

use std::env;
use std::path::Path;

use milner_model::{Code, Error, Result, Spec};
use milner_talos_config::Secrets;

/// The timer is given `SOPS_AGE_KEY_FILE`, but never these: they hold the key itself, or may.
const NOT_PASSED_ON: [&str; 2] = ["SOPS_AGE_KEY", "SOPS_AGE_KEY_CMD"];

/// `variables_file` is the name of the timer's own variables in the secrets folder.
pub fn check(spec: &Spec, variables_file: &str) -> Result<()> {
    let folder = &spec.cluster.secrets_dir;
    let variables = folder.join(variables_file);
    let is_encrypted = Secrets::load(folder)?.is_some_and(|secrets| secrets.is_encrypted());
    let has_its_own = milner_files::read_text(&variables).is_ok_and(|text| text.contains("SOPS_"));
    let is_key_passed_on = match env::var_os("SOPS_AGE_KEY_FILE") {
        Some(file) => Path::new(&file).is_absolute(),
        None => NOT_PASSED_ON.iter().all(|name| env::var_os(name).is_none()),
    };
    if !is_encrypted || has_its_own || is_key_passed_on {
        return Ok(());
    }
    Err(Error::input(
        Code::CannotDecrypt,
        "the timer would have no key for secrets.yaml",
        format!(
            "set SOPS_AGE_KEY_FILE to the full path of your age key, or put sops's variables in {}",
            variables.display()
        ),
    ))
}
