//! Reaching libvirt, and what stands in the way.

use std::path::Path;

use milner_core::{Document, Error, Finding, Result, names};
use milner_host::Libvirt;
use milner_plan::{Host, machines, network, pools};

use crate::system::Family;
use crate::{Checked, Code, Subject, System};

const SYSTEM_URI: &str = "qemu:///system";

/// A connection, and what was observed through it.
pub struct Sight {
    pub libvirt: Libvirt,
    pub host: Host,
}

pub fn is_session(doc: &Document) -> bool {
    doc.host.uri.split('?').next().is_some_and(|start| start.ends_with("/session"))
}

/// The document without the faults that validation refuses and that are findings here.
pub fn stand_in_for_refusals(doc: &Document) -> Document {
    let mut doc = doc.clone();
    if is_session(&doc) {
        doc.host.uri = SYSTEM_URI.into();
    }
    doc.network.bridge = doc.network.bridge.chars().take(names::BRIDGE_MAX).collect();
    doc
}

/// Connects and observes. A session is never opened, since that would start a daemon.
pub fn reach(doc: &mut Document) -> Result<Sight> {
    if is_session(doc) {
        let message = format!("host.uri is {}, which cannot create a NAT network", doc.host.uri);
        return Err(Error::input("bad-config", message, format!("set host.uri = \"{SYSTEM_URI}\"")));
    }
    let libvirt = Libvirt::connect(doc)?;
    Ok(Sight { host: libvirt.observe(doc)?, libvirt })
}

/// The failure of [`reach`] as a finding.
pub fn explain(doc: &Document, system: &System, error: &Error) -> Finding {
    let user = uzers::get_user_by_uid(uzers::get_effective_uid());
    let groups = user.and_then(|user| user.groups()).unwrap_or_default();
    let joined = groups.iter().find(|group| group.name() == "libvirt").map(|group| group.gid());
    let in_effect = rustix::process::getgroups().unwrap_or_default();
    let membership = match joined {
        None => Membership::None,
        Some(gid) if in_effect.iter().any(|it| it.as_raw() == gid) => Membership::InEffect,
        Some(_) => Membership::AfterLogin,
    };
    judge(doc, system, membership, error)
}

/// Of the group libvirt.
#[derive(Clone, Copy)]
enum Membership {
    None,
    AfterLogin,
    InEffect,
}

fn judge(doc: &Document, system: &System, membership: Membership, error: &Error) -> Finding {
    let says = |fragments: &[&str]| fragments.iter().any(|fragment| error.message.contains(fragment));
    let (uri, seen) = (&doc.host.uri, [&error.message]);
    let unsupported = |call| says(&["not supported by the connection driver"]) && says(&[call]);
    let missing = [("network", "AllNetworks"), ("storage", "AllStoragePools")]
        .into_iter()
        .find(|(driver, call)| says(&[&format!("virt{driver}d-sock")]) || unsupported(call));

    if is_session(doc) {
        Code::SessionUri.refusal(error.clone())
    } else if is_clash(error) {
        Code::NameTaken.refusal(error.clone())
    } else if error.code != "io" && says(&["Permission denied", "authentication", "access denied", "read only access"])
    {
        let fix = match membership {
            Membership::None => "join the group with `sudo usermod -aG libvirt $USER`, and log in again",
            Membership::AfterLogin => {
                "you joined the group libvirt after this login: run `newgrp libvirt`, or log in again"
            }
            Membership::InEffect => "give the group libvirt access: check polkit's rules and the socket's group",
        };
        Code::LibvirtDenied.error(format!("libvirt at {uri} does not let this user in"), fix).seen(seen)
    } else if let Some((driver, _)) = missing {
        let message = format!("libvirt answers, but not its {driver} driver, virt{driver}d");
        Code::LibvirtDaemonMissing.error(message, add_driver(system, driver)).seen(seen)
    } else if error.code == "no-libvirt" {
        Code::NoLibvirt.error(format!("libvirt does not answer at {uri}"), start(system)).seen(seen)
    } else {
        Code::LibvirtFailed.refusal(error.clone())
    }
}

fn start(system: &System) -> String {
    let daemons = if system.modular { "virtqemud virtnetworkd virtstoraged" } else { "libvirtd" };
    let install = system.install("it", "libvirt-daemon-kvm", "libvirt-daemon-system");
    format!(
        "check host.uri, and start libvirt with `sudo systemctl enable --now {daemons}`; if it is missing, {install}"
    )
}

fn add_driver(system: &System, driver: &str) -> String {
    let fedora = if driver == "storage" { "storage-core" } else { driver };
    let install = system.install("the driver", &format!("libvirt-daemon-driver-{fedora}"), "libvirt-daemon-system");
    match (system.modular, system.family) {
        (true, _) => format!("start it with `sudo systemctl enable --now virt{driver}d`; if it is missing, {install}"),
        (false, Family::Other) => format!("{install}, and restart libvirtd"),
        (false, _) => format!("{install}, and run `sudo systemctl restart libvirtd`"),
    }
}

fn is_clash(error: &Error) -> bool {
    ["not-ours", "other-cluster"].contains(&error.code.as_str())
}

/// Someone else's network, pool, file or VM where one of this cluster's belongs.
pub(crate) fn names(subject: &Subject) -> Checked {
    let (doc, host) = (subject.doc, &subject.sight()?.host);
    let networks = network::clashes(doc, host).into_iter().filter(|(clash, _)| *clash == network::Clash::Name);
    let machines = judge_machines(machines::diff(doc, host).err(), pools::hides_files(doc, host));
    Ok(networks.map(|(_, error)| Code::NameTaken.refusal(error)).chain(machines).collect())
}

/// The diff ends at its first refusal, so one that is no clash may hide one that is.
fn judge_machines(refusal: Option<Error>, hides_files: bool) -> Option<Finding> {
    match refusal {
        Some(error) if is_clash(&error) => Some(Code::NameTaken.refusal(error)),
        Some(error) => Some(Code::NameTaken.unchecked(error.message, error.hint)),
        None => hides_files.then(|| {
            Code::NameTaken.unchecked("a pool is not running, so its files are hidden", "`just up` starts it")
        }),
    }
}

/// libvirt first needs virtlogd when a VM starts.
pub(crate) fn log_daemon(subject: &Subject) -> Checked {
    subject.system()?;
    Ok(judge_log_daemon("/run/libvirt/virtlogd-sock".as_ref()).filter(|_| subject.sight.is_ok()).into_iter().collect())
}

/// A warning, since qemu.conf can do without it.
fn judge_log_daemon(socket: &Path) -> Option<Finding> {
    let fix = "start it with `sudo systemctl enable --now virtlogd.socket`";
    let finding =
        Code::LibvirtDaemonMissing.warning("virtlogd does not listen, and libvirt needs it to start a VM", fix);
    matches!(socket.try_exists(), Ok(false)).then(|| finding.seen([format!("{} is missing", socket.display())]))
}

#[cfg(test)]
mod tests {
    use milner_core::Severity;

    use super::*;
    use crate::testing::{asahi, assert_found, doc, on};

    #[test]
    fn each_failure_of_libvirt_has_its_code_and_its_distributions_fix() {
        let absent = |daemon| format!("Failed to connect socket to '/var/run/libvirt/{daemon}-sock': No such file");
        let polkit = "authentication unavailable: no polkit agent available to authenticate action".to_owned();
        for (system, cause, code, fix) in [
            (asahi(), absent("virtqemud"), "no-libvirt", "enable --now virtqemud virtnetworkd virtstoraged`"),
            (asahi(), absent("virtqemud"), "no-libvirt", "dnf install libvirt-daemon-kvm`"),
            (on("ubuntu"), absent("libvirt"), "no-libvirt", "enable --now libvirtd`"),
            (on("debian"), absent("libvirt"), "no-libvirt", "apt install libvirt-daemon-system`"),
            (on("arch"), absent("libvirt"), "no-libvirt", "your distribution's packages"),
            (asahi(), absent("virtnetworkd"), "libvirt-daemon-missing", "enable --now virtnetworkd`"),
            (asahi(), absent("virtstoraged"), "libvirt-daemon-missing", "libvirt-daemon-driver-storage-core`"),
            (asahi(), polkit, "libvirt-denied", "usermod -aG libvirt"),
        ] {
            let finding = judge(&doc(""), &system, Membership::None, &Error::failed("no-libvirt", &cause, ""));
            assert_found([finding], Severity::Error, code, &[&cause, fix]);
        }
    }

    #[test]
    fn names_that_were_not_all_looked_at_are_unchecked() {
        let refusal = |code| Some(Error::failed(code, "the cause", ""));
        assert_eq!(judge_machines(None, false), None);
        assert_found(judge_machines(refusal("not-ours"), true), Severity::Error, "name-taken", &["the cause"]);
        assert_found(judge_machines(refusal("no-kvm"), false), Severity::Unchecked, "name-taken", &["the cause"]);
        assert_found(judge_machines(None, true), Severity::Unchecked, "name-taken", &["pool"]);
    }

    #[test]
    fn a_missing_virtlogd_is_a_warning() {
        assert_eq!(judge_log_daemon("/".as_ref()), None);
        let found = judge_log_daemon("/nowhere/virtlogd-sock".as_ref());
        assert_found(found, Severity::Warning, "libvirt-daemon-missing", &["--now virtlogd.socket"]);
    }
}
