//! Collects secrets from where they are kept, to hide them wherever else they turn up, in any
//! usual encoding.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};
use url::{Url, form_urlencoded};

use crate::{Mask, SHORTEST_SECRET, is_secret_name};

/// A value with a secret's name is worth hiding even if it matches an ordinary word.
const SHORTEST_NAMED: usize = 4;
/// The lines around a PEM block start with this.
const PEM_RULE: &str = "-----";

/// Holds secrets, so it has no `Debug`.
#[derive(Default)]
pub struct KnownSecrets {
    /// Text that is shown anyway. What it holds is taken for a secret only if it has a secret's name.
    pub public: String,
    values: BTreeSet<String>,
}

impl KnownSecrets {
    /// Adds a value that has a secret's name, with its longer parts: a log may show one line of a
    /// key, or the second half of a token.
    pub fn add_named(&mut self, value: &str) {
        let value = value.trim();
        if value.len() < SHORTEST_NAMED || ["true", "false", "null"].contains(&value) {
            return;
        }
        self.add(value);
        for part in value.split([' ', '\n', '.', '"', '&']) {
            if !part.contains(PEM_RULE) {
                self.add_unless_public(part);
            }
        }
    }

    /// Adds a value that may or may not be a secret.
    pub fn add_unless_public(&mut self, value: &str) {
        if value.len() >= SHORTEST_SECRET && !self.public.contains(value) {
            self.add(value);
        }
    }

    /// Adds a line of a file that may be secret in all its parts, and the value that the line sets.
    pub fn add_whole_line(&mut self, line: &str) {
        if line.starts_with(PEM_RULE) || line.ends_with(':') {
            return;
        }
        self.add_unless_public(line);
        if let Some((_, value)) = line.split_once([':', '=']) {
            self.add_unless_public(value.trim().trim_matches(['"', '\'']));
        }
    }

    /// Adds the values of `NAME=VALUE` and `NAME: VALUE` that have a secret's name, and the
    /// passwords in URLs.
    pub fn search_line(&mut self, line: &str) {
        for (at, _) in line.match_indices([':', '=']) {
            let name = line[..at].trim_end_matches([' ', '"', '\'', '\\']);
            // Kubernetes names labels and ConfigMap entries with a bare `key`.
            if is_secret_name(name) && name.trim_start_matches([' ', '-']) != "key" {
                self.add_named(first_value(&line[at + 1..]).unwrap_or_default());
            }
        }
        for word in line.split([' ', '"', '\'']) {
            if let Some((_, address)) = word.split_once("://")
                && let Ok(url) = Url::parse(&format!("http://{address}"))
                && let Some(password) = url.password()
            {
                self.add_named(password);
                for (decoded, _) in form_urlencoded::parse(password.as_bytes()) {
                    self.add_named(&decoded);
                }
            }
        }
    }

    /// Adds a value and, if it is base64, what it stands for.
    fn add(&mut self, value: &str) {
        if !self.values.insert(value.to_owned()) {
            return;
        }
        let Ok(bytes) = BASE64_STANDARD.decode(value) else {
            return;
        };
        let Ok(text) = str::from_utf8(&bytes) else {
            self.values.insert(hex::encode(bytes));
            return;
        };
        for line in text.lines() {
            if !line.starts_with(PEM_RULE) {
                self.add_unless_public(line);
            }
        }
        if let Some((_user, password)) = text.split_once(':') {
            self.add_unless_public(password);
        }
    }

    pub fn mask(&self) -> Mask {
        let mut all = BTreeSet::new();
        for value in &self.values {
            all.extend(encodings(value));
        }
        Mask::new(all)
    }
}

/// The value, quoted or not, that a text starts with.
fn first_value(text: &str) -> Option<&str> {
    let text = text.trim_start_matches([' ', '\\']);
    let Some(quoted) = text.strip_prefix(['"', '\'']) else {
        return text.split(['"', '\'', ',', '}', '&']).next();
    };
    let quote = &text[..1];
    Some(quoted.split(quote).next()?.trim_end_matches('\\'))
}

/// A value as it is, and as JSON, a URL and base64 have it.
fn encodings(value: &str) -> Vec<String> {
    let json = serde_json::Value::from(value).to_string();
    let url: String = form_urlencoded::byte_serialize(value.as_bytes()).collect();
    let mut encodings = vec![
        value.to_owned(),
        json[1..json.len() - 1].to_owned(),
        url.replace('+', "%20"),
        url,
    ];
    // Inside a longer text, base64 starts at any of three offsets, and the digits at each end
    // depend on the neighbours.
    for offset in 0..3_usize {
        let shifted = [&[0; 2][..offset], value.as_bytes()].concat();
        let own_digits = (offset * 8).div_ceil(6)..shifted.len() * 8 / 6;
        for engine in [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD] {
            encodings.push(engine.encode(&shifted)[own_digits.clone()].to_owned());
        }
    }
    encodings
}
