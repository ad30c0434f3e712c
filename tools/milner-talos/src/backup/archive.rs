//! The archive: a gzipped tar, which may be wrapped in age. Its members come in this order:
//!
//! | Member | Holds |
//! |---|---|
//! | `backup.json` | the [`Manifest`], with the format's version |
//! | `secrets.yaml` | the secrets, as talosctl has them |
//! | `spec.json` | the resolved config, for people |
//! | `config/milner.toml`, `config/*/...` | the [`Bundle`] |
//! | `etcd.snapshot` | what `talosctl etcd snapshot` would save |

mod read;
#[cfg(test)]
pub mod tests;

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Read, Write};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use flate2::Compression;
use flate2::write::GzEncoder;
use milner_core::{Document, Error, Result, Settings, TalosVersion};
use milner_machine::{SECRETS_FILE, Secrets};
pub use read::Archive;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::bundle::Bundle;
use super::snapshot::Summary;

pub const FORMAT: u32 = 1;
const MANIFEST: &str = "backup.json";
const SPEC: &str = "spec.json";
const CONFIG_FOLDER: &str = "config";
const CONFIG: &str = "config/milner.toml";
const SNAPSHOT: &str = "etcd.snapshot";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub cluster: String,
    /// RFC 3339.
    pub taken: String,
    /// Of the namespace kube-system, if Kubernetes answered.
    pub cluster_uid: Option<String>,
    /// The oldest that a control plane ran.
    pub talos_version: TalosVersion,
    pub settings: Settings,
    pub nodes: BTreeMap<String, Ipv4Addr>,
    pub snapshot: Summary,
    /// Of each member between this one and the snapshot. [`write`] fills it in.
    pub sha256: BTreeMap<PathBuf, String>,
}

/// All but the snapshot.
pub struct Contents {
    pub manifest: Manifest,
    pub secrets: Secrets,
    pub config: Bundle,
}

pub struct Recipients(Vec<Box<dyn age::Recipient>>);

impl Recipients {
    #[expect(deprecated, reason = "most people's age keys are X25519")]
    pub fn parse(keys: &[String]) -> Result<Self> {
        let parse = |(index, key): (usize, &String)| -> Result<Box<dyn age::Recipient>> {
            match (key.trim().parse::<age::x25519::Recipient>(), key.trim().parse::<age::pq::Recipient>()) {
                (Ok(classic), _) => Ok(Box::new(classic)),
                (_, Ok(post_quantum)) => Ok(Box::new(post_quantum)),
                // Not quoted: it may be the private key.
                _ => Err(Error::input(
                    "bad-config",
                    format!("entry {} of backup.recipients is not a public age key", index + 1),
                    "give what `age-keygen -y FILE` prints",
                )),
            }
        };
        let recipients = Self(keys.iter().enumerate().map(parse).collect::<Result<_>>()?);
        recipients.encryptor().map_err(|cause| {
            let hint = "give keys of one kind: all post-quantum, or none";
            Error::input("bad-config", format!("cannot encrypt to backup.recipients: {cause}"), hint)
        })?;
        Ok(recipients)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn encryptor(&self) -> io::Result<Option<age::Encryptor>> {
        let encryptor = (!self.is_empty()).then(|| age::Encryptor::with_recipients(self.0.iter().map(Box::as_ref)));
        encryptor.transpose().map_err(io::Error::other)
    }
}

fn digest(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

pub fn write(
    file: impl Write,
    recipients: &Recipients,
    contents: &Contents,
    spec: &Document,
    snapshot: impl Read,
) -> io::Result<()> {
    let file = BufWriter::new(file);
    match recipients.encryptor()? {
        Some(encryptor) => pack(encryptor.wrap_output(file)?, contents, spec, snapshot)?.finish()?.flush(),
        None => pack(file, contents, spec, snapshot)?.flush(),
    }
}

fn pack<W: Write>(sink: W, contents: &Contents, spec: &Document, snapshot: impl Read) -> io::Result<W> {
    let Contents { manifest, secrets, config } = contents;
    let mut texts: Vec<(PathBuf, String)> = vec![
        (SECRETS_FILE.into(), secrets.to_yaml()),
        (SPEC.into(), serde_json::to_string_pretty(spec)?),
        (CONFIG.into(), config.toml.clone()),
    ];
    texts.extend(config.files.iter().map(|(path, text)| (Path::new(CONFIG_FOLDER).join(path), text.clone())));
    let sha256 = texts.iter().map(|(path, text)| (path.clone(), digest(text))).collect();
    texts.insert(0, (MANIFEST.into(), serde_json::to_string_pretty(&Manifest { sha256, ..manifest.clone() })?));

    let header = |size| {
        let mut header = tar::Header::new_gnu();
        header.set_size(size);
        header.set_mode(0o600);
        header.set_mtime(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs());
        header
    };
    let mut tar = tar::Builder::new(GzEncoder::new(sink, Compression::fast()));
    for (path, text) in texts {
        tar.append_data(&mut header(text.len() as u64), path, text.as_bytes())?;
    }
    tar.append_data(&mut header(manifest.snapshot.bytes), SNAPSHOT, snapshot)?;
    tar.into_inner()?.finish()
}
