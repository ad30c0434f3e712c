//! Unit files, and `systemctl --user`.

use std::path::PathBuf;
use std::process::Command;

use milner_files::private;
use milner_model::{Code, Error, Result};

/// The user's own systemd.
pub struct Systemd {
    pub(crate) folder: PathBuf,
    code: Code,
    hint: String,
}

impl Systemd {
    /// A call that fails is reported with this code and hint. Nothing is called yet.
    pub fn new(code: Code, hint: impl Into<String>) -> Result<Self> {
        Ok(Self {
            folder: milner_files::config_home()?.join("systemd/user"),
            code,
            hint: hint.into(),
        })
    }

    pub fn has(&self, unit: &str) -> bool {
        self.folder.join(unit).exists()
    }

    pub fn write(&self, unit: &str, text: &str) -> Result<()> {
        let path = self.folder.join(unit);
        private::replace(&path, text).map_err(|cause| Error::io("write", &path, cause))
    }

    pub fn remove(&self, unit: &str) -> Result<()> {
        milner_files::remove_if_present(&self.folder.join(unit))?;
        Ok(())
    }

    /// Returns what `systemctl --user` prints.
    pub fn call(&self, arguments: &[&str]) -> Result<String> {
        let mut systemctl = Command::new("systemctl");
        let why = match systemctl.arg("--user").args(arguments).output() {
            Ok(run) if run.status.success() => {
                return Ok(String::from_utf8_lossy(&run.stdout).into_owned());
            }
            Ok(run) => String::from_utf8_lossy(&run.stderr).trim().to_owned(),
            Err(cause) => cause.to_string(),
        };
        Err(Error::failed(
            self.code,
            format!("`systemctl --user {}` failed: {why}", arguments.join(" ")),
            &self.hint,
        ))
    }
}

/// One word of a unit file.
pub fn quoted(text: &str) -> String {
    let escaped = text
        .replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('\n', "\\n")
        .replace('%', "%%");
    format!("\"{escaped}\"")
}
