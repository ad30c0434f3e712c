//! The archive. Everything is held until the last secret is known, and is redacted on its way out.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use flate2::Compression;
use flate2::write::GzEncoder;
use milner_files::private;
use milner_model::document::API_VERSION;
use milner_model::{Error, Result};
use milner_redact::{KnownSecrets, Mask, scrub};
use serde::Serialize;
use serde_json::{Value, json};

const FOLDER: &str = "milner-support";
const FORMAT: u32 = 1;

#[derive(Default)]
pub struct Archive {
    pub secrets: KnownSecrets,
    pub libvirt_version: Option<u32>,
    /// A string is a text file. Anything else is JSON, and is redacted string by string to stay so.
    entries: Vec<(String, Value)>,
    missing: Vec<Missing>,
}

#[derive(Serialize)]
pub struct Missing {
    pub file: String,
    pub reason: String,
}

/// What was written.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    api_version: &'static str,
    kind: &'static str,
    pub path: PathBuf,
    pub files: Vec<String>,
    pub missing: Vec<Missing>,
}

impl Archive {
    pub fn leave_out(&mut self, file: &str, reason: impl ToString) {
        self.missing.push(Missing {
            file: file.to_owned(),
            reason: reason.to_string(),
        });
    }

    /// Adds a file, or the reason why it is left out.
    pub fn add(&mut self, file: &str, content: Result<impl Serialize, impl ToString>) {
        match content.map(serde_json::to_value) {
            Ok(Ok(value)) => self.entries.push((file.to_owned(), value)),
            Ok(Err(reason)) => self.leave_out(file, reason),
            Err(reason) => self.leave_out(file, reason),
        }
    }

    pub fn write(mut self, output: Option<&Path>) -> Result<Receipt> {
        let now = SystemTime::now();
        let created = humantime::format_rfc3339_seconds(now).to_string();
        let mask = self.secrets.mask();
        for missing in &mut self.missing {
            redact(&mut missing.reason, &mask);
        }
        let about = json!({
            "format": FORMAT,
            "created": created,
            "milner": env!("CARGO_PKG_VERSION"),
            "libvirt": self.libvirt_version,
            "kernel": rustix::system::uname().release().to_string_lossy(),
            "missing": self.missing,
        });
        self.entries.push(("about.json".into(), about));

        let files = self.entries.iter().map(|(name, _)| name.clone()).collect();
        let bytes = pack(self.entries, &mask, now)
            .map_err(|cause| Error::io("pack", FOLDER.as_ref(), cause))?;
        let path = match output {
            Some(path) => store_as(path, &bytes)?,
            None => store_dated(&created, &bytes)?,
        };
        Ok(Receipt {
            api_version: API_VERSION,
            kind: "Support",
            path,
            files,
            missing: self.missing,
        })
    }
}

/// Hides the known secrets, then whatever else has the shape of one.
fn redact(text: &mut String, mask: &Mask) {
    *text = scrub(&mask.hide(text));
}

fn redact_strings(value: &mut Value, mask: &Mask) {
    match value {
        Value::String(text) => redact(text, mask),
        Value::Array(items) => {
            for item in items {
                redact_strings(item, mask);
            }
        }
        Value::Object(fields) => {
            for field in fields.values_mut() {
                redact_strings(field, mask);
            }
        }
        _ => {}
    }
}

fn pack(entries: Vec<(String, Value)>, mask: &Mask, now: SystemTime) -> io::Result<Vec<u8>> {
    let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    for (name, mut content) in entries {
        redact_strings(&mut content, mask);
        let text = match content {
            Value::String(text) => text,
            json => format!("{json:#}\n"),
        };
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o600);
        header.set_mtime(now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs());
        tar.append_data(&mut header, Path::new(FOLDER).join(name), text.as_bytes())?;
    }
    tar.into_inner()?.finish()
}

/// In the cache or, on a host too broken for that, in the folder for temporary files.
fn store_dated(created: &str, bytes: &[u8]) -> Result<PathBuf> {
    let time = created.replace(['-', ':'], "");
    let name = format!("{FOLDER}-{time}-{}.tar.gz", std::process::id());
    let store_in = |folder: PathBuf| {
        store(&folder.join(&name), bytes)
            .map_err(|cause| Error::io("write an archive in", &folder, cause))
    };
    match milner_files::cache_dir().and_then(|cache| store_in(cache.join("support"))) {
        Err(error) => store_in(std::env::temp_dir()).or(Err(error)),
        stored => stored,
    }
}

fn store_as(path: &Path, bytes: &[u8]) -> Result<PathBuf> {
    store(path, bytes).map_err(|cause| Error {
        hint: "give --output a new file in a folder that you can write to, or leave it out".into(),
        ..Error::io("write", path, cause)
    })
}

fn store(path: &Path, bytes: &[u8]) -> io::Result<PathBuf> {
    private::create(path, bytes)?;
    std::path::absolute(path)
}
