//! Why libvirt does not answer this user, and which of its daemons is missing.

use std::path::Path;

use milner_libvirt::{DENIALS, says};
use milner_model::{Code, Error, Finding, spec};
use rustix::process::{Gid, getgroups};

use crate::connection::is_session;
use crate::context::{Checked, Context};
use crate::names::is_clash;
use crate::system::{Family, System};

/// Of the group libvirt.
#[derive(Clone, Copy)]
enum Membership {
    None,
    AfterLogin,
    InEffect,
}

/// The failure to reach libvirt as a finding.
pub fn explain(host: &spec::Host, system: &System, error: &Error) -> Finding {
    judge(host, system, membership(), error)
}

fn membership() -> Membership {
    let user = uzers::get_user_by_uid(uzers::get_effective_uid());
    let groups = user.and_then(|user| user.groups()).unwrap_or_default();
    let Some(joined) = groups.iter().find(|group| group.name() == "libvirt") else {
        return Membership::None;
    };
    if getgroups()
        .unwrap_or_default()
        .contains(&Gid::from_raw(joined.gid()))
    {
        Membership::InEffect
    } else {
        Membership::AfterLogin
    }
}

fn judge(host: &spec::Host, system: &System, membership: Membership, error: &Error) -> Finding {
    if is_session(host) || host.remote().is_some() || is_clash(error) {
        return error.clone().into();
    }
    let uri = &host.uri;
    let finding = if error.code != Code::Io && says(&error.message, DENIALS) {
        let message = format!("libvirt at {uri} does not let this user in");
        Code::LibvirtDenied.error(message, get_access(membership))
    } else if let Some(driver) = missing_driver(&error.message) {
        let message = format!("libvirt answers, but not its {driver} driver, virt{driver}d");
        Code::LibvirtDaemonMissing.error(message, add_driver(system, driver))
    } else if error.code == Code::NoLibvirt {
        Code::NoLibvirt.error(format!("libvirt does not answer at {uri}"), start(system))
    } else {
        return error.clone().into();
    };
    finding.seen([&error.message])
}

/// A daemon of its own is missed by its socket, and a module of libvirtd by its first call.
fn missing_driver(message: &str) -> Option<&'static str> {
    let is_unsupported = message.contains("not supported by the connection driver");
    for (driver, call) in [("network", "AllNetworks"), ("storage", "AllStoragePools")] {
        if message.contains(&format!("virt{driver}d-sock"))
            || (is_unsupported && message.contains(call))
        {
            return Some(driver);
        }
    }
    None
}

fn get_access(membership: Membership) -> &'static str {
    match membership {
        Membership::None => {
            "join the group with `sudo usermod -aG libvirt $USER`, and log in again"
        }
        Membership::AfterLogin => {
            "you joined the group libvirt after this login: run `newgrp libvirt`, or log in again"
        }
        Membership::InEffect => {
            "give the group libvirt access: check polkit's rules and the socket's group"
        }
    }
}

fn start(system: &System) -> String {
    let daemons = if system.modular {
        "virtqemud virtnetworkd virtstoraged"
    } else {
        "libvirtd"
    };
    let install = system.install("it", "libvirt-daemon-kvm", "libvirt-daemon-system");
    format!(
        "check host.uri, and start libvirt with `sudo systemctl enable --now {daemons}`; if it is missing, {install}"
    )
}

fn add_driver(system: &System, driver: &str) -> String {
    let fedora = if driver == "storage" {
        "storage-core"
    } else {
        driver
    };
    let install = system.install(
        "the driver",
        &format!("libvirt-daemon-driver-{fedora}"),
        "libvirt-daemon-system",
    );
    match (system.modular, system.family) {
        (true, _) => format!(
            "start it with `sudo systemctl enable --now virt{driver}d`; if it is missing, {install}"
        ),
        (false, Family::Other) => format!("{install}, and restart libvirtd"),
        (false, _) => format!("{install}, and run `sudo systemctl restart libvirtd`"),
    }
}

/// libvirt first needs virtlogd when a VM starts.
pub(crate) fn log_daemon(context: &Context) -> Checked {
    context.local_system()?;
    if context.observation.is_none() {
        return Ok(Vec::new());
    }
    Ok(Vec::from_iter(judge_log_daemon(
        "/run/libvirt/virtlogd-sock".as_ref(),
    )))
}

/// A warning, since qemu.conf can do without it.
fn judge_log_daemon(socket: &Path) -> Option<Finding> {
    if socket.try_exists().unwrap_or(true) {
        return None;
    }
    let finding = Code::LibvirtDaemonMissing.warning(
        "virtlogd does not listen, and libvirt needs it to start a VM",
        "start it with `sudo systemctl enable --now virtlogd.socket`",
    );
    Some(finding.seen([format!("{} is missing", socket.display())]))
}

#[cfg(test)]
mod tests {
    use milner_model::Severity;

    use super::*;
    use crate::testing::{asahi, assert_found, doc, on};

    #[test]
    fn each_failure_of_libvirt_has_its_code_and_its_distributions_fix() {
        let absent = |daemon| {
            format!("Failed to connect socket to '/var/run/libvirt/{daemon}-sock': No such file")
        };
        let polkit = "authentication unavailable: no polkit agent available to authenticate action"
            .to_owned();
        for (system, cause, code, fix) in [
            (
                asahi(),
                absent("virtqemud"),
                Code::NoLibvirt,
                "enable --now virtqemud virtnetworkd virtstoraged`",
            ),
            (
                asahi(),
                absent("virtqemud"),
                Code::NoLibvirt,
                "dnf install libvirt-daemon-kvm`",
            ),
            (
                on("ubuntu"),
                absent("libvirt"),
                Code::NoLibvirt,
                "enable --now libvirtd`",
            ),
            (
                on("debian"),
                absent("libvirt"),
                Code::NoLibvirt,
                "apt install libvirt-daemon-system`",
            ),
            (
                on("arch"),
                absent("libvirt"),
                Code::NoLibvirt,
                "your distribution's packages",
            ),
            (
                asahi(),
                absent("virtnetworkd"),
                Code::LibvirtDaemonMissing,
                "enable --now virtnetworkd`",
            ),
            (
                asahi(),
                absent("virtstoraged"),
                Code::LibvirtDaemonMissing,
                "libvirt-daemon-driver-storage-core`",
            ),
            (asahi(), polkit, Code::LibvirtDenied, "usermod -aG libvirt"),
        ] {
            let finding = judge(
                doc("").scope().host,
                &system,
                Membership::None,
                &Error::failed(Code::NoLibvirt, &cause, ""),
            );
            assert_found([finding], Severity::Error, code, &[&cause, fix]);
        }
    }

    #[test]
    fn a_missing_virtlogd_is_a_warning() {
        assert_eq!(judge_log_daemon("/".as_ref()), None);
        let found = judge_log_daemon("/nowhere/virtlogd-sock".as_ref());
        assert_found(
            found,
            Severity::Warning,
            Code::LibvirtDaemonMissing,
            &["--now virtlogd.socket"],
        );
    }
}
