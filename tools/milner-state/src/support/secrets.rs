//! Learns the secrets from where they are kept, to hide them wherever else they turn up, in any usual encoding.

use std::collections::BTreeSet;

use aho_corasick::AhoCorasick;
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};
use milner_core::{Error, Result};
use milner_machine::{MASK, hidden_values};
use url::{Url, form_urlencoded};

/// Anything shorter would match ordinary words. A value with a secret's name is hidden even so, down to the second.
const SHORTEST: usize = 6;
const SHORTEST_NAMED: usize = 4;
const SECRET_NAMES: [&str; 9] =
    ["password", "passwd", "passphrase", "pass", "secret", "token", "key", "key-data", "auth"];
/// Kernel arguments that carry a whole machine config.
const CONFIG_ARGUMENTS: [&str; 2] = ["talos.config.inline", "talos.config.early"];
/// Keys whose values only say what a document or an operation is.
const STRUCTURE: [&str; 8] = ["apiVersion", "kind", "name", "namespace", "type", "op", "path", "$patch"];

#[derive(Clone, Copy, PartialEq)]
pub enum Which {
    /// Every value that a plan would mask. A patch can put a secret anywhere.
    All,
    /// Only those with a secret's name. The others of a whole config are words that logs need.
    ByName,
}

#[derive(Default)]
pub struct Secrets {
    /// What the archive shows anyway.
    pub public: String,
    values: BTreeSet<String>,
}

fn is_secret_name(name: &str) -> bool {
    let ending = |length: usize| name.get(name.len().checked_sub(length)?..);
    SECRET_NAMES
        .iter()
        .chain(&CONFIG_ARGUMENTS)
        .any(|it| ending(it.len()).is_some_and(|ending| ending.eq_ignore_ascii_case(it)))
}

impl Secrets {
    /// From YAML, or from what was meant to be.
    pub fn learn(&mut self, text: &str, which: Which) {
        let Some(values) = hidden_values(text) else {
            return self.learn_lines(text, which);
        };
        for (name, value) in values {
            let is_lines = value.trim().contains('\n');
            if is_secret_name(&name) {
                self.add_named(&value);
            } else if name == "contents" {
                self.learn_manifests(&value);
            } else if is_lines {
                self.learn_lines(&value, which);
            } else {
                self.learn_line(&value);
                if which == Which::All && !STRUCTURE.contains(&name.as_str()) && !name.contains('/') {
                    self.add_unless_public(&value);
                }
            }
        }
    }

    pub fn learn_manifests(&mut self, text: &str) {
        for object in text.split("\n---") {
            let is_secret = object.lines().any(|line| line.replace(['"', '\'', ' '], "").contains("kind:Secret"));
            if is_secret { self.learn(object, Which::All) } else { self.learn_lines(object, Which::ByName) }
        }
    }

    fn learn_lines(&mut self, text: &str, which: Which) {
        for line in text.lines().map(str::trim) {
            self.learn_line(line);
            if which == Which::All && !line.starts_with("-----") && !line.ends_with(':') {
                self.add_unless_public(line);
                let value = line.split_once([':', '=']).map_or("", |(_, value)| value);
                self.add_unless_public(value.trim().trim_matches(['"', '\'']));
            }
        }
    }

    /// Finds `NAME=VALUE` and `NAME: VALUE`, quoted or not, and the logins and queries of URLs.
    fn learn_line(&mut self, line: &str) {
        for (at, _) in line.match_indices([':', '=']) {
            let name = line[..at].trim_end_matches([' ', '"', '\'', '\\']);
            // Kubernetes names labels and ConfigMap entries with a bare `key`.
            if is_secret_name(name) && name.trim_start_matches([' ', '-']) != "key" {
                let value = line[at + 1..].trim_start_matches([' ', '\\']);
                let value = match value.strip_prefix(['"', '\'']) {
                    Some(quoted) => quoted.split(&value[..1]).next().map(|it| it.trim_end_matches('\\')),
                    None => value.split(['"', '\'', ',', '}', '&']).next(),
                };
                self.add_named(value.unwrap_or_default());
            }
        }
        let words = line.split([' ', '"', '\'']).filter(|word| word.contains("://"));
        for url in words.filter_map(|word| Url::parse(&word[word.find("://")?..].replacen(':', "http:", 1)).ok()) {
            let password = url.password().unwrap_or_default();
            self.add_named(password);
            form_urlencoded::parse(password.as_bytes()).for_each(|(decoded, _)| self.add_named(&decoded));
        }
    }

    fn add_unless_public(&mut self, value: &str) {
        if value.len() >= SHORTEST && !self.public.contains(value) {
            self.add(value);
        }
    }

    /// With its longer parts: a log may show one line of a key, or the second half of a token.
    fn add_named(&mut self, value: &str) {
        let value = value.trim();
        if value.len() >= SHORTEST_NAMED && !["true", "false", "null"].contains(&value) {
            self.add(value);
            for part in value.split([' ', '\n', '.', '"', '&']).filter(|part| !part.contains("-----")) {
                self.add_unless_public(part);
            }
        }
    }

    fn add(&mut self, value: &str) {
        if !self.values.insert(value.to_owned()) {
            return;
        }
        match BASE64_STANDARD.decode(value).map(String::from_utf8) {
            Ok(Ok(text)) => {
                text.lines().filter(|line| !line.starts_with("-----")).for_each(|line| self.add_unless_public(line));
                self.add_unless_public(text.split_once(':').map_or("", |(_, password)| password));
            }
            Ok(Err(binary)) => drop(self.values.insert(hex::encode(binary.as_bytes()))),
            Err(_) => {}
        }
    }

    pub fn mask(&self) -> Result<Mask> {
        let forms: BTreeSet<String> = self.values.iter().flat_map(|value| forms(value)).collect();
        AhoCorasick::new(forms).map(Mask).map_err(|cause| {
            Error::failed("io", format!("cannot search for the secrets: {cause}"), "make the patches smaller")
        })
    }
}

fn forms(value: &str) -> Vec<String> {
    let json = serde_json::Value::from(value).to_string();
    let url: String = form_urlencoded::byte_serialize(value.as_bytes()).collect();
    let mut forms = vec![value.to_owned(), json[1..json.len() - 1].to_owned(), url.replace('+', "%20"), url];
    // Inside a longer text, base64 starts at any of three offsets, and the digits at each end depend on the neighbours.
    for offset in 0..3_usize {
        let shifted = [&[0; 2][..offset], value.as_bytes()].concat();
        let own = (offset * 8).div_ceil(6)..shifted.len() * 8 / 6;
        forms.extend(
            [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD].map(|it| it.encode(&shifted)[own.clone()].to_owned()),
        );
    }
    forms
}

pub struct Mask(AhoCorasick);

impl Mask {
    /// Hides the known secrets, then whatever else has the shape of one.
    pub fn hide(&self, text: &str) -> String {
        let mut spans: Vec<_> = self.0.find_overlapping_iter(text).map(|found| (found.start(), found.end())).collect();
        spans.sort_unstable();
        let (mut shown, mut done) = (String::new(), 0);
        for (start, end) in spans {
            if start > done || done == 0 {
                shown.extend([&text[done..start], MASK]);
            }
            done = done.max(end);
        }
        milner_ladder::scrub(&(shown + &text[done..]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mask(text: &str, which: Which) -> Mask {
        let mut secrets = Secrets { public: "milner-cp-1 /var/lib/libvirt".into(), ..Secrets::default() };
        secrets.learn(text, which);
        secrets.mask().unwrap()
    }

    #[test]
    fn a_secret_is_found_wherever_a_patch_puts_it() {
        for patch in [
            "machine: {registries: {config: {a.lan: {auth: {password: Tr0ub4dor}}}}}",
            "machine: {registries: {config: {a.lan: {auth: {auth: bWU6VHIwdWI0ZG9y}}}}}",
            "machine: {registries: {mirrors: {a.lan: {endpoints: ['https://me:Tr0ub4dor@a.lan']}}}}",
            "machine: {env: {ANYTHING: \"Tr0ub4\\x64or\"}}",
            "machine: {files: [{content: \"[login]\\nwho = 'Tr0ub4dor'\\n\"}]}",
            "[{op: add, path: /machine/env/A, value: Tr0ub4dor}]",
            "{apiVersion: v1alpha1, kind: ExtensionServiceConfig, name: a, environment: [TS_AUTHKEY=Tr0ub4dor]}",
            "cluster: {inlineManifests: [{contents: \"kind: Secret\\ndata:\\n  any: VHIwdWI0ZG9y\\n\"}]}",
            "cluster: {inlineManifests: [{contents: \"kind: Pod\\nargs: [--db-password=Tr0ub4dor, -v]\\n\"}]}",
            "machine: [\n  password: Tr0ub4dor\n",
        ] {
            assert_eq!(mask(patch, Which::All).hide("as Tr0ub4dor, é"), format!("as {MASK}, é"), "{patch}");
        }
    }

    #[test]
    fn a_secret_is_found_in_every_encoding() {
        let secret = "p\"ss w/rd?>~~é";
        let mask = mask(&format!("password: '{secret}'"), Which::ByName);
        for form in [r#"p\"ss w/rd?>~~é"#, "p%22ss+w%2Frd%3F%3E%7E%7E%C3%A9", &secret.repeat(2)] {
            assert_eq!(mask.hide(form), MASK);
        }
        for (user, engine) in
            ["", "a:", "ab:", "abc:"].into_iter().zip([BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD].iter().cycle())
        {
            let hidden = mask.hide(&engine.encode(format!("{user}{secret}")));
            assert!(hidden.contains(MASK) && hidden.len() <= MASK.len() + 9, "{hidden}");
        }
    }

    #[test]
    fn the_words_that_logs_need_stay() {
        let patch = "machine: {install: {image: ghcr.io/installer},
  kubelet: {extraMounts: [{source: /var/lib/libvirt}]}}
cluster: {inlineManifests: [{name: cilium,
  contents: \"kind: DaemonSet\\nnamespace: kube-system\\n- key: node-role\\n\"}]}";
        let line =
            "milner-cp-1 pulls ghcr.io/installer to /var/lib/libvirt for the DaemonSet kube-system/cilium node-role";
        assert_eq!(mask(patch, Which::All).hide(line), line);
    }

    #[test]
    fn a_config_in_a_kernel_argument_is_a_secret() {
        let config = "KLUv/QBYbWFjaGluZTo+e30=";
        for text in [
            format!("talos.config.inline={config}"),
            format!("customization:\n  extraKernelArgs:\n    - talos.config.early={config}\n"),
        ] {
            assert_eq!(mask(&text, Which::ByName).hide(&format!("saw {config}")), format!("saw {MASK}"), "{text}");
        }
    }
}
