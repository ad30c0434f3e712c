//! The `ssh` command for a host.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use milner_model::names;
use milner_model::spec::Host;
use rustix::fs::Access;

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
    let destination = destination(host)?;
    let mut ssh = Command::new("ssh");
    ssh.args(options(host)).args(flags).args(destination);
    Some(ssh)
}

/// A program that runs `ssh` with milner's options, and so on the shared connection. libvirt takes no options.
pub fn wrapper(host: &Host) -> Option<PathBuf> {
    let words = Vec::from_iter(options(host).iter().map(names::shell_word));
    let script = format!("#!/bin/sh\nexec ssh {} \"$@\"\n", words.join(" "));
    let file = folder()?.join(format!("{}.sh", names::digest(&script)));
    if !file.exists() {
        milner_files::private::replace(&file, script).ok()?;
    }
    fs::set_permissions(&file, Permissions::from_mode(0o700)).ok()?;
    rustix::fs::access(&file, Access::EXEC_OK).ok()?;
    Some(file)
}

fn options(host: &Host) -> Vec<String> {
    let mut words = vec!["-S".into(), control_socket(host).unwrap_or("none".into())];
    words.extend(OPTIONS.map(|option| format!("-o{option}")));
    words
}

/// The `ProxyCommand` of a login to one of a host's guests. `None` for this machine.
pub fn proxy_command(host: &Host) -> Option<String> {
    let words = Vec::from_iter(destination(host)?.iter().map(names::shell_word));
    Some(format!(
        "ssh -W %h:%p {}",
        words.join(" ").replace('%', "%%")
    ))
}

/// The last arguments of `ssh`, with all that the host's URI says.
fn destination(host: &Host) -> Option<Vec<String>> {
    let url = host.remote()?;
    let mut words = Vec::new();
    if !url.username().is_empty() {
        words.extend(["-l".into(), url.username().into()]);
    }
    if let Some(port) = url.port() {
        words.extend(["-p".into(), port.to_string()]);
    }
    for (_, file) in url.query_pairs().filter(|(name, _)| name == "keyfile") {
        words.extend(["-i".into(), file.into()]);
    }
    words.extend(["--".into(), url.host_str()?.trim_matches(['[', ']']).into()]);
    Some(words)
}

fn control_socket(host: &Host) -> Option<String> {
    /// A socket's path has at most 107 bytes, and ssh adds 17 while it makes it.
    const LONGEST: usize = 90;
    let socket = folder()?
        .join(names::digest(&host.uri))
        .to_str()?
        .replace('%', "%%");
    (socket.len() <= LONGEST).then_some(socket)
}

fn folder() -> Option<PathBuf> {
    let folder = milner_files::cache_dir().ok()?.join("ssh");
    milner_files::private::make_folder(&folder).ok()?;
    Some(folder)
}
