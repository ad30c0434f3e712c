//! A published port is two units: a socket, and the systemd-socket-proxyd that its first connection starts.
//!
//! A socket is stopped before its files change, and started last. So one that listens is as its
//! files say, wherever a run was killed.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::net::SocketAddrV4;
use std::path::Path;

use milner_model::publishing::Forwarder;
use milner_model::{Code, Error, Result};

use crate::{Systemd, linger};

/// The first line of each unit, which marks it as milner's. The format's version follows.
const MARK: &str = "# Written by milner from [publish], format ";
const FORMAT: &str = "1";
/// Fedora and Debian have the first. A Debian without a merged /usr has the second.
const PROXIES: [&str; 2] = [
    "/usr/lib/systemd/systemd-socket-proxyd",
    "/lib/systemd/systemd-socket-proxyd",
];

/// Those of one cluster.
pub struct Forwarders {
    systemd: Systemd,
    /// No cluster's name has a dot, so no other cluster's units start with this.
    prefix: String,
}

impl Forwarders {
    pub fn of(cluster: &str) -> Result<Self> {
        let hint = format!(
            "[publish] needs your own systemd: run {}, and then this in a new login, not under sudo or su",
            linger::command()
        );
        Ok(Self {
            systemd: Systemd::new(Code::NoSystemd, hint)?,
            prefix: format!("milner-publish.{cluster}."),
        })
    }

    fn socket(&self, name: &str) -> String {
        format!("{}{name}.socket", self.prefix)
    }

    fn service(&self, name: &str) -> String {
        format!("{}{name}.service", self.prefix)
    }

    /// Empty where there is no such file.
    fn text(&self, unit: &str) -> String {
        milner_files::read_text(&self.systemd.folder.join(unit)).unwrap_or_default()
    }

    /// The ports that have a unit of milner's.
    fn names(&self) -> Result<BTreeSet<String>> {
        let folder = &self.systemd.folder;
        let mut names = BTreeSet::new();
        let entries = match fs::read_dir(folder) {
            Ok(entries) => entries,
            // Under sudo or in a service, the home folder may be another user's.
            Err(cause) if is_out_of_reach(cause.kind()) => return Ok(names),
            Err(cause) => return Err(Error::io("list", folder, cause)),
        };
        for entry in entries.flatten() {
            let unit = entry.file_name().display().to_string();
            if let Some(rest) = unit.strip_prefix(&self.prefix)
                && let Some((name, "socket" | "service")) = rest.split_once('.')
                && self.is_ours(&unit)?
            {
                names.insert(name.to_owned());
            }
        }
        Ok(names)
    }

    fn is_ours(&self, unit: &str) -> Result<bool> {
        let text = self.text(unit);
        match text.lines().next().and_then(|line| line.strip_prefix(MARK)) {
            None => Ok(false),
            Some(FORMAT) => Ok(true),
            Some(_) => Err(Error::failed(
                Code::NewerFormat,
                format!("a newer milner wrote the unit {unit}"),
                "upgrade milner",
            )),
        }
    }

    /// Where a port's socket is set to listen.
    pub fn listen(&self, name: &str) -> Option<SocketAddrV4> {
        last_address(&self.text(&self.socket(name)), "ListenStream=")
    }

    /// As far as their files tell. This needs no running systemd.
    pub fn read(&self) -> Result<Vec<Forwarder>> {
        let mut found = Vec::new();
        for name in self.names()? {
            let (socket, service) = (self.socket(&name), self.service(&name));
            let listen = self.listen(&name);
            let target = last_address(&self.text(&service), "ExecStart=");
            let is_intact = match (listen, target, proxy()) {
                (Some(listen), Some(target), Ok(proxy)) => {
                    self.text(&socket) == socket_text(listen)
                        && self.text(&service) == service_text(&socket, proxy, target)
                }
                _ => false,
            };
            found.push(Forwarder {
                name,
                listen,
                target,
                is_listening: false,
                is_intact,
            });
        }
        Ok(found)
    }

    /// The same, with what systemd says of each.
    pub fn look(&self) -> Result<Vec<Forwarder>> {
        let mut found = self.read()?;
        for own in &mut found {
            let socket = self.socket(&own.name);
            let properties = "--property=ActiveState,UnitFileState";
            let state = self.systemd.call(&["show", properties, &socket])?;
            own.is_listening = state.lines().any(|line| line == "ActiveState=active");
            own.is_intact &= state.lines().any(|line| line == "UnitFileState=enabled");
        }
        Ok(found)
    }

    /// Fails if there is no systemd to run this port's units, or their files are someone else's.
    pub fn check_can_start(&self, name: &str) -> Result<()> {
        for unit in [self.socket(name), self.service(name)] {
            if self.systemd.has(&unit) && !self.is_ours(&unit)? {
                let path = self.systemd.folder.join(unit);
                return Err(Error::failed(
                    Code::NotOurs,
                    format!("{} is not milner's", path.display()),
                    format!("move it away, or give publish.{name} another name"),
                ));
            }
        }
        self.systemd.call(&["show", "--property=Version"])?;
        proxy()?;
        Ok(())
    }

    /// Closes the port, and the connections that it has.
    pub fn stop(&self, name: &str) -> Result<()> {
        // systemctl refuses to stop a unit that it has not loaded, but takes a pattern that matches none.
        let both = format!("{}{name}.s*", self.prefix);
        self.systemd.call(&["stop", &both])?;
        self.systemd.call(&["reset-failed", &both])?;
        Ok(())
    }

    /// For a port that is stopped.
    pub fn start(&self, name: &str, listen: SocketAddrV4, target: SocketAddrV4) -> Result<()> {
        let (socket, service) = (self.socket(name), self.service(name));
        let systemd = &self.systemd;
        systemd.write(&socket, &socket_text(listen))?;
        systemd.write(&service, &service_text(&socket, proxy()?, target))?;
        // This also has systemd read the files anew.
        match systemd.call(&["enable", "--now", &socket]) {
            Ok(_) => Ok(()),
            Err(error) => Err(Error::failed(
                Code::CannotListen,
                error.message,
                format!("`systemctl --user status {socket}` shows why"),
            )),
        }
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        self.stop(name)?;
        let (socket, service) = (self.socket(name), self.service(name));
        if self.is_ours(&socket)? {
            self.systemd.call(&["disable", "--no-reload", &socket])?;
            self.systemd.remove(&socket)?;
        }
        if self.is_ours(&service)? {
            self.systemd.remove(&service)?;
        }
        self.systemd.call(&["daemon-reload"])?;
        Ok(())
    }
}

fn is_out_of_reach(kind: ErrorKind) -> bool {
    use ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    matches!(kind, NotFound | NotADirectory | PermissionDenied)
}

fn proxy() -> Result<&'static str> {
    for path in PROXIES {
        if Path::new(path).exists() {
            return Ok(path);
        }
    }
    Err(Error::failed(
        Code::NoSystemd,
        format!("this host has no {}", PROXIES[0]),
        "run `sudo apt-get install --reinstall systemd`, or `sudo dnf reinstall systemd`",
    ))
}

/// The last word of the line that starts with this key.
fn last_address(text: &str, key: &str) -> Option<SocketAddrV4> {
    let value = text.lines().find_map(|line| line.strip_prefix(key))?;
    value.split(' ').next_back()?.parse().ok()
}

/// With FreeBind, it listens at boot on an address that Tailscale or the wifi has yet to bring.
fn socket_text(listen: SocketAddrV4) -> String {
    format!(
        "{MARK}{FORMAT}
[Unit]
Description=milner's port {listen}

[Socket]
ListenStream={listen}
FreeBind=true
KeepAlive=true
NoDelay=true

[Install]
WantedBy=sockets.target
"
    )
}

/// The proxy takes six descriptors for each connection.
fn service_text(socket: &str, proxy: &str, target: SocketAddrV4) -> String {
    format!(
        "{MARK}{FORMAT}
[Unit]
Description=milner's proxy to {target}
Requires={socket}
After={socket}

[Service]
ExecStart={proxy} --connections-max=2048 {target}
LimitNOFILE=16384
"
    )
}
