//! Files that may be encrypted with sops. The real `sops` decrypts them, from a pipe into a pipe.

mod failure;
mod format;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::sync::{Mutex, PoisonError};

use failure::Failure;
use format::Format;
use milner_model::Result;

/// How each encrypted value starts. Every sops file has one, in `sops.mac`.
pub const ENCRYPTED_VALUE: &str = "ENC[AES256_GCM,";

/// The plain text of each ciphertext that this process has met. A key may cost a passphrase or a call.
static DECRYPTED: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

/// Whether the text itself is a sops file. One that only quotes such a file is not.
pub fn is_encrypted(text: &str) -> bool {
    Format::of(text).is_some()
}

/// The text in the clear. One that is not encrypted comes back as it is.
///
/// `file` is not read: it is what an error calls the text.
pub fn decrypt(text: String, file: &Path) -> Result<String> {
    let Some(format) = Format::of(&text) else {
        return Ok(text);
    };
    let mut decrypted = DECRYPTED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(plain) = decrypted.get(&text) {
        return Ok(plain.clone());
    }
    let plain = plain_text(&text, format).map_err(|failure| failure.error(file))?;
    decrypted.insert(text, plain.clone());
    Ok(plain)
}

fn plain_text(text: &str, format: Format) -> Result<String, Failure> {
    let output = run_sops(text, format).map_err(Failure::CannotRun)?;
    if !output.status.success() {
        return Err(Failure::of(&output));
    }
    let plain = crate::text_of(output.stdout.as_slice()).map_err(Failure::NotText)?;
    if format != Format::Yaml {
        return Ok(plain);
    }
    // sops makes an empty map of an empty document, such as the one after a final `---`.
    let mut text = String::new();
    for line in plain.split_inclusive('\n') {
        text += if line == "{}\n" { "\n" } else { line };
    }
    Ok(text)
}

fn run_sops(text: &str, format: Format) -> io::Result<Output> {
    let mut sops = Command::new("sops")
        // Decrypting needs no `.sops.yaml`, and a broken one above the working folder would stop it.
        .args(["--config", "/dev/null", "--decrypt"])
        .args(["--input-type", format.name()])
        .args(["--output-type", format.name()])
        .arg("/dev/stdin")
        .env("SOPS_DISABLE_VERSION_CHECK", "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    if let Some(mut stdin) = sops.stdin.take() {
        // sops reads all before it writes. If it stops sooner, its exit status says so.
        let _ = stdin.write_all(text.as_bytes());
    }
    sops.wait_with_output()
}
