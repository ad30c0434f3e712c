//! Makes a guest's words fit to show: no secret, and nothing that steers a terminal.

use std::sync::LazyLock;

use regex_lite::Regex;

/// Each keeps its first group and hides the rest.
const SHAPES: &[&str] = &[
    r"()-----BEGIN [A-Z0-9 ]*PRIVATE KEY-----[A-Za-z0-9+/=\s\\]*(?:-----END [A-Z0-9 ]+-----)?",
    r"(://[^/\s:@]*:)[^/\s]+(?:@)",
    r#"(?i)((?:password|passwd|token|secret|auth_?key|api_?key|passphrase|signature)"?(?:=|": ?)"?)[^\s"&]+"#,
    // A line of YAML, which Talos dumps when it refuses a config; and a config on the kernel's command line.
    r"(?im)(^(?:\[[^\]\n]*\] *)*[ -]*\w*(?:password|passphrase|token|secret|key): )\S+",
    r"(talos\.config\.(?:inline|early)=)\S+",
    r"((?:Bearer|Basic) )[A-Za-z0-9+/=._-]{12,}",
    // A bootstrap or machine token, a key in base64, any PEM text in base64, and Tailscale's key.
    r"()\b(?:[a-z0-9]{6}\.[a-z0-9]{16}\b|[A-Za-z0-9+/_-]{43}=|LS0tLS1CRUdJTi[A-Za-z0-9+/=]+|tskey-[\w-]+)",
];
const MASK: &str = "<hidden>";
const LONGEST_LINE: usize = 400;

static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| SHAPES.iter().flat_map(|shape| Regex::new(shape)).collect());

/// Hides what has the shape of a secret. It needs no config, which the reader of a console does not have.
pub fn scrub(text: &str) -> String {
    PATTERNS.iter().fold(text.to_owned(), |text, pattern| {
        let hide = |found: &regex_lite::Captures| {
            format!("{}{MASK}{}", &found[1], if found[0].ends_with('@') { "@" } else { "" })
        };
        pattern.replace_all(&text, hide).into_owned()
    })
}

/// Without escape sequences, which firmware clears the screen with.
pub(crate) fn plain(bytes: &[u8]) -> String {
    let spaced: Vec<u8> = bytes.iter().map(|byte| if *byte == b'\t' { b' ' } else { *byte }).collect();
    String::from_utf8_lossy(&strip_ansi_escapes::strip(spaced)).into_owned()
}

/// A line as evidence.
pub(crate) fn quote(line: impl AsRef<str>) -> String {
    let line = scrub(plain(line.as_ref().as_bytes()).trim());
    let Some((end, _)) = line.char_indices().nth(LONGEST_LINE / 2).filter(|_| line.chars().count() > LONGEST_LINE)
    else {
        return line;
    };
    // Go puts the cause of an error last.
    let start = line.char_indices().nth_back(LONGEST_LINE / 2).map_or(end, |(start, _)| start);
    format!("{} ... {}", &line[..end], &line[start..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_hidden_by_their_shape() {
        assert_eq!(PATTERNS.len(), SHAPES.len());
        for (line, shown) in [
            ("joining with abcdef.0123456789abcdef now", "joining with <hidden> now"),
            ("Head \"https://me:p@ss@mirror.lan/v2/\": EOF", "Head \"https://me:<hidden>@mirror.lan/v2/\": EOF"),
            ("auth:\n[  9.1] [talos]     password: hunter22", "auth:\n[  9.1] [talos]     password: <hidden>"),
            ("Command line: talos.config.inline=KLUv/QBY quiet", "Command line: talos.config.inline=<hidden> quiet"),
            ("env TS_AUTHKEY=hunter22 set", "env TS_AUTHKEY=<hidden> set"),
            (r#"{"password": "hunter22", "user": "me"}"#, r#"{"password": "<hidden>", "user": "me"}"#),
            ("GET /blob?X-Amz-Signature=abc123&x=1", "GET /blob?X-Amz-Signature=<hidden>&x=1"),
            ("id Zm9vYmFyZm9vYmFyZm9vYmFyZm9vYmFyZm9vYmFyZm8= ok", "id <hidden> ok"),
            ("key: LS0tLS1CRUdJTiBFRDI1NTE5IFBSSVZBVEUg", "key: <hidden>"),
            ("a\n-----BEGIN EC PRIVATE KEY-----\nMHcC\n-----END EC PRIVATE KEY-----\nb", "a\n<hidden>\nb"),
            ("Authorization: Bearer eyJhbGciOiJSUzI1NiJ9.e30", "Authorization: Bearer <hidden>"),
        ] {
            assert_eq!(scrub(line), shown);
        }
    }

    #[test]
    fn what_explains_a_fault_stays() {
        for line in [
            "failed to fetch anonymous token: Get \"https://ghcr.io/token?scope=pull\": i/o timeout",
            "factory.talos.dev/metal-installer/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba:v1.13.9",
            "dial tcp: lookup time.cloudflare.com on 127.0.0.53:53: server misbehaving",
        ] {
            assert_eq!(quote(line), line);
        }
        let long = quote(format!("\x1b[2Jstart {} the cause", "é ".repeat(900)));
        assert!(long.starts_with("start") && long.ends_with("the cause") && long.chars().count() < 420, "{long}");
    }
}
