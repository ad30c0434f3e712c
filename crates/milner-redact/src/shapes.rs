//! Hides what has the shape of a secret, for a reader who has no config to learn them from.

use std::sync::LazyLock;

use regex_lite::Regex;

use crate::names::SECRET_NAMES;

/// What a shape's first and second group match stays, before and after the secret.
const REPLACEMENT: &str = "${1}<hidden>${2}";

static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    shapes()
        .iter()
        .flat_map(|shape| Regex::new(shape))
        .collect()
});

fn shapes() -> [String; 6] {
    let names = SECRET_NAMES.join("|");
    // Inside a line, Kubernetes and etcd name any object with a bare `key`.
    let clear_names = names.replace("key", r"[\w-]key");
    [
        r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY-----[A-Za-z0-9+/=\s\\]*(?:-----END [A-Z0-9 ]+-----)?".into(),
        // The password in a URL.
        r"(://[^/\s:@]*:)[^/\s]+(@)".into(),
        // Before the names, which would hide only the word that marks it.
        r"((?:Bearer|Basic) )[A-Za-z0-9+/=._-]{12,}".into(),
        // A variable, an argument, a query or a field of JSON, whose value may be another of them.
        format!(r#"(?i)((?:{clear_names})"?(?:=|": ?)"?)(?:[^\s"&]*(?:{clear_names})=")?[^\s"&]+"#),
        // A line of YAML, which Talos dumps when it refuses a config.
        format!(r"(?im)(^(?:\[[^\]\n]*\] *)*[ -]*\w*(?:{names}): )\S+"),
        // A bootstrap or machine token, a key in base64, any PEM text in base64, and Tailscale's key.
        r"\b(?:[a-z0-9]{6}\.[a-z0-9]{16}\b|[A-Za-z0-9+/_-]{43}=|LS0tLS1CRUdJTi[A-Za-z0-9+/=]+|tskey-[\w-]+)".into(),
    ]
}

/// The text with `<hidden>` for whatever has the shape of a secret.
pub fn scrub(text: &str) -> String {
    let mut text = text.to_owned();
    for pattern in PATTERNS.iter() {
        text = pattern.replace_all(&text, REPLACEMENT).into_owned();
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_hidden_by_their_shape() {
        assert_eq!(PATTERNS.len(), shapes().len());
        for (line, shown) in [
            (
                "joining with abcdef.0123456789abcdef now",
                "joining with <hidden> now",
            ),
            (
                "Head \"https://me:p@ss@mirror.lan/v2/\": EOF",
                "Head \"https://me:<hidden>@mirror.lan/v2/\": EOF",
            ),
            (
                "auth:\n[  9.1] [talos]     password: hunter22",
                "auth:\n[  9.1] [talos]     password: <hidden>",
            ),
            (
                "Command line: talos.config.inline=KLUv/QBY quiet",
                "Command line: talos.config.inline=<hidden> quiet",
            ),
            ("env TS_AUTHKEY=hunter22 set", "env TS_AUTHKEY=<hidden> set"),
            (
                r#"{"password": "hunter22", "user": "me"}"#,
                r#"{"password": "<hidden>", "user": "me"}"#,
            ),
            (
                "GET /blob?X-Amz-Signature=abc123&x=1",
                "GET /blob?X-Amz-Signature=<hidden>&x=1",
            ),
            (
                "id Zm9vYmFyZm9vYmFyZm9vYmFyZm9vYmFyZm9vYmFyZm8= ok",
                "id <hidden> ok",
            ),
            ("key: LS0tLS1CRUdJTiBFRDI1NTE5IFBSSVZBVEUg", "key: <hidden>"),
            (
                "a\n-----BEGIN EC PRIVATE KEY-----\nMHcC\n-----END EC PRIVATE KEY-----\nb",
                "a\n<hidden>\nb",
            ),
            (
                "Authorization: Bearer eyJhbGciOiJSUzI1NiJ9.e30",
                "Authorization: Bearer <hidden>",
            ),
        ] {
            assert_eq!(scrub(line), shown);
        }
    }

    #[test]
    fn every_name_of_a_secret_hides_its_value_but_a_bare_key() {
        for name in SECRET_NAMES {
            for line in [
                format!("set my_{name}=hunter22"),
                format!("  {name}: hunter22"),
            ] {
                assert!(!scrub(&line).contains("hunter22"), "{line}");
            }
        }
        let line = r#"syncing key="kube-system/coredns" {"key": "/registry/pods"}"#;
        assert_eq!(scrub(line), line);
    }

    #[test]
    fn one_shape_does_not_uncover_another() {
        for line in [
            "auth: Bearer hunter22hunter22",
            r#"{"auth": "Basic hunter22hunter22"}"#,
            r#"{"auth":{"password":"hunter22"}}"#,
            r#"--auth=db_password="hunter22""#,
            r#"auth=basic,password="hunter22""#,
            r#"partition_key=a;token="hunter22""#,
        ] {
            assert!(!scrub(line).contains("hunter22"), "{line}");
        }
    }
}
