//! Which values of a config, a patch or a manifest are secret. `milner-redact` hides them.

use milner_redact::{KnownSecrets, SHORTEST_SECRET, is_secret_name, mentions_a_secret};

use crate::MachineConfig;
use crate::config::{LARGEST, walk};
use crate::diff::may_show;
use crate::patch::Decrypted;
use crate::yaml::{self, Yaml};

/// Keys whose values only say what a document or an operation is.
const STRUCTURE: &[&str] = &[
    "apiVersion",
    "kind",
    "name",
    "namespace",
    "type",
    "op",
    "path",
    "$patch",
];

/// Which values count as secrets.
#[derive(Clone, Copy, PartialEq)]
pub enum Which {
    /// Every value that a plan would mask. A patch can put a secret anywhere.
    All,
    /// Only those with a secret's name. The others of a whole config are words that logs need.
    ByName,
}

/// Learns the secrets in YAML, or in what was meant to be YAML.
pub fn learn(secrets: &mut KnownSecrets, text: &str, which: Which) {
    let Ok(documents) = yaml::read_within(text, LARGEST) else {
        return learn_lines(secrets, text, which);
    };
    for (name, value) in masked_values(&documents) {
        if is_secret_name(&name) {
            secrets.add_named(value);
        } else if name == "contents" {
            learn_manifests(secrets, value);
        } else if value.trim().contains('\n') {
            learn_lines(secrets, value, which);
        } else {
            secrets.search_line(value);
            if which == Which::All && !STRUCTURE.contains(&name.as_str()) && !name.contains('/') {
                secrets.add_unless_public(value);
            }
        }
    }
}

/// Learns every value that sops had encrypted, whatever field it is in.
pub fn learn_decrypted(secrets: &mut KnownSecrets, ciphertext: &str, text: &str) {
    let Ok(documents) = yaml::read(text) else {
        return learn_lines(secrets, text, Which::All);
    };
    let mut decrypted = Decrypted::default();
    decrypted.add(ciphertext, &documents);
    for value in &decrypted.values {
        learn_lines(secrets, value, Which::All);
    }
}

/// Learns all of each Kubernetes Secret, and of the other objects what has a secret's name.
pub fn learn_manifests(secrets: &mut KnownSecrets, text: &str) {
    for object in text.split("\n---") {
        if object.replace(['"', '\'', ' '], "").contains("kind:Secret") {
            learn(secrets, object, Which::All);
        } else {
            learn_lines(secrets, object, Which::ByName);
        }
    }
}

fn learn_lines(secrets: &mut KnownSecrets, text: &str, which: Which) {
    for line in text.lines().map(str::trim) {
        secrets.search_line(line);
        if which == Which::All {
            secrets.add_whole_line(line);
        }
    }
}

impl MachineConfig {
    /// The values that its node's logs must not show. A plan masks more, but the others are words
    /// that a log needs.
    pub fn named_secrets(&self) -> Vec<&str> {
        let mut secrets = Vec::new();
        for (key, text) in masked_values(&self.documents) {
            let (name, value) = match text.split_once('=') {
                Some(variable) if key == "environment" => variable,
                _ => (key.as_str(), text),
            };
            if mentions_a_secret(name) && value.len() >= SHORTEST_SECRET {
                secrets.push(value);
            }
        }
        secrets
    }
}

/// The scalars that a plan would mask, each after its key.
fn masked_values(documents: &[Yaml]) -> Vec<(String, &str)> {
    let mut found = Vec::new();
    walk(documents, |path, value| {
        if let Some(text) = value.text()
            && !may_show(path, text)
        {
            found.push((path.last().cloned().unwrap_or_default(), text));
        }
    });
    found
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
    use milner_redact::{MASK, Mask};

    use super::*;

    fn mask(text: &str, which: Which) -> Mask {
        let mut secrets = KnownSecrets::default();
        secrets.public = "milner-cp-1 /var/lib/libvirt".into();
        learn(&mut secrets, text, which);
        secrets.mask()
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
            assert_eq!(
                mask(patch, Which::All).hide("as Tr0ub4dor, é"),
                format!("as {MASK}, é"),
                "{patch}"
            );
        }
    }

    #[test]
    fn what_sops_had_encrypted_is_a_secret_in_any_field() {
        let patch = |server| {
            format!("machine: {{time: {{servers: [{server}]}}, install: {{disk: /dev/vda}}}}")
        };
        let mut secrets = KnownSecrets::default();
        learn_decrypted(&mut secrets, &patch("'ENC[...]'"), &patch("ntp.example"));
        let hidden = secrets.mask().hide("ntp.example /dev/vda");
        assert_eq!(hidden, format!("{MASK} /dev/vda"));
    }

    #[test]
    fn a_secret_is_found_in_every_encoding() {
        let secret = "p\"ss w/rd?>~~é";
        let mask = mask(&format!("password: '{secret}'"), Which::ByName);
        for form in [
            r#"p\"ss w/rd?>~~é"#,
            "p%22ss+w%2Frd%3F%3E%7E%7E%C3%A9",
            &secret.repeat(2),
        ] {
            assert_eq!(mask.hide(form), MASK);
        }
        for (user, engine) in ["", "a:", "ab:", "abc:"]
            .into_iter()
            .zip([BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD].iter().cycle())
        {
            let hidden = mask.hide(&engine.encode(format!("{user}{secret}")));
            assert!(
                hidden.contains(MASK) && hidden.len() <= MASK.len() + 9,
                "{hidden}"
            );
        }
    }

    #[test]
    fn the_words_that_logs_need_stay() {
        let patch = "machine: {install: {image: ghcr.io/installer},
  kubelet: {extraMounts: [{source: /var/lib/libvirt}]}}
cluster: {inlineManifests: [{name: cilium,
  contents: \"kind: DaemonSet\\nnamespace: kube-system\\n- key: node-role\\n\"}]}";
        let line = "milner-cp-1 pulls ghcr.io/installer to /var/lib/libvirt for the DaemonSet kube-system/cilium node-role";
        assert_eq!(mask(patch, Which::All).hide(line), line);
    }

    #[test]
    fn a_config_in_a_kernel_argument_is_a_secret() {
        let config = "KLUv/QBYbWFjaGluZTo+e30=";
        for text in [
            format!("talos.config.inline={config}"),
            format!("customization:\n  extraKernelArgs:\n    - talos.config.early={config}\n"),
        ] {
            assert_eq!(
                mask(&text, Which::ByName).hide(&format!("saw {config}")),
                format!("saw {MASK}"),
                "{text}"
            );
        }
    }

    #[test]
    fn a_nodes_logs_lose_only_the_values_whose_names_mention_a_secret() {
        let text = "machine: {type: worker, env: {AWS_ACCESS_KEY_ID: AKIA1234, REGION: eu-west}}\n---\n\
                    {apiVersion: v1alpha1, kind: ExtensionServiceConfig, name: a, environment: [TS_AUTHKEY=hunter22, A=plain-word]}";
        let config = MachineConfig::parse(text.as_bytes()).unwrap();
        assert_eq!(
            Mask::new(config.named_secrets()).hide("AKIA1234 eu-west hunter22 plain-word"),
            format!("{MASK} eu-west {MASK} plain-word")
        );
    }
}
