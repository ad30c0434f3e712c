//! Takes a config's secrets out of what Talos says about that config.

use std::collections::BTreeSet;

use crate::MachineConfig;
use crate::config::DocumentId;
use crate::diff::{MASK, may_show};
use crate::yaml::Yaml;

/// Shorter values would match ordinary words. They are still hidden inside quotes.
const SHORTEST_SECRET: usize = 6;
/// Talos follows this with the unknown fields as YAML, values included.
const UNKNOWN_KEYS: &str = "unknown keys found during decoding:";

#[derive(Default)]
struct Words<'a> {
    keys: BTreeSet<&'a str>,
    harmless: BTreeSet<&'a str>,
    secret: Vec<&'a str>,
}

impl MachineConfig {
    /// A refusal or a warning about this config, without the diffs and values that it may quote.
    pub fn redact(&self, message: &str) -> String {
        let mut words = Words::default();
        for document in &self.documents {
            let header = ["apiVersion", "kind", "name", "version"];
            words.harmless.extend(header.into_iter().filter_map(|key| document.text_at(key)));
            words.collect(document, &mut DocumentId::of(document).map(|id| id.root()).unwrap_or_default());
        }
        let message = message.split("\ndiff:").next().unwrap_or_default();
        let Some((start, dump)) = message.split_once(UNKNOWN_KEYS) else { return words.hide(message) };
        let keys = dump.lines().filter_map(|line| Some(line.trim_start_matches([' ', '-']).split_once(':')?.0));
        let keys: Vec<_> = keys.filter(|key| words.keys.contains(key)).collect();
        format!("{} {UNKNOWN_KEYS} {}", words.hide(start), keys.join(" > ")).trim().to_owned()
    }
}

impl<'a> Words<'a> {
    fn collect(&mut self, value: &'a Yaml, path: &mut Vec<String>) {
        match value.text() {
            Some(text) if may_show(path, text) => drop(self.harmless.insert(text)),
            Some(text) => self.secret.extend(text.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_SECRET)),
            None => {}
        }
        for (key, child) in value.entries() {
            self.keys.insert(key);
            path.push(key.clone());
            self.collect(child, path);
            path.pop();
        }
        for item in value.items() {
            let depth = path.len();
            path.extend(item.text().is_none().then(|| "[]".to_owned()));
            self.collect(item, path);
            path.truncate(depth);
        }
    }

    fn is_harmless(&self, text: &str) -> bool {
        self.keys.contains(text) || self.harmless.contains(text)
    }

    fn hide(&self, message: &str) -> String {
        let mut text = self.hide_quoted(message);
        let mut secrets: Vec<_> = self.secret.iter().filter(|secret| !self.is_harmless(secret)).collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        for secret in secrets {
            text = text.replace(secret, MASK);
        }
        text.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// Go escapes or shortens what it quotes, so a quoted secret cannot be found by its value.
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
                out.push_str(if inside.is_empty() || self.is_harmless(&inside) { &inside } else { MASK });
                out.push(c);
            }
        }
        out
    }
}
