//! Writes an archive, encrypted if it has recipients.

use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use flate2::Compression;
use flate2::write::GzEncoder;
use milner_model::{Code, Document, Error, Result};
use milner_talos_config::SECRETS_FILE;

use super::{CONFIG, CONFIG_FOLDER, Contents, MANIFEST, SNAPSHOT, SPEC, digest};
use crate::PASSWORD_FILE;

/// The public age keys of `backup.recipients`.
pub struct Recipients(Vec<Box<dyn age::Recipient>>);

impl Recipients {
    #[expect(deprecated, reason = "most people's age keys are X25519")]
    pub fn parse(keys: &[String]) -> Result<Self> {
        let mut recipients = Self(Vec::new());
        for (number, key) in (1..).zip(keys) {
            if let Ok(classic) = key.trim().parse::<age::x25519::Recipient>() {
                recipients.0.push(Box::new(classic));
            } else if let Ok(post_quantum) = key.trim().parse::<age::pq::Recipient>() {
                recipients.0.push(Box::new(post_quantum));
            } else {
                // Not quoted: it may be the private key.
                let message =
                    format!("entry {number} of backup.recipients is not a public age key");
                let hint = "give what `age-keygen -y FILE` prints";
                return Err(Error::input(Code::BadConfig, message, hint));
            }
        }
        if !recipients.is_empty()
            && let Err(cause) = recipients.encryptor()
        {
            let message = format!("cannot encrypt to backup.recipients: {cause}");
            let hint = "give keys of one kind: all post-quantum, or none";
            return Err(Error::input(Code::BadConfig, message, hint));
        }
        Ok(recipients)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn encryptor(&self) -> io::Result<age::Encryptor> {
        age::Encryptor::with_recipients(self.0.iter().map(Box::as_ref)).map_err(io::Error::other)
    }
}

pub fn write(
    file: impl Write,
    recipients: &Recipients,
    contents: &Contents,
    doc: &Document,
    snapshot: impl Read,
) -> io::Result<()> {
    let file = BufWriter::new(file);
    if recipients.is_empty() {
        return pack(file, contents, doc, snapshot)?.flush();
    }
    let encrypted = recipients.encryptor()?.wrap_output(file)?;
    pack(encrypted, contents, doc, snapshot)?.finish()?.flush()
}

fn pack<W: Write>(
    sink: W,
    contents: &Contents,
    doc: &Document,
    snapshot: impl Read,
) -> io::Result<W> {
    let mut tar = tar::Builder::new(GzEncoder::new(sink, Compression::fast()));
    for (path, text) in texts(contents, doc)? {
        tar.append_data(&mut header(text.len() as u64), path, text.as_bytes())?;
    }
    if let Some(summary) = &contents.manifest.snapshot {
        tar.append_data(&mut header(summary.bytes), SNAPSHOT, snapshot)?;
    }
    tar.into_inner()?.finish()
}

/// The members that come before the snapshot. The first has the hashes of the others.
fn texts(contents: &Contents, doc: &Document) -> io::Result<Vec<(PathBuf, String)>> {
    let mut texts: Vec<(PathBuf, String)> = vec![
        (SECRETS_FILE.into(), contents.secrets.stored_text()),
        (SPEC.into(), serde_json::to_string_pretty(doc)?),
        (CONFIG.into(), contents.config.toml.clone()),
    ];
    if let Some(password) = &contents.password {
        texts.insert(1, (PASSWORD_FILE.into(), password.clone()));
    }
    for (path, text) in &contents.config.files {
        texts.push((Path::new(CONFIG_FOLDER).join(path), text.clone()));
    }
    let mut manifest = contents.manifest.clone();
    manifest.sha256 = texts
        .iter()
        .map(|(path, text)| (path.clone(), digest(text)))
        .collect();
    texts.insert(
        0,
        (MANIFEST.into(), serde_json::to_string_pretty(&manifest)?),
    );
    Ok(texts)
}

fn header(size: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    header.set_mode(0o600);
    header.set_mtime(UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
    header
}
