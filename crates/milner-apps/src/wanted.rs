//! What the config's files ask for, decrypted and in memory only.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use milner_files::sops;
use milner_model::spec::Chart;
use milner_model::{Code, Error, Result, Spec};
use milner_redact::{KnownSecrets, Mask, scrub};
use milner_talos_config::secret_values::{Which, learn, learn_decrypted, learn_manifests};

use crate::manifest::{self, Flaw};
use crate::object::{Id, Object};

const ONLY_OBJECTS: &str = "a manifest holds only Kubernetes objects, as `kubectl kustomize` prints them; \
                            a chart belongs under [charts]";

/// It holds secrets, so it has no `Debug`.
pub struct Wanted<'a> {
    pub(crate) spec: &'a Spec,
    pub(crate) objects: Vec<Object>,
    manifests: Vec<Source>,
    values: BTreeMap<&'a Path, Source>,
    mask: OnceCell<Mask>,
}

/// A file in the clear.
struct Source {
    text: String,
    /// As it is stored, if that is encrypted.
    ciphertext: Option<String>,
}

impl Source {
    fn read(file: &Path, code: Code) -> Result<Self> {
        let text = milner_files::read_text(file).map_err(|cause| unreadable(file, code, cause))?;
        Ok(Self {
            ciphertext: sops::is_encrypted(&text).then(|| text.clone()),
            text: sops::decrypt(text, file)?.replace('\r', "\n"),
        })
    }

    fn place(&self, file: &Path, line: usize) -> String {
        if self.ciphertext.is_some() {
            format!("{}, line {line} once decrypted", file.display())
        } else {
            format!("{}:{line}", file.display())
        }
    }

    fn refusal(&self, file: &Path, code: Code, Flaw { line, why }: Flaw, hint: &str) -> Error {
        let oddity = milner_files::oddity(&self.text, line).filter(|_| self.ciphertext.is_none());
        let message = format!("{}: cannot use this file: {why}", self.place(file, line));
        Error::input(code, message, oddity.as_deref().unwrap_or(hint))
    }

    fn objects(&self, file: &Path) -> std::result::Result<Vec<Object>, Flaw> {
        // Taken at its word, it would remove all that it had.
        if self.text.trim().is_empty() {
            let why = "it is empty, as a failed command leaves it".into();
            return Err(Flaw { line: 1, why });
        }
        let mut objects = Vec::new();
        for (line, body) in manifest::documents(&self.text)? {
            let flaw = |why| Flaw { line, why };
            let mut object =
                manifest::object(body, "default", self.place(file, line)).map_err(flaw)?;
            manifest::encode_secret(&mut object).map_err(flaw)?;
            objects.push(object);
        }
        Ok(objects)
    }
}

impl<'a> Wanted<'a> {
    pub fn read(spec: &'a Spec) -> Result<Self> {
        let mut objects = Vec::new();
        let mut manifests = Vec::new();
        for file in manifest_files(spec)? {
            let source = Source::read(&file, Code::BadManifest)?;
            let refuse = |flaw| source.refusal(&file, Code::BadManifest, flaw, ONLY_OBJECTS);
            objects.extend(source.objects(&file).map_err(refuse)?);
            manifests.push(source);
        }
        let mut values = BTreeMap::new();
        for file in spec.charts.iter().flat_map(|chart| &chart.values) {
            let source = Source::read(file, Code::BadConfig)?;
            manifest::documents(&source.text)
                .map_err(|flaw| source.refusal(file, Code::BadConfig, flaw, "correct that line"))?;
            values.insert(file.as_path(), source);
        }
        Ok(Self {
            spec,
            objects: without_repeats(objects)?,
            manifests,
            values,
            mask: OnceCell::new(),
        })
    }

    /// The text of each of its files of values, in order.
    pub(crate) fn values_of(&self, chart: &Chart) -> Vec<&str> {
        let sources = chart
            .values
            .iter()
            .filter_map(|file| self.values.get(file.as_path()));
        sources.map(|source| source.text.as_str()).collect()
    }

    /// For what helm or the API server says, which may quote a value.
    pub fn hide_secrets(&self, text: &str) -> String {
        scrub(&self.mask.get_or_init(|| self.learn_secrets()).hide(text))
    }

    fn learn_secrets(&self) -> Mask {
        let mut secrets = KnownSecrets::default();
        for source in &self.manifests {
            learn_manifests(&mut secrets, &source.text);
        }
        for source in self.values.values() {
            learn(&mut secrets, &source.text, Which::ByName);
        }
        for source in self.manifests.iter().chain(self.values.values()) {
            if let Some(ciphertext) = &source.ciphertext {
                learn_decrypted(&mut secrets, ciphertext, &source.text);
            }
        }
        secrets.mask()
    }
}

fn manifest_files(spec: &Spec) -> Result<Vec<PathBuf>> {
    let mut all = Vec::new();
    for path in &spec.cluster.manifests {
        let mut found = milner_files::yaml_tree(path)
            .map_err(|cause| unreadable(path, Code::BadManifest, cause))?;
        found.retain(|file| !all.contains(file));
        all.extend(found);
    }
    Ok(all)
}

fn unreadable(path: &Path, code: Code, cause: impl Display) -> Error {
    let message = format!("cannot read {}: {cause}", path.display());
    Error::input(code, message, "correct the file, or its path in the config")
}

/// Several files may bring the same Namespace. Two that disagree would undo each other.
pub(crate) fn without_repeats(objects: Vec<Object>) -> Result<Vec<Object>> {
    let mut positions = BTreeMap::new();
    let mut unique: Vec<Object> = Vec::new();
    for object in objects {
        let namespace = object.id.namespace.clone().filter(|it| it != "default");
        match positions.entry(Id {
            namespace,
            ..object.id.clone()
        }) {
            Entry::Vacant(entry) => {
                entry.insert(unique.len());
                unique.push(object);
            }
            Entry::Occupied(entry) if unique[*entry.get()].body == object.body => {}
            Entry::Occupied(entry) => return Err(two_owners(&unique[*entry.get()], &object)),
        }
    }
    Ok(unique)
}

pub(crate) fn two_owners(first: &Object, second: &Object) -> Error {
    let message = format!(
        "the {} is both in {} and in {}",
        first.id, first.place, second.place
    );
    Error::input(Code::BadManifest, message, "remove one of the two")
}

#[cfg(test)]
mod tests;
