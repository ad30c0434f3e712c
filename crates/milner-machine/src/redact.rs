//! Takes a config's secrets out of what Talos says about that config.

use std::collections::BTreeSet;

use crate::MachineConfig;
use crate::config::DocumentId;
use crate::diff::{MASK, may_show};
use crate::yaml::{self, Yaml};

/// Shorter values would match ordinary words. They are still hidden inside quotes.
const SHORTEST_SECRET: usize = 6;
/// A longer value is a key or a file, which Talos quotes only from its start.
const LONGEST_SETTING: usize = 256;
/// Talos follows this with the unknown fields as YAML, values included.
const UNKNOWN_KEYS: &str = "unknown keys found during decoding:";

/// The scalars of a patch, a config or a secrets file that a plan would mask, each with its key.
/// `None` if the text is not YAML.
pub fn hidden_values(text: &str) -> Option<Vec<(String, String)>> {
    let mut found = Vec::new();
    for document in &yaml::read(text).ok()? {
        walk(document, &mut root(document), &mut |path, value| {
            if let Some(text) = value.text().filter(|text| !may_show(path, text)) {
                found.push((path.last().cloned().unwrap_or_default(), text.to_owned()));
            }
        });
    }
    Some(found)
}

fn root(document: &Yaml) -> Vec<String> {
    DocumentId::of(document).map(|id| id.root()).unwrap_or_default()
}

fn walk<'a>(value: &'a Yaml, path: &mut Vec<String>, visit: &mut impl FnMut(&[String], &'a Yaml)) {
    visit(path, value);
    for (key, child) in value.entries() {
        path.push(key.clone());
        walk(child, path, visit);
        path.pop();
    }
    for item in value.items() {
        let depth = path.len();
        path.extend(item.text().is_none().then(|| "[]".to_owned()));
        walk(item, path, visit);
        path.truncate(depth);
    }
}

#[derive(Default)]
struct Words<'a> {
    keys: BTreeSet<&'a str>,
    harmless: BTreeSet<&'a str>,
    secret: Vec<&'a str>,
}

impl MachineConfig {
    /// A refusal or a warning about this config, without the diffs and values that it may quote.
    pub fn redact(&self, message: &str) -> String {
        let words = self.words();
        let message = message.split("\ndiff:").next().unwrap_or_default();
        let Some((start, dump)) = message.split_once(UNKNOWN_KEYS) else { return words.hide(message) };
        let keys = dump.lines().filter_map(|line| Some(line.trim_start_matches([' ', '-']).split_once(':')?.0));
        let keys: Vec<_> = keys.filter(|key| words.keys.contains(key)).collect();
        format!("{} {UNKNOWN_KEYS} {}", words.hide(start), keys.join(" > ")).trim().to_owned()
    }

    fn words(&self) -> Words<'_> {
        let mut words = Words::default();
        for document in &self.documents {
            let header = ["apiVersion", "kind", "name", "version"];
            words.harmless.extend(header.into_iter().filter_map(|key| document.text_at(key)));
            walk(document, &mut root(document), &mut |path, value| words.collect(path, value));
        }
        words
    }
}

impl<'a> Words<'a> {
    fn collect(&mut self, path: &[String], value: &'a Yaml) {
        self.keys.extend(value.entries().iter().map(|(key, _)| key.as_str()));
        match value.text() {
            Some(text) if may_show(path, text) => drop(self.harmless.insert(text)),
            Some(text) => self.secret.push(text),
            None => {}
        }
    }

    fn is_harmless(&self, text: &str) -> bool {
        self.keys.contains(text) || self.harmless.contains(text)
    }

    fn hide(&self, message: &str) -> String {
        self.hide_values(self.hide_quoted(message)).split_whitespace().collect::<Vec<_>>().join(" ")
    }

    fn hide_values(&self, mut text: String) -> String {
        let lines = self.secret.iter().flat_map(|secret| secret.lines().map(str::trim));
        let mut secrets: Vec<_> = lines
            .filter(|line| line.len() >= SHORTEST_SECRET && text.contains(line) && !self.is_harmless(line))
            .collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        for secret in secrets {
            text = text.replace(secret, MASK);
        }
        text
    }

    /// Go escapes, shortens or splits what it quotes. Anything else in quotes is Talos's own.
    fn may_be_secret(&self, quoted: &str) -> bool {
        let start = quoted.trim_end_matches("...");
        let holds = |secret: &&str| {
            if secret.len() > LONGEST_SETTING && start.len() < SHORTEST_SECRET {
                secret.starts_with(start)
            } else {
                secret.contains(start)
            }
        };
        let is_altered = quoted.contains('\\') || !quoted.is_ascii();
        !quoted.is_empty() && !self.is_harmless(quoted) && (is_altered || self.secret.iter().any(holds))
    }

    fn hide_quoted(&self, message: &str) -> String {
        let mut out = String::new();
        let mut chars = message.chars();
        while let Some(c) = chars.next() {
            out.push(c);
            if c == '"' || c == '`' {
                let mut escaped = false;
                let inside = chars.by_ref().take_while(|next| {
                    let open = escaped || *next != c;
                    escaped = !escaped && c == '"' && *next == '\\';
                    open
                });
                let inside: String = inside.collect();
                out.push_str(if self.may_be_secret(&inside) { MASK } else { &inside });
                out.push(c);
            }
        }
        out
    }
}
