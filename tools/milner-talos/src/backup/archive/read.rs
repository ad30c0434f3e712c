//! Reads an archive as if it came from a stranger.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Component, Path, PathBuf};

use flate2::read::MultiGzDecoder;
use milner_core::{Error, Result, Size, files};
use milner_machine::{SECRETS_FILE, Secrets};
use serde::{Deserialize, Serialize};

use super::{CONFIG, CONFIG_FOLDER, Contents, FORMAT, MANIFEST, Manifest, SNAPSHOT, digest};
use crate::backup::bundle::Bundle;
use crate::backup::snapshot::Checked;

const AGE_MAGIC: &[u8] = b"age-encryption.org/";
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
/// For all the members but the snapshot, which are held in memory.
const MOST_TEXT: Size = Size::mib(256);

/// Where an archive is, and the file of the age identity that opens it.
#[derive(Clone, Debug, Serialize, Deserialize)]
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
        let message = format!("{} is damaged, or is not a backup: {why}", self.path.display());
        Error::input("bad-archive", message, "use another copy of it, or another archive")
    }

    fn open(&self) -> Result<Box<dyn Read>> {
        let unreadable = |cause| {
            let message = format!("cannot read the archive {}: {cause}", self.path.display());
            Error::input("no-archive", message, "give a file that `just backup` wrote")
        };
        let mut file = BufReader::new(File::open(&self.path).map_err(unreadable)?);
        match file.fill_buf().map_err(unreadable)? {
            start if start.starts_with(GZIP_MAGIC) => Ok(Box::new(file)),
            start if start.starts_with(AGE_MAGIC) => self.decrypt(file),
            _ => Err(self.damaged("it is neither gzip nor age")),
        }
    }

    fn decrypt(&self, file: BufReader<File>) -> Result<Box<dyn Read>> {
        let locked = |why: String| {
            let hint = "give the private key of one of its recipients: `just restore ARCHIVE --identity FILE`";
            Error::input("archive-locked", format!("{} is encrypted, and {why}", self.path.display()), hint)
        };
        let key_file = self.identity.as_ref().ok_or_else(|| locked("no identity was given".into()))?;
        let identities = files::read_text(key_file)
            .and_then(|text| {
                age::IdentityFile::from_buffer(text.as_bytes())?.into_identities().map_err(io::Error::other)
            })
            .map_err(|cause| locked(format!("{} is no age identity file: {cause}", key_file.display())))?;
        let identities = identities.iter().map(|identity| identity.as_ref() as &dyn age::Identity);
        match age::Decryptor::new_buffered(file).and_then(|decryptor| decryptor.decrypt(identities)) {
            Ok(reader) => Ok(Box::new(reader)),
            Err(age::DecryptError::NoMatchingKeys) => Err(locked(format!("not to a key in {}", key_file.display()))),
            Err(cause) => Err(self.damaged(cause)),
        }
    }

    fn read(&self, snapshot: Option<&mut dyn Write>) -> Result<Contents> {
        // tar's own errors quote what it took for a header, which may be part of a secret.
        let broken = |cause: io::Error| match cause.kind() {
            _ if cause.raw_os_error().is_some() => self.damaged(cause),
            io::ErrorKind::UnexpectedEof => self.damaged("it is cut short"),
            _ => self.damaged("its data is corrupt"),
        };
        let mut tar = tar::Archive::new(MultiGzDecoder::new(self.open()?));
        let mut members = tar.entries().map_err(broken)?;
        let mut next = || -> Result<_> {
            let member = members.next().ok_or_else(|| self.damaged(format!("it lacks {SNAPSHOT}")))?.map_err(broken)?;
            Ok((member.path().map_err(broken)?.into_owned(), member))
        };
        let mut room = MOST_TEXT.0;
        let mut text_of = |member: tar::Entry<_>| {
            let too_much = || self.damaged(format!("its config is larger than {MOST_TEXT}"));
            room = room.checked_sub(member.size()).ok_or_else(too_much)?;
            io::read_to_string(member).map_err(broken)
        };

        let manifest = match next()? {
            (path, member) if path == Path::new(MANIFEST) => self.manifest(&text_of(member)?)?,
            _ => return Err(self.damaged(format!("it does not start with {MANIFEST}"))),
        };
        let mut texts = BTreeMap::new();
        let mut member = loop {
            let (path, member) = next()?;
            if path == Path::new(SNAPSHOT) {
                break member;
            }
            let text = text_of(member)?;
            if manifest.sha256.get(&path) != Some(&digest(&text)) {
                return Err(self.damaged(format!("a member does not match its hash in {MANIFEST}")));
            }
            texts.insert(path, text);
        };
        if let Some(sink) = snapshot {
            let mut checked = Checked::new(sink);
            io::copy(&mut member, &mut checked).map_err(broken)?;
            // The checks of gzip and age are at the end.
            io::copy(&mut tar.into_inner(), &mut io::sink()).map_err(broken)?;
            if checked.finish().is_none_or(|(_, summary)| summary != manifest.snapshot) {
                return Err(self.damaged(format!("{SNAPSHOT} does not match its hash")));
            }
        }
        self.sort_out(manifest, texts)
    }

    fn manifest(&self, text: &str) -> Result<Manifest> {
        #[derive(Deserialize)]
        struct Head {
            format: u32,
        }

        let unreadable = |cause| self.damaged(format!("{MANIFEST}: {cause}"));
        match serde_json::from_str(text).map_err(unreadable)? {
            Head { format } if format > FORMAT => Err(Error::input(
                "newer-format",
                format!("{} has format {format}, and this milner reads up to {FORMAT}", self.path.display()),
                "restore it with the newer milner that wrote it",
            )),
            _ => serde_json::from_str(text).map_err(unreadable),
        }
    }

    fn sort_out(&self, manifest: Manifest, mut texts: BTreeMap<PathBuf, String>) -> Result<Contents> {
        let lacks = |path: &Path| self.damaged(format!("it lacks {}", path.display()));
        if let Some(missing) = manifest.sha256.keys().find(|path| !texts.contains_key(*path)) {
            return Err(lacks(missing));
        }
        let mut take = |name: &str| texts.remove(Path::new(name)).ok_or_else(|| lacks(Path::new(name)));
        let secrets = Secrets::from_yaml(&take(SECRETS_FILE)?).map_err(|error| self.damaged(error))?;
        let mut config = Bundle { toml: take(CONFIG)?, files: BTreeMap::new() };
        for (path, text) in texts {
            let Ok(inner) = path.strip_prefix(CONFIG_FOLDER) else {
                continue;
            };
            let is_plain = inner.components().all(|part| matches!(part, Component::Normal(_)));
            if !is_plain || inner.components().count() < 2 || !inner.to_string_lossy().starts_with("restored-") {
                return Err(self.damaged(format!("{path:?} would be unpacked outside its own folder")));
            }
            config.files.insert(inner.to_owned(), text);
        }
        Ok(Contents { manifest, secrets, config })
    }
}
