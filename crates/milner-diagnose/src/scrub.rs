//! Makes a guest's words fit to show: no secret, and nothing that steers a terminal.

pub use milner_redact::scrub;

const LONGEST_LINE: usize = 400;

/// Without escape sequences, which firmware clears the screen with.
pub(crate) fn plain(bytes: &[u8]) -> String {
    let spaced: Vec<u8> = bytes
        .iter()
        .map(|&byte| if byte == b'\t' { b' ' } else { byte })
        .collect();
    String::from_utf8_lossy(&strip_ansi_escapes::strip(spaced)).into_owned()
}

/// A line as evidence. A long one loses its middle, since Go puts the cause of an error last.
pub(crate) fn quote(line: impl AsRef<str>) -> String {
    let line = scrub(plain(line.as_ref().as_bytes()).trim());
    let letters: Vec<char> = line.chars().collect();
    if letters.len() <= LONGEST_LINE {
        return line;
    }
    let start = String::from_iter(&letters[..LONGEST_LINE / 2]);
    let end = String::from_iter(&letters[letters.len() - LONGEST_LINE / 2 - 1..]);
    format!("{start} ... {end}")
}

#[cfg(test)]
mod tests {
    use super::*;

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
        assert!(
            long.starts_with("start") && long.ends_with("the cause") && long.chars().count() < 420,
            "{long}"
        );
    }
}
