//! Reads a patch, and applies it the way `talosctl machineconfig patch` does.

mod decrypted;
mod delete;
mod fault;
mod fold;
mod json6902;
mod merge;
mod schema;
mod variables;

use std::collections::{HashMap, HashSet};

pub(crate) use decrypted::Decrypted;
use fault::{Fault, Outcome};

use crate::config::{DocumentId, LARGEST, root_of};
use crate::fields::Field;
use crate::newer;
use crate::yaml::{self, Yaml};

/// Why a patch cannot be applied. It names fields, never their values.
pub(crate) struct Failure {
    pub why: String,
    pub line: Option<usize>,
}

pub(crate) struct Parsed {
    text: String,
    documents: Vec<Yaml>,
}

impl Parsed {
    pub fn new(text: String) -> Result<Self, Failure> {
        if text.len() as u64 > LARGEST.0 {
            let why = format!("it is larger than the limit of {LARGEST}");
            return Err(Failure { why, line: None });
        }
        let documents = yaml::read_within(&text, LARGEST).map_err(|error| Failure {
            why: format!("it has {}", error.problem),
            line: Some(error.line),
        })?;
        Ok(Self { text, documents })
    }

    /// Marks the values that were encrypted in the text that this patch was decrypted from.
    pub fn mark_decrypted(&mut self, ciphertext: &str) {
        let mut decrypted = Decrypted::default();
        decrypted.add(ciphertext, &self.documents);
        for document in &mut self.documents {
            document.mark_decrypted(&decrypted.values);
        }
    }

    pub fn check_variables(&self) -> Result<(), Failure> {
        for (index, document) in self.documents.iter().enumerate() {
            if let Err(Fault { why, path }) = variables::check(document, &self.text) {
                let line = self.line_of(index, &path);
                return Err(Failure { why, line });
            }
        }
        Ok(())
    }

    pub fn size(&self) -> u64 {
        self.documents.iter().map(Yaml::size).sum::<usize>() as u64
    }

    pub fn apply(&self, config: &mut Vec<Yaml>) -> Result<(), Failure> {
        let mut target = Target::new(config);
        for (index, patch) in self.documents.iter().enumerate() {
            let outcome = match patch {
                Yaml::List(operations) => {
                    json6902::apply(target.slot(&DocumentId::Main), operations)
                }
                patch => target.merge(patch),
            };
            if let Err(Fault { why, path }) = outcome {
                let root = root_of(patch);
                let path = path.strip_prefix(root.as_slice()).unwrap_or(&path);
                let line = self.line_of(index, path);
                return Err(Failure { why, line });
            }
        }
        config.retain(|document| *document != Yaml::Null);
        Ok(())
    }

    /// Whether it has this as a key, or in an operation's path.
    pub fn names_key(&self, key: &str) -> bool {
        for document in &self.documents {
            let mut in_paths = document.items().iter().flat_map(json6902::target);
            if document.has_key_anywhere(key) || in_paths.any(|part| part == key) {
                return true;
            }
        }
        false
    }

    /// The line at which it spells out this field of a config, if it does.
    pub fn line_that_sets(&self, field: &Field) -> Option<usize> {
        let name = field.document_name.as_deref();
        self.line_of_path(&field.path, name).or_else(|| {
            let (kind, path) = newer::place_of(&field.path)?;
            self.line_of_path(&format!("{kind}.{path}"), name)
        })
    }

    fn line_of_path(&self, dotted: &str, name: Option<&str>) -> Option<usize> {
        let field: Vec<String> = dotted.split('.').map(str::to_owned).collect();
        for (index, document) in self.documents.iter().enumerate() {
            for (number, operation) in document.items().iter().enumerate() {
                if json6902::target(operation).starts_with(&field) {
                    return self.line_of(index, &[format!("[{number}]")]);
                }
            }
            if let Some(path) = field.strip_prefix(root_of(document).as_slice())
                && (name.is_none() || document.text_at("name") == name)
                && document.at(&path.join(".")).is_some()
            {
                return self.line_of(index, path);
            }
        }
        None
    }

    /// The line at which the parser met this path in one of its documents.
    fn line_of(&self, document: usize, path: &[String]) -> Option<usize> {
        for place in yaml::outline(&self.text, path.len()).ok()? {
            if place.document == document && place.path == path {
                return Some(place.line);
            }
        }
        None
    }
}

/// The documents of a config while one patch is applied to them.
struct Target<'a> {
    documents: &'a mut Vec<Yaml>,
    places: HashMap<DocumentId, usize>,
    /// Those that the patch has merged into.
    merged: HashSet<DocumentId>,
}

impl<'a> Target<'a> {
    fn new(documents: &'a mut Vec<Yaml>) -> Self {
        let mut places = HashMap::new();
        for (index, document) in documents.iter().enumerate() {
            places.extend(DocumentId::of(document).map(|id| (id, index)));
        }
        Self {
            documents,
            places,
            merged: HashSet::new(),
        }
    }

    /// The document with this ID, or a null at the end.
    fn slot(&mut self, id: &DocumentId) -> &mut Yaml {
        let index = match self.places.get(id) {
            Some(&index) if self.documents[index] != Yaml::Null => index,
            _ => {
                self.places.insert(id.clone(), self.documents.len());
                self.documents.push(Yaml::Null);
                self.documents.len() - 1
            }
        };
        &mut self.documents[index]
    }

    fn merge(&mut self, patch: &Yaml) -> Outcome {
        schema::check_fields(patch)?;
        let mut merged = false;
        for part in fold::fold(self.slot(&DocumentId::Main), patch.clone())? {
            let id = DocumentId::of(&part)?;
            merged |= merge::apply(self.slot(&id), &id, part)?;
        }
        let id = DocumentId::of(patch)?;
        if merged && !self.merged.insert(id.clone()) {
            return Err(format!("it holds {id} twice; put each in a patch of its own").into());
        }
        Ok(())
    }
}
