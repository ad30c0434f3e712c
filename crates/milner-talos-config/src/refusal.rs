//! Makes what Talos says about a config fit to show, by undoing the ways in which Go quotes values.

use std::collections::BTreeSet;

use milner_redact::{MASK, Mask, SHORTEST_SECRET};

use crate::MachineConfig;
use crate::config::{HEADER, walk};
use crate::diff::may_show;
use crate::yaml::Yaml;

/// A longer value is a key or a file, which Talos quotes only from its start.
const LONGEST_SETTING: usize = 256;
/// Talos follows this with the unknown fields as YAML, values included.
const UNKNOWN_KEYS: &str = "unknown keys found during decoding:";

impl MachineConfig {
    /// A refusal or a warning about this config, without the diffs and values that it may quote.
    pub fn redact(&self, message: &str) -> String {
        let words = Words::of(self);
        let message = message.split("\ndiff:").next().unwrap_or_default();
        let Some((start, dump)) = message.split_once(UNKNOWN_KEYS) else {
            return words.hide(message);
        };
        let mut keys = Vec::new();
        for line in dump.lines() {
            if let Some((key, _)) = line.trim_start_matches([' ', '-']).split_once(':')
                && words.keys.contains(key)
            {
                keys.push(key);
            }
        }
        format!("{} {UNKNOWN_KEYS} {}", words.hide(start), keys.join(" > "))
            .trim()
            .to_owned()
    }
}

/// All the text of a config.
#[derive(Default)]
struct Words<'a> {
    keys: BTreeSet<&'a str>,
    harmless: BTreeSet<&'a str>,
    secret: Vec<&'a str>,
}

impl<'a> Words<'a> {
    fn of(config: &'a MachineConfig) -> Self {
        let mut words = Self::default();
        for document in &config.documents {
            for key in HEADER {
                words.harmless.extend(document.text_at(key));
            }
        }
        walk(&config.documents, |path, value| {
            for (key, _) in value.entries() {
                words.keys.insert(key);
            }
            match value.text() {
                Some(text) if may_show(path, text) && !matches!(value, Yaml::Decrypted(_)) => {
                    words.harmless.extend([text]);
                }
                text => words.secret.extend(text),
            }
        });
        words
    }

    fn is_harmless(&self, text: &str) -> bool {
        self.keys.contains(text) || self.harmless.contains(text)
    }

    /// The message on one line, without secrets. Short ones are hidden only inside quotes.
    fn hide(&self, message: &str) -> String {
        let text = self.hide_quoted(message);
        let mut secrets = Vec::new();
        for line in self
            .secret
            .iter()
            .copied()
            .flat_map(str::lines)
            .map(str::trim)
        {
            if line.len() >= SHORTEST_SECRET && text.contains(line) && !self.is_harmless(line) {
                secrets.push(line);
            }
        }
        let text = Mask::new(secrets).hide(&text);
        Vec::from_iter(text.split_whitespace()).join(" ")
    }

    fn hide_quoted(&self, message: &str) -> String {
        let mut shown = String::new();
        let mut rest = message.chars();
        while let Some(letter) = rest.next() {
            shown.push(letter);
            if letter == '"' || letter == '`' {
                let quoted = up_to_closing(letter, &mut rest);
                shown += if self.may_be_secret(&quoted) {
                    MASK
                } else {
                    &quoted
                };
                shown.push(letter);
            }
        }
        shown
    }

    /// Go escapes, shortens or splits what it quotes. Anything else in quotes is Talos's own.
    fn may_be_secret(&self, quoted: &str) -> bool {
        if quoted.is_empty() || self.is_harmless(quoted) {
            return false;
        }
        let is_escaped = quoted.contains('\\') || !quoted.is_ascii();
        let part = quoted.trim_end_matches("...");
        is_escaped || self.secret.iter().any(|secret| is_part_of(secret, part))
    }
}

fn is_part_of(secret: &str, part: &str) -> bool {
    if secret.len() > LONGEST_SETTING && part.len() < SHORTEST_SECRET {
        secret.starts_with(part)
    } else {
        secret.contains(part)
    }
}

/// Takes a quoted text and its closing quote. Only double quotes have escapes.
fn up_to_closing(quote: char, rest: &mut std::str::Chars) -> String {
    let mut quoted = String::new();
    while let Some(letter) = rest.next()
        && letter != quote
    {
        quoted.push(letter);
        if letter == '\\' && quote == '"' {
            quoted.extend(rest.next());
        }
    }
    quoted
}
