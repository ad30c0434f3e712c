//! Files that may be encrypted with sops. The real `sops` decrypts them, into a pipe.

use std::path::Path;
use std::process::{Command, Stdio};

use milner_model::{Code, Error, Result};

/// Every encrypted file has this as the value of `sops.mac`.
const ENCRYPTED_VALUE: &str = "ENC[AES256_GCM,";

pub fn is_encrypted(text: &str) -> bool {
    text.contains(ENCRYPTED_VALUE) && text.contains("lastmodified")
}

/// The text of `file` in the clear. One that is not encrypted comes back as it is.
pub fn decrypt(text: String, file: &Path) -> Result<String> {
    if !is_encrypted(&text) {
        return Ok(text);
    }
    let failed = |cause: &dyn std::fmt::Display| {
        Error::input(
            Code::CannotDecrypt,
            format!("cannot decrypt {}: {cause}", file.display()),
            "install sops, and name the file of your age key in SOPS_AGE_KEY_FILE",
        )
    };
    let output = Command::new("sops")
        .arg("decrypt")
        .arg(file)
        .stdin(Stdio::null())
        .output()
        .map_err(|cause| failed(&cause))?;
    if !output.status.success() {
        return Err(failed(&output.status));
    }
    crate::text_of(output.stdout.as_slice()).map_err(|cause| failed(&cause))
}
