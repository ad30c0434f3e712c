//! restic's failures, each with its fix.

use std::io;

use milner_model::names::shell_word;
use milner_model::{Code, Error};
use serde::Deserialize;

use super::{LOCKED, NO_REPOSITORY};

const WRONG_PASSWORD: i32 = 12;
const QUOTED_LINES: usize = 2;
const INSTALL: &str = "install restic 0.17.1 or newer, as `scripts/setup host` does; `just backup --no-volumes` does without";

pub fn cannot_run(cause: io::Error) -> Error {
    Error::failed(
        Code::NoRestic,
        format!("cannot run restic: {cause}"),
        INSTALL,
    )
}

pub fn no_password(location: &str) -> Error {
    Error::input(
        Code::WrongPassword,
        format!("there is no password for the repository {location}"),
        "set backup.password_file, or RESTIC_PASSWORD_FILE, RESTIC_PASSWORD_COMMAND or RESTIC_PASSWORD",
    )
}

pub fn absent(location: &str) -> Error {
    Error::failed(
        Code::DriveMissing,
        format!("there is no repository at {location}; its drive may be absent"),
        format!(
            "mount the drive; to begin anew there, run `restic init --repo {}`",
            shell_word(location)
        ),
    )
}

/// `action` completes "cannot ... the repository".
pub fn explain(action: &str, location: &str, exit: Option<i32>, stderr: &str) -> Error {
    let restic = format!("restic --repo {}", shell_word(location));
    let says = |words: &[&str]| words.iter().any(|word| stderr.contains(word));
    let (code, hint) = match exit {
        Some(NO_REPOSITORY) => return absent(location),
        Some(WRONG_PASSWORD) => (
            Code::WrongPassword,
            "give the password that the repository was made with, in backup.password_file".to_owned(),
        ),
        Some(LOCKED) => (
            Code::ResticFailed,
            format!("let the other restic end; if none runs, `{restic} unlock --remove-all` clears its lock"),
        ),
        _ if says(&["unknown flag"]) => (Code::NoRestic, INSTALL.to_owned()),
        _ if says(&["no space left"]) => (Code::NoSpace, "free some space there; docs/reference/backups.md says how to delete a backup".to_owned()),
        _ if says(&["ciphertext verification failed", "invalid data returned", "not found in repository", "<data/"]) => (
            Code::ResticFailed,
            format!(
                "the repository may be damaged; `{restic} check --read-data` says how to repair it, and a backup after that stores the lost parts again"
            ),
        ),
        _ => (
            Code::ResticFailed,
            "earlier backups are untouched; see that the repository is in reach, and run the same command again".to_owned(),
        ),
    };
    let mut lines = Vec::from_iter(stderr.lines().map(plain).filter(|line| !line.is_empty()));
    lines.dedup();
    let said = match &lines[lines.len().saturating_sub(QUOTED_LINES)..] {
        [] => "restic was killed".to_owned(),
        last => last.join("; "),
    };
    Error::failed(
        code,
        format!("cannot {action} the repository {location}: {said}"),
        hint,
    )
}

/// With `--json`, restic wraps its errors too.
fn plain(line: &str) -> String {
    #[derive(Deserialize)]
    struct Wrapped {
        message: Option<String>,
        error: Option<Box<Wrapped>>,
    }

    let text = match serde_json::from_str::<Wrapped>(line) {
        Ok(Wrapped {
            error: Some(inner), ..
        }) => inner.message.unwrap_or_default(),
        Ok(Wrapped { message, .. }) => message.unwrap_or_default(),
        Err(_) => line.to_owned(),
    };
    text.trim().trim_start_matches("Fatal: ").replace('\n', " ")
}
