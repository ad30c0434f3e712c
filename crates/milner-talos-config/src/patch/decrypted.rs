//! The values that sops had encrypted in a file. Nothing may show them, whatever field they are in.

use std::collections::BTreeSet;

use milner_redact::{MASK, Mask, SHORTEST_SECRET};

use crate::config::{HEADER, walk};
use crate::yaml::{self, Yaml};

/// Holds secrets, so it has no `Debug`.
#[derive(Default)]
pub(crate) struct Decrypted {
    pub values: BTreeSet<String>,
}

impl Decrypted {
    /// Adds the values of `documents` that `ciphertext` does not have in the clear.
    ///
    /// A document's kind and name are left out: a plan and an error call the document by them.
    /// So is an `op`, which is one of a few common words.
    pub fn add(&mut self, ciphertext: &str, documents: &[Yaml]) {
        let stored = yaml::read(ciphertext).unwrap_or_default();
        let mut public = BTreeSet::new();
        walk(&stored, |_, value| public.extend(value.text()));
        for document in documents {
            for key in HEADER {
                public.extend(document.text_at(key));
            }
        }
        walk(documents, |path, value| {
            if let Some(text) = value.text()
                && !text.is_empty()
                && path.last().is_none_or(|key| key != "op")
                && !public.contains(text)
            {
                self.values.insert(text.to_owned());
            }
        });
    }

    /// A message without these values. It may quote only a part of one, such as the host of a URL.
    pub fn hide(&self, message: &str) -> String {
        let mut long = Vec::new();
        let mut words = BTreeSet::new();
        for value in &self.values {
            if value.len() >= SHORTEST_SECRET {
                long.push(value);
            }
            // The words of a script or a file are also those of any message.
            if !value.trim().contains('\n') {
                words.extend(value.split(ends_a_word));
            }
        }
        words.remove("");

        let mut shown = String::new();
        for piece in Mask::new(long).hide(message).split_inclusive(ends_a_word) {
            let word = piece.trim_end_matches(ends_a_word);
            shown += if words.contains(word) { MASK } else { word };
            shown += &piece[word.len()..];
        }
        shown
    }
}

fn ends_a_word(letter: char) -> bool {
    !letter.is_alphanumeric() && !"._-".contains(letter)
}
