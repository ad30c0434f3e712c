//! What the name of a secret looks like.

/// How such names end, in any case.
pub(crate) const SECRET_NAMES: &[&str] = &[
    "password",
    "passwd",
    "passphrase",
    "pass",
    "secret",
    "token",
    "key",
    "key-data",
    "auth",
    "signature",
    // Kernel arguments that carry a whole machine config.
    "talos.config.inline",
    "talos.config.early",
];

/// Whether the name ends as a secret's does: `DB_PASSWORD`, but not `secretName`.
pub fn is_secret_name(name: &str) -> bool {
    for wanted in SECRET_NAMES {
        let ending = name.get(name.len().saturating_sub(wanted.len())..);
        if ending.unwrap_or_default().eq_ignore_ascii_case(wanted) {
            return true;
        }
    }
    false
}

/// Whether the name holds a secret's anywhere, as `AWS_ACCESS_KEY_ID` does.
pub fn mentions_a_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    SECRET_NAMES.iter().any(|wanted| name.contains(wanted))
}
