//! Lingering, by which the user's systemd runs from boot on, and not only during a login.

use std::path::Path;
use std::process::Command;

use milner_model::names::shell_word;

fn user() -> String {
    match uzers::get_effective_username() {
        Some(name) => name.display().to_string(),
        None => uzers::get_effective_uid().to_string(),
    }
}

pub fn is_on() -> bool {
    Path::new("/var/lib/systemd/linger").join(user()).exists()
}

/// Says whether it is on now. Most hosts let users turn it on for themselves.
pub fn turn_on() -> bool {
    let mut loginctl = Command::new("loginctl");
    loginctl.args(["--no-ask-password", "enable-linger", "--", &user()]);
    loginctl.output().is_ok_and(|run| run.status.success())
}

/// For the user to paste.
pub fn command() -> String {
    format!("`sudo loginctl enable-linger {}`", shell_word(user()))
}
