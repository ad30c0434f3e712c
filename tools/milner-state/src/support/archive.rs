//! The archive. Everything is held until the last secret is known, and passes through the mask on its way out.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use flate2::Compression;
use flate2::write::GzEncoder;
use milner_core::{Error, Result, files};
use serde::Serialize;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::secrets::{Mask, Secrets};

const FOLDER: &str = "milner-support";
const FORMAT: u32 = 1;

#[derive(Default)]
pub struct Archive {
    pub secrets: Secrets,
    pub libvirt: Option<u32>,
    entries: Vec<(String, Content)>,
    missing: Vec<Missing>,
}

/// JSON is masked string by string, so that it stays JSON.
enum Content {
    Text(String),
    Json(Value),
}

#[derive(Clone, Serialize)]
pub struct Missing {
    pub file: String,
    pub reason: String,
}

#[derive(Serialize)]
struct About<'a> {
    format: u32,
    created: &'a str,
    milner: &'static str,
    libvirt: Option<u32>,
    kernel: Option<String>,
    missing: &'a [Missing],
}

fn hide(value: &mut Value, mask: &Mask) {
    match value {
        Value::String(text) => *text = mask.hide(text),
        Value::Array(items) => items.iter_mut().for_each(|item| hide(item, mask)),
        Value::Object(fields) => fields.values_mut().for_each(|field| hide(field, mask)),
        _ => {}
    }
}

impl Archive {
    pub fn lack(&mut self, file: &str, reason: impl ToString) {
        self.missing.push(Missing { file: file.to_owned(), reason: reason.to_string() });
    }

    pub fn text(&mut self, file: &str, text: Result<String, impl ToString>) {
        match text {
            Ok(text) => self.entries.push((file.to_owned(), Content::Text(text))),
            Err(reason) => self.lack(file, reason),
        }
    }

    pub fn json(&mut self, file: &str, value: Result<impl Serialize>) {
        match value.map_err(|it| it.message).and_then(|it| serde_json::to_value(it).map_err(|it| it.to_string())) {
            Ok(value) => self.entries.push((file.to_owned(), Content::Json(value))),
            Err(reason) => self.lack(file, reason),
        }
    }

    /// Returns the path, the files in it and what it lacks.
    pub fn write(mut self, output: Option<&Path>) -> Result<(PathBuf, Vec<String>, Vec<Missing>)> {
        let (mask, now) = (self.secrets.mask()?, SystemTime::now());
        let created = humantime::format_rfc3339_seconds(now).to_string();
        let missing: Vec<Missing> =
            self.missing.drain(..).map(|it| Missing { reason: mask.hide(&it.reason), ..it }).collect();
        let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").ok().map(|release| release.trim().to_owned());
        let (milner, libvirt) = (env!("CARGO_PKG_VERSION"), self.libvirt);
        self.json(
            "about.json",
            Ok(About { format: FORMAT, created: &created, milner, libvirt, kernel, missing: &missing }),
        );

        let names = self.entries.iter().map(|(name, _)| name.clone()).collect();
        let bytes = self.pack(&mask, now).map_err(|cause| Error::io("pack", FOLDER.as_ref(), cause))?;
        let path = match output {
            Some(path) => store_as(path, &bytes)?,
            None => {
                let name = format!("{FOLDER}-{}-", created.replace(['-', ':'], ""));
                let cached = files::cache_dir().and_then(|cache| store_in(&cache.join("support"), &name, &bytes));
                cached.or_else(|error| store_in(&std::env::temp_dir(), &name, &bytes).map_err(|_| error))?
            }
        };
        Ok((path, names, missing))
    }

    fn pack(self, mask: &Mask, now: SystemTime) -> io::Result<Vec<u8>> {
        let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
        for (name, content) in self.entries {
            let text = match content {
                Content::Text(text) => mask.hide(&text),
                Content::Json(mut value) => {
                    hide(&mut value, mask);
                    format!("{value:#}\n")
                }
            };
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            header.set_mode(0o600);
            header.set_mtime(now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs());
            tar.append_data(&mut header, Path::new(FOLDER).join(name), text.as_bytes())?;
        }
        tar.into_inner()?.finish()
    }
}

/// A temporary file has mode 0600 from the start, and goes if writing it fails.
fn stage(folder: &Path, prefix: &str, bytes: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = tempfile::Builder::new().prefix(prefix).suffix(".tar.gz").rand_bytes(4).tempfile_in(folder)?;
    file.write_all(bytes)?;
    Ok(file)
}

fn store_in(folder: &Path, prefix: &str, bytes: &[u8]) -> Result<PathBuf> {
    let stored = fs::create_dir_all(folder).and_then(|()| Ok(stage(folder, prefix, bytes)?.keep()?.1));
    stored.map_err(|cause| Error::io("write an archive in", folder, cause))
}

fn store_as(path: &Path, bytes: &[u8]) -> Result<PathBuf> {
    let store = || -> io::Result<PathBuf> {
        let path = std::path::absolute(path)?;
        stage(path.parent().unwrap_or(&path), ".", bytes)?.persist_noclobber(&path)?;
        Ok(path)
    };
    store().map_err(|cause| Error {
        hint: "give --output a new file in a folder that you can write to, or leave it out".into(),
        ..Error::io("write", path, cause)
    })
}
