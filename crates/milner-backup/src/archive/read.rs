//! Reads an archive as if it came from a stranger.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Component, Path, PathBuf};

use flate2::read::MultiGzDecoder;
use milner_model::{Code, Error, Result, Size};
use milner_talos_config::{SECRETS_FILE, Secrets};
use serde::Deserialize;

use super::bundle::Bundle;
use super::snapshot::Checked;
use super::{CONFIG, CONFIG_FOLDER, Contents, FORMAT, MANIFEST, Manifest, SNAPSHOT, digest};
use crate::PASSWORD_FILE;

const AGE_MAGIC: &[u8] = b"age-encryption.org/";
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
/// For all the members but the snapshot, which are held in memory.
const MOST_TEXT: Size = Size::mib(256);

/// Where an archive is, and the file of the age identity that opens it.
#[derive(Clone, Debug)]
pub struct Archive {
    pub path: PathBuf,
    pub identity: Option<PathBuf>,
}

impl Archive {
    /// Stops before the snapshot.
    pub fn contents(&self) -> Result<Contents> {
        self.read(None)
    }

    /// Reads to the very end. Unless this succeeds, `snapshot` has been given nothing of use.
    pub fn read_all(&self, snapshot: &mut dyn Write) -> Result<Contents> {
        self.read(Some(snapshot))
    }

    fn damaged(&self, why: impl Display) -> Error {
        let message = format!(
            "{} is damaged, or is not a backup: {why}",
            self.path.display()
        );
        Error::input(
            Code::BadArchive,
            message,
            "use another copy of it, or another archive",
        )
    }

    fn open(&self) -> Result<Box<dyn Read>> {
        let unreadable = |cause| {
            let message = format!("cannot read the archive {}: {cause}", self.path.display());
            Error::input(
                Code::NoArchive,
                message,
                "give a file that `just backup` wrote",
            )
        };
        let mut file = BufReader::new(File::open(&self.path).map_err(unreadable)?);
        match file.fill_buf().map_err(unreadable)? {
            start if start.starts_with(GZIP_MAGIC) => Ok(Box::new(file)),
            start if start.starts_with(AGE_MAGIC) => self.decrypt(file),
            _ => Err(self.damaged("it is neither gzip nor age")),
        }
    }

    fn lacks(&self, member: impl Display) -> Error {
        self.damaged(format!("it lacks {member}"))
    }

    fn locked(&self, why: impl Display) -> Error {
        let message = format!("{} is encrypted, and {why}", self.path.display());
        let hint = "give the private key of one of its recipients: add `--identity FILE`";
        Error::input(Code::ArchiveLocked, message, hint)
    }

    /// tar's own errors quote what it took for a header, which may be part of a secret.
    fn broken(&self, cause: io::Error) -> Error {
        match cause.kind() {
            _ if cause.raw_os_error().is_some() => self.damaged(cause),
            io::ErrorKind::UnexpectedEof => self.damaged("it is cut short"),
            _ => self.damaged("its data is corrupt"),
        }
    }

    fn decrypt(&self, file: BufReader<File>) -> Result<Box<dyn Read>> {
        let Some(key_file) = &self.identity else {
            return Err(self.locked("no identity was given"));
        };
        let shown = key_file.display();
        let read_keys = || {
            let text = milner_files::read_text(key_file)?;
            age::IdentityFile::from_buffer(text.as_bytes())?
                .into_identities()
                .map_err(io::Error::other)
        };
        let keys = read_keys()
            .map_err(|cause| self.locked(format!("{shown} is no age identity file: {cause}")))?;
        let keys = keys.iter().map(|key| key.as_ref() as &dyn age::Identity);
        match age::Decryptor::new_buffered(file).and_then(|decryptor| decryptor.decrypt(keys)) {
            Ok(reader) => Ok(Box::new(reader)),
            Err(age::DecryptError::NoMatchingKeys) => {
                Err(self.locked(format!("not to a key in {shown}")))
            }
            Err(cause) => Err(self.damaged(cause)),
        }
    }

    fn read(&self, snapshot: Option<&mut dyn Write>) -> Result<Contents> {
        let broken = |cause| self.broken(cause);
        let mut tar = tar::Archive::new(MultiGzDecoder::new(self.open()?));
        let mut members = tar.entries().map_err(broken)?;
        let mut next = || -> Result<_> {
            let Some(member) = members.next().transpose().map_err(broken)? else {
                return Ok(None);
            };
            Ok(Some((member.path().map_err(broken)?.into_owned(), member)))
        };
        let mut room = MOST_TEXT.0;
        let mut text_of = |member: tar::Entry<_>| {
            let too_much = || self.damaged(format!("its config is larger than {MOST_TEXT}"));
            room = room.checked_sub(member.size()).ok_or_else(too_much)?;
            io::read_to_string(member).map_err(broken)
        };

        let manifest = match next()? {
            Some((path, member)) if path == Path::new(MANIFEST) => {
                self.manifest(&text_of(member)?)?
            }
            _ => return Err(self.damaged(format!("it does not start with {MANIFEST}"))),
        };
        let mut texts = BTreeMap::new();
        let last = loop {
            let (path, member) = match next()? {
                None if manifest.snapshot.is_some() => return Err(self.lacks(SNAPSHOT)),
                None => break None,
                Some((path, member)) if path == Path::new(SNAPSHOT) => break Some(member),
                Some(text) => text,
            };
            let text = text_of(member)?;
            if manifest.sha256.get(&path) != Some(&digest(&text)) {
                return Err(self.damaged(format!("a member does not match its hash in {MANIFEST}")));
            }
            texts.insert(path, text);
        };
        if let Some(sink) = snapshot {
            let mut checked = Checked::new(sink);
            if let Some(mut member) = last {
                io::copy(&mut member, &mut checked).map_err(broken)?;
            }
            // The checks of gzip and age are at the end.
            io::copy(&mut tar.into_inner(), &mut io::sink()).map_err(broken)?;
            if checked.finish().map(|(_, summary)| summary) != manifest.snapshot {
                return Err(self.damaged(format!("{SNAPSHOT} does not match its hash")));
            }
        }
        self.assemble(manifest, texts)
    }

    /// The format is read first, since a newer manifest may have other fields.
    fn manifest(&self, text: &str) -> Result<Manifest> {
        #[derive(Deserialize)]
        struct Head {
            format: u32,
        }

        let unreadable = |cause| self.damaged(format!("{MANIFEST}: {cause}"));
        match serde_json::from_str(text).map_err(unreadable)? {
            Head { format } if format > FORMAT => Err(Error::input(
                Code::NewerFormat,
                format!(
                    "{} has format {format}, and this milner reads up to {FORMAT}",
                    self.path.display()
                ),
                "restore it with the newer milner that wrote it",
            )),
            _ => serde_json::from_str(text).map_err(unreadable),
        }
    }

    fn assemble(
        &self,
        manifest: Manifest,
        mut texts: BTreeMap<PathBuf, String>,
    ) -> Result<Contents> {
        for path in manifest.sha256.keys() {
            if !texts.contains_key(path) {
                return Err(self.lacks(path.display()));
            }
        }
        let password = texts.remove(Path::new(PASSWORD_FILE));
        let mut take = |name| {
            texts
                .remove(Path::new(name))
                .ok_or_else(|| self.lacks(name))
        };
        let member = format!("the {SECRETS_FILE} in {}", self.path.display());
        let secrets = Secrets::open(take(SECRETS_FILE)?, Path::new(&member))?
            .map_err(|why| self.damaged(format!("cannot use the secrets: {why}")))?;
        let mut config = Bundle {
            toml: take(CONFIG)?,
            files: BTreeMap::new(),
        };
        for (path, text) in texts {
            let Ok(inner) = path.strip_prefix(CONFIG_FOLDER) else {
                continue;
            };
            if !is_in_own_folder(inner) {
                return Err(
                    self.damaged(format!("{path:?} would be unpacked outside its own folder"))
                );
            }
            config.files.insert(inner.to_owned(), text);
        }
        Ok(Contents {
            manifest,
            secrets,
            password,
            config,
        })
    }
}

/// Whether a file of the config stays inside a `restored-` folder when it is unpacked.
fn is_in_own_folder(path: &Path) -> bool {
    path.components()
        .all(|part| matches!(part, Component::Normal(_)))
        && path.components().count() >= 2
        && path.to_string_lossy().starts_with("restored-")
}
