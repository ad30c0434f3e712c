//! The `ssh` command for a host.

use std::process::Command;

use milner_model::names;
use milner_model::spec::Host;

const OPTIONS: [&str; 9] = [
    // A run connects many times, and nobody could answer a prompt for each.
    "BatchMode=yes",
    "ConnectTimeout=4",
    "ServerAliveInterval=3",
    "ServerAliveCountMax=3",
    // The stages of a pipe share one connection, which outlasts the last by this many seconds.
    "ControlMaster=auto",
    "ControlPersist=5",
    // What a user's config may say for logging in.
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
    "RequestTTY=no",
];

/// `None` for this machine. `flags` come before the destination, and a command may follow it.
pub fn command(host: &Host, flags: &[&str]) -> Option<Command> {
    let url = host.remote()?;
    let mut ssh = Command::new("ssh");
    for option in OPTIONS {
        ssh.args(["-o", option]);
    }
    ssh.args(["-S", &control_socket(host).unwrap_or("none".into())]);
    if !url.username().is_empty() {
        ssh.args(["-l", url.username()]);
    }
    if let Some(port) = url.port() {
        ssh.args(["-p", &port.to_string()]);
    }
    for (_, file) in url.query_pairs().filter(|(name, _)| name == "keyfile") {
        ssh.args(["-i", &file]);
    }
    ssh.args(flags)
        .args(["--", url.host_str()?.trim_matches(['[', ']'])]);
    Some(ssh)
}

fn control_socket(host: &Host) -> Option<String> {
    /// A socket's path has at most 107 bytes, and ssh adds 17 while it makes it.
    const LONGEST: usize = 90;
    let folder = milner_files::cache_dir().ok()?.join("ssh");
    milner_files::private::make_folder(&folder).ok()?;
    let socket = folder
        .join(names::digest(&host.uri))
        .to_str()?
        .replace('%', "%%");
    (socket.len() <= LONGEST).then_some(socket)
}
